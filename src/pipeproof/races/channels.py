"""Who meets whom, when the order of launch is open."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from pipeproof.core.program import Program
from pipeproof.races.graph import RankGraph


@dataclass(frozen=True, eq=False)
class End:
    """One rank's side of a channel, as listed. A batch is here once for each of its parts."""

    rank: int
    ops: list[int] = field(default_factory=list)
    labels: list[Hashable] = field(default_factory=list)

    def words(self) -> dict[int, tuple[Hashable, ...]]:
        """The labels that each operation puts on the channel."""
        parts = groupby(zip(self.ops, self.labels, strict=True), key=lambda part: part[0])
        return {op: tuple(label for _, label in group) for op, group in parts}

    def keeps_its_order(self, graphs: Sequence[RankGraph]) -> bool:
        graph = graphs[self.rank]
        return graph.communicates_in_one_order or graph.always_in_order(self.ops)


@dataclass(frozen=True, eq=False)
class Channel:
    """The collectives of a communicator, or its transfers from one rank to another."""

    ends: tuple[End, ...]  # one for each member; or the sender's, then the receiver's
    collective: bool

    @property
    def is_loop(self) -> bool:
        return not self.collective and self.ends[0].rank == self.ends[1].rank


Side = tuple[int, Sequence[int]]  # a rank, and some of its operations


@dataclass(frozen=True, eq=False)
class Meeting:
    """The k-th part on a holder's side finishes once part k - lag of each awaited side starts."""

    channel: Channel
    holders: Sequence[Side]
    awaited: Sequence[Side]
    lag: int = 0


def channels_of(program: Program) -> list[Channel]:
    starts = program.rank_start.tolist()
    ranks, comms = program.rank.tolist(), program.comm.tolist()
    groups: dict[int, dict[int, End]] = {}
    rows = program.rows_of("collective")
    labels = zip(program.kind[rows].tolist(), program.data[rows].tolist(), strict=True)
    for row, label in zip(rows.tolist(), labels, strict=True):
        comm, rank = comms[row], ranks[row]
        if comm not in groups:
            groups[comm] = {r: End(r) for r in program.members_of(program.comms[comm])}
        groups[comm][rank].ops.append(row - starts[rank])
        groups[comm][rank].labels.append(label)
    pairs: dict[tuple[int, int, int], tuple[End, End]] = {}
    transfers = program.transfers
    columns = (transfers.op, transfers.sends, transfers.peer, transfers.data)
    for row, sends, peer, data in zip(*(column.tolist() for column in columns), strict=True):
        rank = ranks[row]
        key = (comms[row], rank, peer) if sends else (comms[row], peer, rank)
        if key not in pairs:
            pairs[key] = (End(key[1]), End(key[2]))
        end = pairs[key][0 if sends else 1]
        end.ops.append(row - starts[rank])
        end.labels.append(data)
    meeting = (ends for ends in groups.values() if len(ends) > 1)  # one member meets nobody
    return [
        *(Channel(tuple(ends.values()), collective=True) for ends in meeting),
        *(Channel(ends, collective=False) for ends in pairs.values()),
    ]


def whole_meetings(channel: Channel, buffer: int) -> list[Meeting]:
    """All that a channel waits for, in whichever order its operations are launched."""
    sides = [(end.rank, end.ops) for end in channel.ends]
    if channel.collective:
        return [Meeting(channel, sides, sides)]
    sender, receiver = sides[:1], sides[1:]
    return [Meeting(channel, receiver, sender), Meeting(channel, sender, receiver, buffer)]


def meetings_of(channel: Channel, buffer: int, graphs: Sequence[RankGraph]) -> Iterator[Meeting]:
    """The same, part by part where every launch pairs them alike. The ends must be equally long."""
    fixed = all(end.keeps_its_order(graphs) for end in channel.ends)
    for whole in whole_meetings(channel, buffer):
        if not fixed:
            yield whole
            continue
        for k in range(whole.lag, len(channel.ends[0].ops)):
            holders = [(rank, (ops[k],)) for rank, ops in whole.holders]
            if channel.collective:
                yield Meeting(channel, holders, holders)
            else:
                awaited = [(rank, (ops[k - whole.lag],)) for rank, ops in whole.awaited]
                yield Meeting(channel, holders, awaited)
