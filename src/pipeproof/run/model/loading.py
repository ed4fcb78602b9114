"""Finding the user's task, and blaming its code for its own errors."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.core.findings import Place
from pipeproof.run.model.gpt import gpt_task
from pipeproof.run.model.split import parse_split
from pipeproof.run.model.task import Task
from pipeproof.run.training import Training

_NOT_THE_USERS = (
    "<",
    str(Path(__file__).parents[2]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


def load_task(training: Training, stages: int, folder: Path) -> Task:
    """`folder` is where the command was given, and is searched for the module first."""
    if training.model is None:
        task = gpt_task(stages, training.seed, training.tie_embeddings)
    else:
        task = _from_factory(training.model, folder)
    return replace(task, split=parse_split(training.split)) if training.split else task


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turns an exception into an InputError at the user's line. Their prints stay off stdout."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
        place = Place(own[-1].filename, own[-1].lineno) if own else None
        if isinstance(error, SyntaxError) and error.filename:
            place = Place(error.filename, error.lineno)
        cause = (str(error).strip().splitlines() or [""])[0][:300]
        raise InputError(f"{what} raised {type(error).__name__}: {cause}", place) from None


def _from_factory(name: str, folder: Path) -> Task:
    source, _, factory_name = name.rpartition(":")
    if not source or not factory_name:
        raise InputError(
            f"--model takes package.module:factory or file.py:factory, not {quoted(name)}"
        )
    module = _import(source, folder)
    factory = getattr(module, factory_name, None)
    if not callable(factory):
        functions = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise unknown_name(f"factory in {source}:", factory_name, functions)
    with users_code(f"--model {name}"):
        task = factory()
    if not isinstance(task, Task):
        raise InputError(
            f"--model {name} must return a pipeproof.task.Task, not {type(task).__name__}"
        )
    for part in ("model", "batch", "loss", "count"):
        if not callable(getattr(task, part)):
            raise InputError(f"--model {name}: the task's `{part}` must be a function")
    return task


def _import(source: str, folder: Path) -> ModuleType:
    path = folder / source if source.endswith(".py") else None
    if path and not path.is_file():
        raise InputError("there is no such file", Place(source))
    home = str(path.parent if path else folder)
    if home not in sys.path:
        sys.path.insert(0, home)
    with users_code(f"importing {source}"):
        if path is None:
            return import_module(source)
        spec = spec_from_file_location(f"pipeproof_task_{path.stem}", path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
