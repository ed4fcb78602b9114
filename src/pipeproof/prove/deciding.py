"""Decides one claim: a proof, or the smallest size that fails, or how far the search got."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from pipeproof.core.errors import InputError, Refused, Unconfirmed, Undecided
from pipeproof.core.findings import Fault, Place, Size
from pipeproof.core.limits import require_size_within_limits
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.model import Rule
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import NONE_ACCEPTED, Query, Solver

_MOST_LISTED_SIZES = 200
_LARGEST_EXAMPLE = 100_000  # activations
# Of the time that is left:
_SHARE_TO_VERIFY = 0.75
_SHARE_FOR_SMALLER_SIZES = 0.5


@dataclass(frozen=True)
class Proof:
    queries: tuple[Query, ...]  # none if every size was checked instead
    how: str


@dataclass(frozen=True)
class Failure:
    size: Size
    faults: tuple[Fault, ...]
    queries: tuple[Query, ...]  # the proofs about smaller sizes, and one that fails at this size
    unsettled: tuple[Sizes, ...]  # smaller sizes that are neither proved nor known to fail


@dataclass(frozen=True)
class Open:
    reason: str


class Schedule(Protocol):
    """A model, or lifted source."""

    @property
    def name(self) -> str: ...
    @property
    def chunks(self) -> int | None: ...
    @property
    def rules(self) -> tuple[Rule, ...]: ...
    @property
    def place(self) -> Place | None: ...


class Judge(ABC):
    """The ways to settle one claim about one schedule."""

    rules_settle = True  # a size that the rules exclude cannot fail

    def __init__(self, schedule: Schedule, deadline: Deadline) -> None:
        self.schedule = schedule
        self.solver = Solver(schedule.rules, deadline)
        self.example = Size(1, 1)  # an accepted size, once `decide` has begun
        self.doubts: dict[str, None] = {}  # sentences on what stands in the way of a proof
        self.checked: dict[Size, tuple[Fault, ...]] = {}  # accepted sizes only
        self.out_of_reach: Size | None = None  # a suspect that is too large to check

    @abstractmethod
    def replay(self, size: Size) -> tuple[Fault, ...]:
        """The exact answer at one size, from the checker."""

    @abstractmethod
    def verify(self, sizes: Sizes) -> Proof | None:
        """A proof from what is at hand, without any search."""

    @abstractmethod
    def search(self, sizes: Sizes) -> Proof | Size | Open:
        """A proof, or a size at which `fails` said yes."""

    @abstractmethod
    def refutation(self, size: Size) -> Query | None:
        """An obligation that does not hold at this size."""

    def first_tried(self, sizes: Sizes) -> Iterable[Size]:
        """The sizes that are checked before any search."""
        return sizes.small()

    def fails(self, size: Size) -> bool:
        if size not in self.checked:
            try:
                require_size_within_limits(size)
            except InputError:
                self.out_of_reach = self.out_of_reach or size
                return False
            try:
                self.checked[size] = self.replay(size)
            except Refused:
                return False
        return bool(self.checked[size])


def decide(judge: Judge, sizes: Sizes, example: Size) -> Proof | Failure | Open:
    """`example` is an accepted size. A proof counts only if the checker agrees there."""
    judge.example = example
    outcome = _attempt(judge, sizes)
    if isinstance(outcome, Size):
        return _smallest(judge, sizes, outcome)
    if isinstance(outcome, Proof):
        if example.pp * example.microbatches * example.chunks <= _LARGEST_EXAMPLE:
            try:
                judge.fails(example)
            except (Undecided, Unconfirmed) as error:
                return Open(str(error))
            if outcome.queries and example not in judge.checked and not judge.out_of_reach:
                return Open(f"the proof went through, yet {example} is refused")
        if wrong := [size for size, faults in judge.checked.items() if faults]:
            return Open(str(Unconfirmed(f"the proof went through, yet {wrong[0]} fails")))
    return outcome


def _attempt(judge: Judge, sizes: Sizes) -> Proof | Size | Open:
    with suppress(Undecided), judge.solver.at_most(judge.solver.deadline.left * _SHARE_TO_VERIFY):
        if judge.rules_settle and (queries := judge.solver.prove([NONE_ACCEPTED], sizes)):
            return Proof(tuple(queries), "the model's rules")
        if verified := judge.verify(sizes):
            return verified
    try:
        listed = sizes.listed(_MOST_LISTED_SIZES)
        for size in listed or judge.first_tried(sizes):
            judge.solver.deadline.require_time()
            if judge.fails(size):
                return size
        if listed and judge.out_of_reach is None:
            return Proof((), "checking each size")
        return judge.search(sizes)
    except (Undecided, Unconfirmed) as error:
        return Open(str(error))


def _smallest(judge: Judge, sizes: Sizes, size: Size) -> Failure:
    """Proves everything before the size, or moves on to an earlier failure."""
    queries: list[Query] = []
    unsettled: list[Sizes] = []
    for part in (part for wide in sizes.below(size) for part in wide.sliced()):
        with judge.solver.at_most(judge.solver.deadline.left * _SHARE_FOR_SMALLER_SIZES):
            outcome = _attempt(judge, part)
        if isinstance(outcome, Size):
            return _smallest(judge, sizes, outcome)
        if isinstance(outcome, Proof):
            queries += outcome.queries
        else:
            unsettled.append(part)
    with suppress(Undecided):
        queries += filter(None, [judge.refutation(size)])
    return Failure(size, judge.checked[size], tuple(queries), tuple(unsettled))
