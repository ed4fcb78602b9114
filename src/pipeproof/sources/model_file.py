"""Model files: the built-in ones, and users' own. A model file is Python, and is executed."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.findings import Place
from pipeproof.formulas.model import Model
from pipeproof.processes.loader import load_file, run_file

BUILT_IN = (
    "fthenb",
    "1f1b",
    "eager-1f1b",
    "zb-h1",
    "looped-bfs",
    "interleaved-1f1b",
    "zb-v",
    "dualpipe-v",
    "zb-h2",
    "v-half",
    "v-min",
)


def model_path(name_or_path: str) -> Path:
    if name_or_path in BUILT_IN:
        from importlib.resources import files  # which other subjects start faster without

        return Path(str(files("pipeproof.models") / f"{name_or_path.replace('-', '_')}.py"))
    if not name_or_path.lower().endswith(".py"):
        raise unknown_name("model", name_or_path, BUILT_IN)
    return Path(name_or_path)


def load_model(name_or_path: str) -> Model:
    if name_or_path in BUILT_IN:
        return _built_in(name_or_path)
    from pipeproof.processes.children import in_child

    return in_child(read_model, model_path(name_or_path), preload=["pipeproof.model", __name__])


@cache
def _built_in(name: str) -> Model:
    return replace(_model_in(run_file(model_path(name)), name), place=None)


def read_model(path: Path) -> Model:
    """Runs the file in this process."""
    return _model_in(load_file(path), str(path))


def _model_in(module: ModuleType, file: str) -> Model:
    model = vars(module).get("model")
    if not isinstance(model, Model):
        raise InputError(
            "it defines no model; end it with `model = warmup_model(...)` or "
            "`model = slot_model(...)`, both from pipeproof.model",
            Place(file),
        )
    about = str(module.__doc__ or "").strip().partition("\n")[0]
    return replace(model, about=about, place=Place(file))
