"""Whether any launch order that a program allows hangs or mispairs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pipeproof.check.graph import Graph, build_graph
from pipeproof.check.listed import faults_in
from pipeproof.core.errors import Unconfirmed, Undecided
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.core.program import Program
from pipeproof.formulas.deadline import Deadline
from pipeproof.races.channels import Channel, Meeting, channels_of, meetings_of
from pipeproof.races.exact import hanging_launch, mispairing_launch
from pipeproof.races.graph import RankGraph, rank_graphs, too_large_for_ancestors
from pipeproof.races.launches import Launch, draw_launch, listed_launch
from pipeproof.races.pockets import pockets_of, refined
from pipeproof.races.result import Decision
from pipeproof.races.swaps import swapped_orders, unordered_pair
from pipeproof.races.witness import witness

RANDOM_LAUNCHES = 8


def decide(
    program: Program, seconds: float = SOLVER_SECONDS, listed: Graph | None = None
) -> Decision:
    """Exact, or `unknown` once z3 has had `seconds`. Every fault comes with its launch.

    `ok` rests on three steps. The listed order is safe, so every operation has a partner. No launch
    changes what a channel carries (`swaps`), so none mispairs. No launch has a cycle of waits:
    `pockets` rules that out for most meetings, and z3 (`exact`) for the rest.
    """
    try:
        if faults := faults_in(listed or build_graph(program)):
            launch = listed_launch(program)
            notes = ("This fault shows in the listed order itself.",)
            return Decision("fault", tuple(replace(f, launch=launch) for f in faults), notes)
        return (
            Decision("ok")
            if program.order == "listed"
            else _search(program, Deadline.after(seconds))
        )
    except (Undecided, Unconfirmed) as reason:
        return Decision("unknown", notes=(f"No fault was found, and none ruled out: {reason}.",))


def _search(program: Program, deadline: Deadline) -> Decision:
    graphs = rank_graphs(program)
    too_large = too_large_for_ancestors(map(len, graphs))
    if too_large and not all(graph.communicates_in_one_order for graph in graphs):
        return _only_sample(program, graphs)
    channels = channels_of(program)
    for channel in channels:
        if found := _mispairing(program, graphs, channel, deadline):
            return found
    meetings = [m for channel in channels for m in meetings_of(channel, program.buffer, graphs)]
    coarse = pockets_of(graphs, meetings, fine=False)
    if not coarse:
        return _safe("all ranks communicate in one common order")
    if too_large:
        return _only_sample(program, graphs)
    if not (pockets := refined(graphs, coarse)):
        return _safe("whichever waits a launch adds, they form no cycle")
    if found := _sample(program, graphs) or _solve(program, graphs, pockets, deadline):
        return found
    return _safe("some operations are unordered, but z3 shows that none can hang")


def _safe(reason: str) -> Decision:
    return Decision("ok", notes=(f"Every allowed launch order is safe: {reason}.",))


def _mispairing(
    program: Program, graphs: Sequence[RankGraph], channel: Channel, deadline: Deadline
) -> Decision | None:
    for end in channel.ends:
        if pair := unordered_pair(graphs[end.rank], end):
            if channel.is_loop:
                launch = mispairing_launch(graphs, channel, deadline)
                return None if launch is None else _confirmed(program, graphs, [launch])
            listed = listed_launch(program)
            launches = (
                (*listed[: end.rank], order, *listed[end.rank + 1 :])
                for order in swapped_orders(graphs[end.rank], *pair)
            )
            return _confirmed(program, graphs, launches)
    return None


def _sample(program: Program, graphs: Sequence[RankGraph]) -> Decision | None:
    launches = (draw_launch(graphs, seed) for seed in range(RANDOM_LAUNCHES))
    return _first_witness(program, graphs, launches)


def _only_sample(program: Program, graphs: Sequence[RankGraph]) -> Decision:
    if found := _sample(program, graphs):
        return found
    raise Undecided(
        f"the ranks follow no common order, and are too long for more than {RANDOM_LAUNCHES} "
        "random launches"
    )


def _solve(
    program: Program, graphs: Sequence[RankGraph], pockets: list[list[Meeting]], deadline: Deadline
) -> Decision | None:
    for pocket in pockets:
        if launch := hanging_launch(graphs, pocket, deadline):
            return _confirmed(program, graphs, [launch])
    return None


def _first_witness(
    program: Program, graphs: Sequence[RankGraph], launches: Iterable[Launch]
) -> Decision | None:
    return next(filter(None, (witness(program, graphs, launch) for launch in launches)), None)


def _confirmed(
    program: Program, graphs: Sequence[RankGraph], launches: Iterable[Launch]
) -> Decision:
    if found := _first_witness(program, graphs, launches):
        return found
    raise Unconfirmed("a launch that should fail passed its replay")
