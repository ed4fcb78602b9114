"""When variables hold memory, and an upper bound on a rank's peak by a minimum cut."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from pipeproof.core.program import Program
from pipeproof.races.graph import RankGraph, descendants_by, members, too_large_for_ancestors

_MAX_CAPACITY = 2**30  # scipy's flows are 32-bit
_FREEING_DESCENDANTS = 4


@dataclass(frozen=True)
class State:
    """A moment on one rank."""

    started: frozenset[int]
    finished: frozenset[int]


@dataclass
class Lifetimes:
    """A variable lives from the start of its first write until all its users have finished.

    One that is read before it is written, such as a parameter, is resident throughout.
    """

    resident: int = 0
    temporaries: list[tuple[int, list[int]]] = field(default_factory=list)  # bytes, users as listed

    def bytes_in(self, state: State) -> int:
        return self.resident + sum(
            size
            for size, users in self.temporaries
            if users[0] in state.started and not state.finished.issuperset(users)
        )

    def one_by_one(self, operations: int) -> tuple[int, State]:
        """The peak when each operation runs alone, as listed."""
        change = [0] * (operations + 1)
        for size, users in self.temporaries:
            change[users[0]] += size
            change[users[-1] + 1] -= size
        levels = list(accumulate(change))
        op = levels.index(max(levels))
        started = frozenset(range(min(op + 1, operations)))
        return self.resident + levels[op], State(started, frozenset(range(op)))


def lifetimes_of(program: Program) -> list[Lifetimes]:
    accesses, ranks, starts = program.accesses, program.rank.tolist(), program.rank_start.tolist()
    users: dict[tuple[int, int], list[int]] = {}
    resident = set()
    columns = (accesses.op, accesses.variable, accesses.writes)
    for row, variable, writes in zip(*(column.tolist() for column in columns), strict=True):
        key, op = (ranks[row], variable), row - starts[ranks[row]]
        ops = users.setdefault(key, [op])
        if ops[-1] != op:
            ops.append(op)
        if not writes and op == ops[0]:
            resident.add(key)
    found = [Lifetimes() for _ in range(program.ranks)]
    for (rank, variable), ops in users.items():
        size = program.variable_bytes.get(accesses.names[variable], 0)
        if (rank, variable) in resident:
            found[rank].resident += size
        elif size:
            found[rank].temporaries.append((size, ops))
    return found


def certain_waits(graph: RankGraph) -> list[list[int]]:
    """What each operation waits for in every launch."""
    waits = [list(firsts) for firsts in graph.waits]
    pinned: Sequence[int] = {
        "listed": range(len(graph)),
        "chained": graph.communicating,
        "any": [],
    }[graph.order]
    for lane in graph.lanes_among(pinned).values():
        for first, then in pairwise(lane):
            waits[then].append(first)
    return waits


def cut_bound(graph: RankGraph, lifetimes: Lifetimes) -> tuple[int, State]:
    """No launch exceeds this figure. The state is the one that suggests it, and may not occur.

    Every real state is a set of events closed under `certain_waits`. A variable is counted as
    freed only by an event that cannot happen before its users have all finished, so no state's
    bytes are underrated. The heaviest closed set is then a minimum cut.
    """
    sizes = [size for size, _ in lifetimes.temporaries]
    if not sizes:
        return lifetimes.resident, State(frozenset(), frozenset())
    unit = math.gcd(*sizes)
    unit *= -(-sum(sizes) // (unit * (_MAX_CAPACITY - len(sizes))))
    waits = certain_waits(graph)
    descendants = None if too_large_for_ancestors([len(graph)]) else descendants_by(waits)
    # Operation i starts at node 2i and finishes at node 2i + 1.
    weights = [0] * (2 * len(graph))
    needs = {(2 * op + 1, 2 * op) for op in range(len(graph))}
    needs |= {(2 * op, 2 * first + 1) for op, firsts in enumerate(waits) for first in firsts}
    for size, users in lifetimes.temporaries:
        units = -(-size // unit)
        weights[2 * users[0]] += units
        later = -1 if descendants else 0
        for user in users[:-1] if descendants else ():
            later &= descendants[user]  # type: ignore[index]
        if len(users) <= 2 or later >> users[-1] & 1:
            weights[2 * users[-1] + 1] -= units
        elif descendants:
            after_all = islice(members(later & descendants[users[-1]]), _FREEING_DESCENDANTS)
            needs |= {(2 * op, len(weights)) for op in after_all}
            weights.append(-units)
    chosen = _heaviest_closed_set(weights, needs)
    started, finished = (
        frozenset(op for op in range(len(graph)) if 2 * op + end in chosen) for end in (0, 1)
    )
    peak = min(unit * sum(weights[node] for node in chosen), sum(sizes))
    return lifetimes.resident + peak, State(started, finished)


def _heaviest_closed_set(weights: Sequence[int], needs: Collection[tuple[int, int]]) -> set[int]:
    source, sink = len(weights), len(weights) + 1
    arcs = [(node, needed, _MAX_CAPACITY + 1) for node, needed in needs]
    arcs += [(source, node, weight) for node, weight in enumerate(weights) if weight > 0]
    arcs += [(node, sink, -weight) for node, weight in enumerate(weights) if weight < 0]
    tails, heads, capacities = np.array(arcs, np.int32).T
    network = csr_matrix((capacities, (tails, heads)), (sink + 1, sink + 1))
    residual = network - maximum_flow(network, source, sink).flow
    residual.eliminate_zeros()
    return set(breadth_first_order(residual, source, return_predecessors=False).tolist()) - {source}
