"""The faults of an execution, from what the ranks really issued and where they stopped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from pipeproof.check.wording import counted, ordinal
from pipeproof.core.findings import Fault, Step
from pipeproof.core.operations import Op
from pipeproof.core.program import Program
from pipeproof.run.engine.execution import Issued
from pipeproof.run.engine.ledger import Snapshot, Turn, unmet

MOST_FAULTS = 10  # one swap shifts every later message, so the first few say it all

Log = Sequence[Sequence[Issued]]


class _Party(NamedTuple):
    rank: int
    issued: Issued


def deadlock_fault(program: Program, snapshots: Sequence[Snapshot], notes: Sequence[str]) -> Fault:
    steps = []
    for rank, snapshot in enumerate(snapshots):
        for position, turns in sorted(snapshot.waiting.items()):
            op = _op_at(program, rank, position)
            reason = _reason(op, unmet(turns, snapshots)[0], snapshots)
            steps.append(Step(rank, str(op), reason, position, op.place))
    finished = sum(snapshot.finished for snapshot in snapshots)
    return Fault(
        "deadlock",
        f"the run hung after {finished:,} of {counted(len(program), 'operation')}",
        tuple(steps),
        ranks=tuple(sorted({step.rank for step in steps})),
        notes=tuple(notes),
    )


def pairing_faults(program: Program, log: Log, *, complete: bool) -> list[Fault]:
    """A message that nobody took is a fault of its own only if the execution was complete."""
    found: list[tuple[str, list[_Party]]] = []
    for parties in _meetings(log):
        if message := _mismatch(parties):
            found.append((message, parties))
        elif complete and len(parties) == 1 and parties[0].issued.op == "send":
            rank, send = parties[0]
            found.append((f"rank {send.peer} never received {send.data} from rank {rank}", parties))
    found.sort(key=lambda pair: min((party.issued.position, party.rank) for party in pair[1]))
    more = len(found) - MOST_FAULTS
    return [
        Fault(
            "mispaired",
            message,
            tuple(_step(program, party) for party in parties),
            ranks=tuple(sorted({party.rank for party in parties})),
            notes=(f"{counted(more, 'further mispairing')} not shown.",)
            * (more > 0 and number == MOST_FAULTS),
        )
        for number, (message, parties) in enumerate(found[:MOST_FAULTS], 1)
    ]


def has_misfit(log: Log) -> bool:
    """Whether some partners differ in size, type or kind."""
    return any(
        len({(party.issued.kind, party.issued.layout) for party in parties}) > 1
        for parties in _meetings(log)
    )


def _meetings(log: Log) -> Iterator[list[_Party]]:
    """Partners by their order of issue. A send comes before its receive."""
    sides: defaultdict[object, defaultdict[int, list[_Party]]]
    sides = defaultdict(lambda: defaultdict(list))
    for rank, entries in enumerate(log):
        for entry in entries:
            if entry.op == "collective":
                sides[entry.comm][rank].append(_Party(rank, entry))
            elif entry.op == "send":
                sides[entry.comm, rank, entry.peer][0].append(_Party(rank, entry))
            elif entry.op == "recv":
                sides[entry.comm, entry.peer, rank][1].append(_Party(rank, entry))
    for channel in sides.values():
        for parties in zip_longest(*(channel[side] for side in sorted(channel))):
            yield [party for party in parties if party]


def _mismatch(parties: Sequence[_Party]) -> str | None:
    first_rank, first = parties[0]
    for rank, other in parties[1:]:
        same_label = (first.kind, first.data) == (other.kind, other.data)
        if same_label and first.layout == other.layout:
            continue
        ours, theirs = (
            (f"{entry.kind} of {entry.data}" if entry.op == "collective" else entry.data)
            + (f" as {entry.layout}" if entry.layout and first.layout != other.layout else "")
            for entry in (first, other)
        )
        if first.op == "collective":
            return f"{ours} on rank {first_rank} met {theirs} on rank {rank}"
        return f"rank {rank} expected {theirs} from rank {first_rank}, which sent {ours}"
    return None


def _reason(op: Op, turn: Turn, snapshots: Sequence[Snapshot]) -> str:
    peer = turn.end.peer
    partner = {"send": "receive", "recv": "send", "collective": "collective"}[turn.end.role]
    state = "which has not started" if snapshots[peer].unfinished else "which it ended without"
    return (
        f"holds stream {op.stream} for rank {peer}'s {ordinal(turn.number)} {partner} "
        f"on communicator {op.comm}, {state}"
    )


def _step(program: Program, party: _Party) -> Step:
    rank, entry = party
    op = _op_at(program, rank, entry.position)
    return Step(rank, str(op), f"on communicator {entry.comm}", entry.position, op.place)


def _op_at(program: Program, rank: int, position: int) -> Op:
    return program.op(int(program.rank_start[rank]) + position)
