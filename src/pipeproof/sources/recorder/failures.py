"""Whose exception it was, and what it says about a size."""

import dis
from collections.abc import Callable, Mapping
from itertools import groupby
from traceback import walk_tb
from types import CodeType

from pipeproof.core.errors import InputError, Refused
from pipeproof.core.findings import Fault, Place, Size, Step
from pipeproof.sources.recorder.places import place_of

_OBJECTIONS = (AssertionError, ValueError, RuntimeError)
_LONGEST_MESSAGE = 400


def refusal(
    who: str, size: Size, errors: Mapping[int, BaseException], *, midway: bool = False
) -> Refused:
    """The finding when some ranks raise. It has `steps` unless the refusal is clean.

    That is one which the code makes on purpose, on every rank, and not `midway` through its work.
    """
    ranks = tuple(sorted(errors))
    crashed = [rank for rank in ranks if midway or not is_objection(errors[rank])]
    error = errors[(crashed or ranks)[0]]
    others = [rank for rank in range(size.pp) if rank not in errors]
    if crashed:
        message = f"{who} fails in its own code on {_listed(crashed)}: {describe(error)}"
    elif others:
        message = f"{who} refuses this size on {_listed(ranks)} only: {describe(error)}"
    else:
        message = f"{who} refuses this size: {describe(error)}"
    place = raised_at(error)
    steps = []
    if crashed or others:
        steps.append(Step((crashed or ranks)[0], f"raises {type(error).__name__}", place=place))
    if others:
        steps.append(Step(others[0], "starts the step", "and is left waiting."))
    return Refused(Fault("refused", message, tuple(steps), None if steps else place, size, ranks))


def users_error(error: BaseException, theirs: Callable[[CodeType], bool], when: str) -> InputError:
    """A bug in a user's code, at the last line of theirs that ran."""
    if isinstance(error, SyntaxError) and error.filename:
        return InputError(f"SyntaxError: {error.msg}", place_of(error.filename, error.lineno))
    return InputError(f"{when}: {describe(error)}", raised_at(error, theirs))


def is_objection(error: BaseException) -> bool:
    """Whether an `assert` or a `raise` turned its input down, as against a slip in the code."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not isinstance(error, _OBJECTIONS):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def raising_code(error: BaseException) -> CodeType:
    return [frame.f_code for frame, _ in walk_tb(error.__traceback__)][-1]


def raised_at(
    error: BaseException, among: Callable[[CodeType], bool] = lambda _: True
) -> Place | None:
    places = [
        place_of(frame.f_code.co_filename, line)
        for frame, line in walk_tb(error.__traceback__)
        if among(frame.f_code)
    ]
    return places[-1] if places else None


def describe(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if len(text) > _LONGEST_MESSAGE:
        text = text[:_LONGEST_MESSAGE] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _listed(ranks: list[int] | tuple[int, ...]) -> str:
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda at: at[1] - at[0])]
    words = [f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(map(str, r)) for r in runs]
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(words)}"
