"""A claim on a script: one question for each number of ranks and each set of arguments."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from pipeproof.core.errors import InputError, quoted
from pipeproof.formulas.formula import parse_formula
from pipeproof.gate.question import Question
from pipeproof.gate.spec import ClaimTable, Property, Spec
from pipeproof.gate.subjects import existing
from pipeproof.run.training import Baseline, Training
from pipeproof.sources.subjects import kind_of, subject_of
from pipeproof.text.strict import Locate

RANKS = "{ranks}"  # in a command, it stands for their number

_LAUNCH = {"directory", "ranks", "arguments"}
SCRIPT_KEYS: dict[Property, set[str]] = {
    "deadlock-free": _LAUNCH,
    "peak-activations": _LAUNCH,
    "memory": _LAUNCH,
    "same-losses": _LAUNCH | {"reference", "against"},
}
_OF_SCHEDULES = ("sizes", "comms", "options", "modes", "costs", "order", "where", "smallest")


def is_script(name: str) -> bool:
    kind = kind_of(name) if name else None
    return bool(kind and kind.trains_itself)


def require_no_script_keys(table: ClaimTable, written: str, place: Locate) -> None:
    for key in sorted(SCRIPT_KEYS["same-losses"]):
        if getattr(table, key) is not None:
            raise InputError(f"`{key}` is for a `script:`, and {written} is none", place(key))


def launches(
    spec: Spec,
    table: ClaimTable,
    question: Question,
    ranks: Sequence[int],
    folder: Path,
    place: Locate,
) -> Iterator[Question]:
    """A command stays as it is written, and is started in its `directory`."""
    _require_fitting_keys(table, question, place)
    directory = _directory(table.directory or spec.directory or os.curdir, folder)
    running = question.settings.running
    if table.run:
        running, question = replace(running, steps=table.run.steps), _untrained(question)
    sets = table.arguments if isinstance(table.arguments, list) else [table.arguments or ""]
    counts: Sequence[int | None] = ranks if ranks else (running.ranks,)
    for count, arguments in product(counts, dict.fromkeys(sets)):
        command = f"{question.subject} {arguments}".strip()
        reference = table.reference and f"{table.reference} {arguments}".strip()
        against = table.against and f"{table.against} {arguments}".strip()
        if RANKS in command and question.property == "same-losses" and not against:
            reference = reference or command
        each = replace(
            question,
            subject=_filled(command, count),
            settings=replace(question.settings, running=replace(running, ranks=count)),
            directory=directory,
            held_against=Baseline(
                reference and _filled(reference, 1), against and _filled(against, count)
            ),
        )
        _require_startable(each)
        yield each


def _untrained(question: Question) -> Question:
    if question.training != Training(steps=question.training.steps):
        raise InputError("a script has its own network and data, so `run` takes only `steps`")
    return replace(question, training=Training())


def _require_fitting_keys(table: ClaimTable, question: Question, place: Locate) -> None:
    if question.property not in SCRIPT_KEYS:
        known = ", ".join(SCRIPT_KEYS)
        raise InputError(f"{question.property} cannot be claimed of a script; these can: {known}")
    for key in _OF_SCHEDULES:
        if getattr(table, key) is not None:
            advice = "; list its `ranks` and `arguments`" * (key == "sizes")
            raise InputError(f"`{key}` has no meaning for a script{advice}", place(key))
    running = question.settings.running
    if table.ranks is not None and running.ranks:
        raise InputError("`ranks` is given twice, here and in `running`", place("ranks"))
    if table.run and running.steps:
        raise InputError("`steps` is given twice, in `run` and in `running`", place("run"))
    if question.property == "peak-activations":
        key = "equals" if question.equals else "at_most"
        parse_formula(str(getattr(question, key)), place(key), names=("pp", "rank"))


def _directory(written: str, folder: Path) -> str:
    path = folder / written
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise InputError(f"there is no `directory` {quoted(written)} (it is relative to the spec)")
    return os.path.relpath(path.resolve())


def _filled(command: str, ranks: int | None) -> str:
    if RANKS in command and ranks is None:
        raise InputError(f"the command has {RANKS}, so the claim needs `ranks`")
    return command.replace(RANKS, str(ranks))


def _require_startable(question: Question) -> None:
    """Without running anything."""
    held = question.held_against
    for name in filter(None, (question.subject, held.reference, held.against)):
        if not name.isprintable():
            raise InputError(f"{quoted(name)} holds a control character")
        if not is_script(name):
            raise InputError(
                f"a reference is a command, 'script:train.py ARGS', not {quoted(name)}"
            )
        command = subject_of(name).source
        if not command.is_module:
            try:
                existing(command.target, Path(question.directory or ""))
            except InputError as error:
                raise InputError(error.cause.replace("to the spec", "to `directory`")) from None
    own, given = subject_of(question.subject).source.ranks, question.settings.running.ranks
    if not (own or given):
        raise InputError("a script needs `ranks`, such as 2 or [2, 4]")
    if own and given and own != given:
        raise InputError(
            f"the command starts {own} ranks, and not {given}; write {RANKS} for that number"
        )
