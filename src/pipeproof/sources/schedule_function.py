"""`schedule:FILE.py:FUNCTION`: plain Python that gives one rank's CSV cells."""

import inspect
import re
import resource
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from traceback import walk_tb
from typing import Any

from pipeproof.core.errors import InputError, Refused, WorkerError, quoted
from pipeproof.core.findings import Fault, Place, Size
from pipeproof.core.limits import MAX_OPERATIONS, require_at_most
from pipeproof.core.plan import Plan
from pipeproof.core.settings import Settings
from pipeproof.processes.children import in_child
from pipeproof.processes.loader import load_named, place_of, users_code
from pipeproof.sources.frameworks.hosting import refusal_by
from pipeproof.sources.schedule_cells import parse_cell
from pipeproof.sources.schedule_csv import parse_plan

FORM = "schedule:FILE.py:FUNCTION"

_MOST_BYTES = 4 * 2**30
_CPU_SECONDS = 30
_ACTIVATIONS_A_SECOND = 10_000
_PARAMETERS = ("pp", "rank", "microbatches", "chunks")
_LIKE_A_CELL = re.compile(r"\s*\(?\d+[A-Za-z_]+\d")
_PLAIN = re.compile(r"[0-9]{1,4}[FBIW][0-9]{1,5}")
_NEGATIVE = re.compile(r"\(?-\d|[A-Z;]-\d")


@dataclass(frozen=True)
class ScheduleFunction:
    reference: str
    takes_chunks: bool
    place: Place | None


def load(name: str) -> ScheduleFunction:
    return in_child(_described, name.partition(":")[2], preload=[__name__])


def plan_at(source: ScheduleFunction, size: Size, _settings: Settings) -> Plan:
    return in_child(_plan, source, size, preload=[__name__])


def takes_chunks(function: Callable[..., Any]) -> bool:
    """A fourth parameter with a default, and of another name, is left at its default."""
    parameters = list(inspect.signature(function).parameters.values())
    if (
        len(parameters) < len(_PARAMETERS)
        or parameters[3].kind > parameters[3].POSITIONAL_OR_KEYWORD
    ):
        return False
    return parameters[3].name == "chunks" or parameters[3].default is parameters[3].empty


def _described(reference: str) -> ScheduleFunction:
    function = load_named(reference, FORM)
    code = getattr(function, "__code__", None)
    place = place_of(code.co_filename, code.co_firstlineno) if code else None
    try:
        signature = inspect.signature(function)
        signature.bind(*_PARAMETERS[: 3 + takes_chunks(function)])
    except (TypeError, ValueError):
        raise InputError(
            "it must take (pp, rank, microbatches), and may take chunks", place
        ) from None
    for position, name in enumerate(signature.parameters):
        if name in _PARAMETERS and position != _PARAMETERS.index(name):
            raise InputError(f"its parameters must be in the order {', '.join(_PARAMETERS)}", place)
    return ScheduleFunction(reference, takes_chunks(function), place)


def _plan(source: ScheduleFunction, size: Size) -> Plan:
    _set_limits(size)
    rows: list[list[str]] = []
    errors: dict[int, BaseException] = {}
    midway = False
    for rank in range(size.pp):
        function = load_named(source.reference, FORM)  # anew, as each rank is a process of its own
        arguments = (size.pp, rank, size.microbatches, size.chunks)[: 3 + source.takes_chunks]
        row: list[str] = []
        rows.append(row)
        with users_code("calling it"):
            try:
                _collect(function(*arguments), row, source)
            except InputError:
                raise
            except MemoryError:
                rows.clear()
                row.clear()
                raise WorkerError(f"the function runs out of memory on rank {rank}") from None
            except (Exception, SystemExit) as error:
                errors[rank] = error
                is_refusal = isinstance(error, ValueError | AssertionError)
                midway |= any(row) or not is_refusal or _has_listed_cells(error)
    if errors:
        raise refusal_by(source.reference.rpartition(":")[2], size, errors, midway=midway)
    return _as_plan(rows, source, size)


def _set_limits(size: Size) -> None:
    """A loop that never ends must not take the machine with it."""
    seconds = _CPU_SECONDS + size.pp * size.microbatches * size.chunks // _ACTIVATIONS_A_SECOND
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for kind, most in ((resource.RLIMIT_DATA, _MOST_BYTES), (resource.RLIMIT_CPU, seconds)):
        soft, hard = resource.getrlimit(kind)
        if soft == resource.RLIM_INFINITY:
            resource.setrlimit(kind, (most, hard))


def _collect(given: Any, row: list[str], source: ScheduleFunction) -> None:
    if isinstance(given, str) or not isinstance(given, Iterable):
        cause = f"it must give a list of cells, such as ['0F0', '0B0'], not {quoted(repr(given))}"
        raise InputError(cause, source.place)
    for cell in given:
        row.append("" if cell is None else str(cell).strip().upper())
        require_at_most(len(row), MAX_OPERATIONS, "the number of a rank's cells", source.place)


def _has_listed_cells(error: BaseException) -> bool:
    values = (
        value
        for frame, _ in list(walk_tb(error.__traceback__))[1:]
        for value in frame.f_locals.values()
    )
    lists = (value for value in values if isinstance(value, list | deque))
    return any(
        isinstance(cell, str) and _LIKE_A_CELL.match(cell) for cells in lists for cell in cells
    )


def _as_plan(rows: list[list[str]], source: ScheduleFunction, size: Size) -> Plan:
    def incomplete(rank: int, what: str) -> Refused:
        return Refused(
            Fault("incomplete", f"rank {rank} {what}", place=source.place, ranks=(rank,))
        )

    for rank, row in enumerate(rows):
        if not any(row):
            raise incomplete(rank, "has no actions")
        for cell in (cell for cell in row if cell and not _PLAIN.fullmatch(cell)):
            if _NEGATIVE.search(cell):
                raise incomplete(rank, f"has {quoted(cell)}, with a negative number")
            parse_cell(cell, source.place or Place(source.reference))
    try:
        listed = parse_plan("".join(",".join(row) + "\n" for row in rows), source.reference)
    except InputError as error:
        rank = ((error.place and error.place.line) or 1) - 1
        raise incomplete(rank, f"has a wrong cell: {error.cause}") from None
    chunks = size.chunks if source.takes_chunks or size.chunks > 1 else listed.size.chunks
    actions = listed.actions
    beyond = (actions.microbatch >= size.microbatches) | (actions.stage >= size.pp * chunks)
    if beyond.any():
        first = int(beyond.argmax())
        what = f"has {listed.action(first)}, beyond the stages or the micro-batches that there are"
        raise incomplete(int(listed.rank[first]), what)
    whole = replace(size, chunks=chunks)
    return Plan.from_columns(listed.rank_start, actions, joined=listed.joined, size=whole)
