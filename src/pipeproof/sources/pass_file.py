"""Files that define a dependency pass or a training step. They are Python, and are executed."""

from importlib.resources import files
from pathlib import Path

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.findings import Place
from pipeproof.core.passes import Pass
from pipeproof.core.step import Step
from pipeproof.sources.model_file import run_model_file

BUILT_IN_PASSES = {"paddle": "paddle_dependencies.py", "paddle-averaging": "paddle_averaging.py"}


def built_in_path(file: str) -> Path:
    return Path(str(files("pipeproof.models") / file))


def load_pass(name_or_path: str) -> Pass:
    if name_or_path in BUILT_IN_PASSES:
        path = built_in_path(BUILT_IN_PASSES[name_or_path])
    elif name_or_path.lower().endswith(".py"):
        path = Path(name_or_path)
    else:
        raise unknown_name("rules", name_or_path, BUILT_IN_PASSES)
    model = vars(run_model_file(path)).get("model")
    if not isinstance(model, Pass):
        cause = "it defines no pass; end it with `model = Pass(...)`, from pipeproof.passes"
        raise InputError(cause, Place(str(path)))
    return model


def load_sharded_step() -> Step:
    step: Step = run_model_file(built_in_path("sharded_step.py")).model
    return step
