"""What each rank's dependencies say about the order in which it may launch operations."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from pipeproof.check.waits import data_waits
from pipeproof.core.columns import NONE
from pipeproof.core.program import Order, Program

_MAX_ANCESTOR_BITS = 2**32  # the tables of ancestors and descendants then take under 1 GiB


@dataclass(frozen=True, eq=False)
class RankGraph:
    """One rank. Operations are positions in its list, and a set of them is the bits of an int.

    A lane is a stream or a communicator: it runs its operations one by one, in launch order.
    """

    order: Order
    first_row: int
    waits: Sequence[Sequence[int]]  # what must finish first, by `after` and the variables
    lanes_of: Sequence[tuple[int, ...]]  # its stream, then its communicator if it has one

    def __len__(self) -> int:
        return len(self.waits)

    @cached_property
    def communicating(self) -> list[int]:
        return [op for op, lanes in enumerate(self.lanes_of) if len(lanes) > 1]

    @cached_property
    def lanes(self) -> dict[int, list[int]]:
        return self.lanes_among(range(len(self)))

    def lanes_among(self, ops: Iterable[int]) -> dict[int, list[int]]:
        lanes: dict[int, list[int]] = {}
        for op in ops:
            for lane in self.lanes_of[op]:
                lanes.setdefault(lane, []).append(op)
        return lanes

    @cached_property
    def follows(self) -> Sequence[Sequence[int]]:
        """What must be launched first."""
        if self.order == "any":
            return self.waits
        follows = list(self.waits)
        chain = range(len(self)) if self.order == "listed" else self.communicating
        for earlier, later in pairwise(chain):
            follows[later] = (*follows[later], earlier)
        return follows

    @cached_property
    def communicates_in_one_order(self) -> bool:
        """Whether every launch has the communicating operations as listed. Takes linear time."""
        if self.order != "any":
            return True
        latest: list[int] = []  # the last communicating operation that each is, or follows
        previous = NONE
        for op, firsts in enumerate(self.follows):
            reached = max([latest[first] for first in firsts], default=NONE)
            if len(self.lanes_of[op]) > 1:
                if reached != previous:
                    return False
                reached = previous = op
            latest.append(reached)
        return True

    @cached_property
    def ancestors(self) -> list[int]:
        """For each operation, those that every launch puts before it."""
        return ancestors_by(self.follows)

    @cached_property
    def descendants(self) -> list[int]:
        """For each operation, those that every launch puts after it."""
        return descendants_by(self.follows)

    def always_in_order(self, ops: Iterable[int]) -> bool:
        """Whether every launch has these operations, given as listed, in that order."""
        return all(a == b or self.ancestors[b] >> a & 1 for a, b in pairwise(ops))


def rank_graphs(program: Program, order: Order | None = None) -> list[RankGraph]:
    starts, ranks = program.rank_start.tolist(), program.rank.tolist()
    waits: list[list[int]] = [[] for _ in range(len(program))]
    firsts, thens = data_waits(program)
    for first, then in zip(firsts.tolist(), thens.tolist(), strict=True):
        waits[then].append(first - starts[ranks[first]])
    streams = len(program.streams)
    lanes = [
        (stream,) if comm == NONE else (stream, streams + comm)
        for stream, comm in zip(program.stream.tolist(), program.comm.tolist(), strict=True)
    ]
    return [
        RankGraph(order or program.order, low, waits[low:high], lanes[low:high])
        for low, high in pairwise(starts)
    ]


def too_large_for_ancestors(lengths: Iterable[int]) -> bool:
    return sum(length**2 for length in lengths) > _MAX_ANCESTOR_BITS


def ancestors_by(firsts_of: Sequence[Sequence[int]]) -> list[int]:
    ancestors: list[int] = []
    for firsts in firsts_of:
        found = 0
        for first in firsts:
            found |= ancestors[first] | 1 << first
        ancestors.append(found)
    return ancestors


def descendants_by(firsts_of: Sequence[Sequence[int]]) -> list[int]:
    descendants = [0] * len(firsts_of)
    for op in reversed(range(len(firsts_of))):
        for first in firsts_of[op]:
            descendants[first] |= descendants[op] | 1 << op
    return descendants


def bits_of(ops: Iterable[int]) -> int:
    found = 0
    for op in ops:
        found |= 1 << op
    return found


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def members(bits: int) -> Iterator[int]:
    while bits:
        yield lowest(bits)
        bits &= bits - 1
