"""Narrows the search for a hang to the meetings that could lie on a cycle of waits.

Once every operation has a partner, a hang is a cycle. Waits within a rank follow its launch order,
so a cycle passes through a meeting. Each of two graphs holds a path for every wait of every launch,
so the meetings of a cycle share a strongly connected component in both.

An operation can be queued behind any on its lane that need not follow it. To keep the graphs
linear, a lane is a chain in listed order, plus an edge from each operation back to the first that
it may overtake. The fine graph has the real lanes and the dependencies. The coarse one has a single
lane for all that a rank communicates; as a plain chain, that is the test for a common order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from pipeproof.races.channels import Meeting
from pipeproof.races.graph import RankGraph, bits_of, lowest

Edge = tuple[int, int]


def pockets_of(
    graphs: Sequence[RankGraph], meetings: Sequence[Meeting], *, fine: bool
) -> list[list[Meeting]]:
    """Groups of meetings, such that any cycle of waits passes through those of one group only."""
    waits_of = _fine_waits if fine else _coarse_waits
    # Row r starts at node 2r and finishes at node 2r + 1. The meetings come after those.
    hubs = 2 * sum(map(len, graphs))
    edges = [(node, node + 1) for node in range(0, hubs, 2)]
    for graph in graphs:
        base = 2 * graph.first_row
        edges += [(base + 2 * first + 1, base + 2 * then) for first, then in waits_of(graph)]
    bases = [2 * graph.first_row for graph in graphs]
    for hub, meeting in enumerate(meetings, hubs):
        edges += [(bases[r] + 2 * op, hub) for r, ops in meeting.awaited for op in ops]
        edges += [(hub, bases[r] + 2 * op + 1) for r, ops in meeting.holders for op in ops]
    component = _components(edges, hubs + len(meetings))
    sizes = Counter(component)
    pockets: dict[int, list[Meeting]] = {}
    for meeting, label in zip(meetings, component[hubs:], strict=True):
        if sizes[label] > 1:
            pockets.setdefault(label, []).append(meeting)
    return list(pockets.values())


def refined(graphs: Sequence[RankGraph], coarse: list[list[Meeting]]) -> list[list[Meeting]]:
    """The coarse pockets, cut by the fine ones, smallest first."""
    number = {meeting: n for n, pocket in enumerate(coarse) for meeting in pocket}
    pockets: dict[tuple[int, int], list[Meeting]] = {}
    for n, pocket in enumerate(pockets_of(graphs, list(number), fine=True)):
        for meeting in pocket:
            pockets.setdefault((n, number[meeting]), []).append(meeting)
    return sorted((p for p in pockets.values() if not _on_one_channel(p)), key=len)


def _on_one_channel(pocket: Sequence[Meeting]) -> bool:
    """One channel between distinct ranks cannot hang by itself, since its ends are equally long.

    Suppose that only its operations can be held up, and take the held part of the lowest turn. It
    awaits a part of no higher turn that has not started. On that part's rank, the first unfinished
    operation is then held on this channel, at a still lower turn.
    """
    channel = pocket[0].channel
    return not channel.is_loop and all(meeting.channel is channel for meeting in pocket)


def _coarse_waits(graph: RankGraph) -> Iterator[Edge]:
    yield from pairwise(graph.communicating)
    if not graph.communicates_in_one_order:
        yield from _overtakings(graph, graph.communicating)


def _fine_waits(graph: RankGraph) -> Iterator[Edge]:
    yield from ((first, op) for op, firsts in enumerate(graph.waits) for first in firsts)
    for lane in graph.lanes.values():
        yield from pairwise(lane)
        yield from _overtakings(graph, lane)


def _overtakings(graph: RankGraph, lane: Sequence[int]) -> Iterator[Edge]:
    on_lane = bits_of(lane)
    for op in lane:
        first_unordered = lowest(on_lane & ~graph.ancestors[op])
        if first_unordered < op:
            yield op, first_unordered


def _components(edges: Sequence[Edge], nodes: int) -> list[int]:
    if not edges:
        return list(range(nodes))
    ends = np.fromiter(chain.from_iterable(edges), np.int32, 2 * len(edges))
    matrix = coo_matrix((np.ones(len(edges), bool), (ends[::2], ends[1::2])), (nodes, nodes))
    labels: list[int] = connected_components(matrix, connection="strong")[1].tolist()
    return labels
