"""The kinds of subject, and telling which one a name stands for."""

import hashlib
import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from pipeproof.core.calls import Calls
from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.core.findings import Place, Size
from pipeproof.core.framework import FrameworkSchedule
from pipeproof.core.machines import machine_named
from pipeproof.core.plan import Plan
from pipeproof.core.program import Program
from pipeproof.core.settings import Settings
from pipeproof.formulas.model import Model
from pipeproof.formulas.unroll import unroll
from pipeproof.sources.frameworks.registry import FRAMEWORKS, load_framework, own_file, shipped_as
from pipeproof.sources.model_file import BUILT_IN, load_model
from pipeproof.sources.subject import Built, Outline, Subject, SubjectKind
from pipeproof.text.inputs import digest_of

Source = Model | Plan | Calls | Program | FrameworkSchedule


def _lazily(function: str, argument: Callable[[str], object] = str) -> Callable[[str], Any]:
    """A reader is imported only when it is needed, to keep the start short."""
    return lambda name: resolve_name(f"pipeproof.sources.{function}")(argument(name))


def _later(function: str) -> Callable[..., Any]:
    return lambda *arguments: resolve_name(f"pipeproof.sources.{function}")(*arguments)


def _ending(*suffixes: str) -> Callable[[str], bool]:
    return lambda name: Path(name).suffix.lower() in suffixes


def _prefix(name: str) -> str | None:
    prefix, colon, _ = name.partition(":")
    return prefix if colon else None


def _framework_at(source: FrameworkSchedule, size: Size, settings: Settings) -> Built:
    machine = machine_named(settings.machine or source.default_machine)
    return source.build(size, machine, settings.options)


def _framework_outline(source: FrameworkSchedule) -> Outline:
    chunks = source.default_chunks
    return Outline(
        None,
        chunks,
        chunks != 1,
        source.default_comms,
        source.default_machine,
        source.release,
        source.warms_up,
        source.keeps_receive_buffers,
    )


def _bytes_digest(subject: Subject) -> str:
    return digest_of(Path(subject.name))


def _no_content(_subject: Subject) -> str:
    return ""


def _packages_of(name: str) -> dict[str, str]:
    """Megatron's and DeepSpeed's code calls into torch."""
    own = name.partition(":")[0]
    used = (FRAMEWORKS[prefix] for prefix in (own, *["torch"] * (own != "paddle")))
    return {framework.package: framework.distribution for framework in used}


_MODEL_FILE = SubjectKind(
    "a model file (mine.py)",
    _ending(".py"),
    load_model,
    lambda model, size, _settings: unroll(model, size),
    lambda model: Outline(None, model.default_chunks, model.chunks is None, model.default_comms),
    needs_size=True,
    for_all_sizes=lambda model: model,
    # Whatever its Python has read or imported, only the traced formulas are judged.
    digest=lambda subject: hashlib.sha256(pickle.dumps(subject.source)).hexdigest(),
)
_CSV = SubjectKind(
    "a schedule CSV",
    _ending(".csv", ".tsv", ".txt"),
    _lazily("schedule_csv:read_plan", Path),
    outline=lambda plan: Outline(
        plan.size, plan.size.chunks, comms=None if plan.has_transfers else "torch"
    ),
    digest=_bytes_digest,
)
_PROGRAM_FILE = SubjectKind(
    "a program file (.json)",
    _ending(".json"),
    _lazily("program_file:read_program", Path),
    is_program=True,
    has_numbers=True,
    digest=_bytes_digest,
)
_FRAMEWORK = SubjectKind(
    "a framework's schedule (torch:ZBVZeroBubble, paddle:VPP, megatron:interleaved, "
    "deepspeed:TrainSchedule)",
    lambda name: _prefix(name) in FRAMEWORKS,
    load_framework,
    _framework_at,
    _framework_outline,
    file=lambda _name: None,
    needs_size=True,
    takes_options=True,
    has_numbers=True,
    runtime=lambda name: name.partition(":")[2] if _prefix(name) == "torch" else None,
    lifts=_later("lift.entries:lift_subject"),
    is_plain=False,
    digest=_no_content,
    extra=_prefix,
    packages=_packages_of,
)
_OWN_CLASS = replace(
    _FRAMEWORK,
    noun="a subclass of PyTorch's (torch:FILE.py:CLASS)",
    recognises=lambda name: name.startswith("torch:") and name.count(":") > 1,
    load=_lazily("frameworks.own_code:load_apart"),
    file=own_file,
    lifts=_later("lift.entries:lift_apart"),
    is_plain=True,
    digest=None,
)
SCRIPT = SubjectKind(
    "a training command (-- torchrun ..., or 'script:train.py ARGS' with --ranks)",
    lambda name: name.startswith("script:"),
    _later("recorder.scripts:load"),
    _later("recorder.scripts:calls_of"),
    file=_later("recorder.scripts:file_of"),
    runs_ranks=True,
    trains_itself=True,
    has_numbers=True,
    digest=_no_content,
    extra=lambda _name: "torch",
    has_footprint=True,
)
_FUNCTION = replace(
    SCRIPT,
    noun="a step as a function (record:FILE.py:FUNCTION)",
    recognises=lambda name: name.startswith("record:"),
    load=_later("recorder.functions:load"),
    at=_later("recorder.functions:calls_of"),
    outline=_later("recorder.functions:outline_of"),
    file=own_file,
    needs_size=True,
    size=_later("recorder.functions:size_of"),
    trains_itself=False,
    digest=None,
    has_footprint=False,
    takes_options=True,
)
OP_LISTS = replace(
    _PROGRAM_FILE,
    noun="a folder of Paddle op lists",
    recognises=os.path.isdir,
    load=_lazily("paddle_ops:read_folder", Path),
)

