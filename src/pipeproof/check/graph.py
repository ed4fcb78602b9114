"""The happens-before graph of a program in listed order.

Operation i has two events: 2i is its start, and 2i + 1 its finish. After those comes one event
for each meeting of collectives, which stands between its members' starts and their finishes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeproof.check.pairing import Pairing, pair
from pipeproof.check.sorting import Adjacency, Sorted, adjacency, sort_events
from pipeproof.check.waits import all_waits
from pipeproof.core.columns import NONE, Ints, where
from pipeproof.core.program import Program


@dataclass(frozen=True, eq=False)
class Graph:
    program: Program
    pairing: Pairing
    events: int
    # Event before[i] precedes event after[i]. First comes each operation's own edge, in row order,
    # and then one edge for each transfer in `awaiting`.
    before: Ints
    after: Ints
    awaiting: Ints
    never: Ints  # the events that wait for a partner that does not exist

    @cached_property
    def sorted(self) -> Sorted:
        return sort_events(self.events, self.before, self.after, self.never)

    @cached_property
    def predecessors(self) -> Adjacency:
        return adjacency(self.events, self.after, self.before)


def build_graph(program: Program) -> Graph:
    pairing = pair(program)
    op, count = program.transfers.op, len(program)
    starts = np.arange(0, 2 * count, 2, dtype=np.int32)
    awaiting = where(pairing.awaited >= 0)
    first, then = all_waits(program)
    meeting, members = 2 * count + pairing.meeting, pairing.collectives
    edges = (
        (starts, starts + 1),
        (2 * op.take(pairing.awaited.take(awaiting)), 2 * op.take(awaiting) + 1),
        (2 * first + 1, 2 * then),
        (2 * members, meeting),
        (meeting, 2 * members + 1),
    )
    alone = (op[pairing.awaited == NONE], members[~pairing.attended[pairing.meeting]])
    return Graph(
        program,
        pairing,
        2 * count + len(pairing.attended),
        np.concatenate([before for before, _ in edges], dtype=np.int32),
        np.concatenate([after for _, after in edges], dtype=np.int32),
        awaiting,
        2 * np.concatenate(alone, dtype=np.int32) + 1,
    )
