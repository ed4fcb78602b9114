"""What an operation waits for on its own rank before it starts."""

from weakref import WeakKeyDictionary

import numpy as np

from pipeproof.core.columns import NONE, Ints, ints, stable_order, where
from pipeproof.core.program import Program

Waits = tuple[Ints, Ints]  # row first[i] finishes before row then[i] starts

# The search over launch orders asks several times, and variables are followed in plain Python.
_by_variables: WeakKeyDictionary[Program, Waits] = WeakKeyDictionary()


def data_waits(program: Program) -> Waits:
    """The waits that hold in every launch order: `after`, and the variables."""
    if program not in _by_variables:
        _by_variables[program] = variable_waits(program)
    first, then = _by_variables[program]
    return np.concatenate((program.after_first, first)), np.concatenate((program.after_then, then))


def all_waits(program: Program) -> Waits:
    """Those, and the queues of streams and communicators when the launch is as listed."""
    firsts, thens = zip(data_waits(program), *queue_waits(program), strict=True)
    return np.concatenate(firsts), np.concatenate(thens)


def queue_waits(program: Program) -> tuple[Waits, Waits]:
    """The waits on streams, and those on communicators that no stream already imposes."""
    on_stream, on_comm = _previous(program, program.stream), _previous(program, program.comm)
    queued = where(on_stream != NONE)
    only_on_comm = where((on_comm != NONE) & (on_comm != on_stream))
    return (on_stream[queued], queued), (on_comm[only_on_comm], only_on_comm)


def _previous(program: Program, lane: Ints) -> Ints:
    """For each row, the one before it on its rank and lane."""
    rows = stable_order(lane).astype(np.int32)
    lanes, ranks = lane.take(rows), program.rank.take(rows)
    follows = (lanes[1:] == lanes[:-1]) & (ranks[1:] == ranks[:-1]) & (lanes[1:] != NONE)
    previous = np.full(len(lane), NONE, np.int32)
    previous[rows[1:]] = np.where(follows, rows[:-1], NONE)
    return previous


def variable_waits(program: Program) -> Waits:
    """A use waits for the last write, and a write for the reads since. The rest follows."""
    uses = program.accesses
    pairs: dict[tuple[int, int], None] = {}
    writer: dict[tuple[int, int], int] = {}
    readers: dict[tuple[int, int], list[int]] = {}
    variables = zip(program.rank[uses.op].tolist(), uses.variable.tolist(), strict=True)
    for row, variable, writes in zip(
        uses.op.tolist(), variables, uses.writes.tolist(), strict=True
    ):
        earlier = readers.pop(variable, []) if writes else []
        if variable in writer:
            earlier.append(writer[variable])
        for first in earlier:
            if first != row:
                pairs[first, row] = None
        if writes:
            writer[variable] = row
        else:
            readers.setdefault(variable, []).append(row)
    return ints(first for first, _ in pairs), ints(then for _, then in pairs)