# The first that recognises a name has it.
KINDS = (
    replace(
        _MODEL_FILE,
        noun="a built-in model (1f1b)",
        recognises=lambda name: name in BUILT_IN,
        file=lambda _name: None,
        digest=_no_content,  # it is part of pipeproof
    ),
    SCRIPT,
    _FUNCTION,
    SubjectKind(
        "a function that gives a rank's cells (schedule:FILE.py:FUNCTION)",
        lambda name: _prefix(name) == "schedule",
        _lazily("schedule_function:load"),
        _later("schedule_function:plan_at"),
        lambda source: Outline(None, 1 + source.takes_chunks, source.takes_chunks, "torch"),
        own_file,
        needs_size=True,
        lifts=_later("lift.entries:lift_apart"),
    ),
    _OWN_CLASS,
    _FRAMEWORK,
    _MODEL_FILE,
    OP_LISTS,
    _PROGRAM_FILE,
    _CSV,
)
_OF_OBJECTS = {
    Model: _MODEL_FILE,
    Plan: _CSV,
    Calls: SubjectKind("a recording", lambda _name: False, str, has_numbers=True),
    Program: _PROGRAM_FILE,
    FrameworkSchedule: _FRAMEWORK,
}


def kind_of(name: str) -> SubjectKind | None:
    return next((kind for kind in KINDS if kind.recognises(name)), None)


def subject_of(named: str | Subject, source: Source | None = None) -> Subject:
    """Nothing is read or run yet. With `source`, the name is only what results call it."""
    if isinstance(named, Subject):
        return named
    if source is None:
        return Subject(named, kind_of(named) or _unrecognised(named))
    kind = replace(
        _OF_OBJECTS[type(source)], load=lambda _: source, file=lambda _: None, digest=None
    )
    return Subject(named, kind)


def load_subject(name: str) -> Source:
    """For programs that were written before there was `Subject`."""
    source: Source = subject_of(name).source
    return source


def _unrecognised(name: str) -> NoReturn:
    path = Path(name)
    try:
        exists = bool(name) and path.exists()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", Place(name[:200])) from None
    if exists:
        raise InputError(
            "cannot tell what this is: a model file ends in .py, a schedule in .csv, "
            "and a program in .json",
            Place(name),
        )
    if prefix := _prefix(name):
        raise unknown_name("framework", prefix, [*FRAMEWORKS, "schedule", "script", "record"])
    if path.suffix or len(path.parts) > 1:
        raise InputError("there is no such file or folder", Place(name))
    meant = shipped_as(name)
    if not meant:
        raise unknown_name("model", name, BUILT_IN)
    meant = [*get_close_matches(name.lower(), BUILT_IN, n=1, cutoff=0.85), *meant]
    raise InputError(f"unknown model {quoted(name)}; did you mean {' or '.join(map(repr, meant))}?")
