"""A suspected launch becomes a fault only by replay through the listed-order checker."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from pipeproof.check.listed import check_listed
from pipeproof.core.findings import Fault
from pipeproof.core.program import Program
from pipeproof.races.graph import RankGraph
from pipeproof.races.launches import Launch, allows, launch_by, relaunch
from pipeproof.races.result import Decision, Overtaking

_OVERTAKINGS_SHOWN = 8


def witness(program: Program, graphs: Sequence[RankGraph], launch: Launch) -> Decision | None:
    """The fault of this launch, moved as near to the listed order as still shows it."""
    faults = replay(program, launch) if all(map(allows, graphs, launch)) else ()
    if not faults:
        return None
    needed = _overtakings(graphs, launch, faults[0])
    nearer = tuple(
        launch_by(graph, range(len(graph)), [(o.ahead, o.behind) for o in needed if o.rank == rank])
        for rank, graph in enumerate(graphs)
    )
    if nearer != launch and (still := replay(program, nearer)):
        faults, needed = still, _overtakings(graphs, nearer, still[0])
    notes = tuple(_in_words(program, overtaking) for overtaking in needed[:_OVERTAKINGS_SHOWN])
    # One swap often mispairs twice, so only a fault of the other kind adds anything.
    other_kind = [fault for fault in faults if fault.kind != faults[0].kind][:1]
    return Decision("fault", (replace(faults[0], notes=notes), *other_kind), overtakings=needed)


def replay(program: Program, launch: Launch) -> tuple[Fault, ...]:
    """The faults of one launch, with positions that count in the program's own listing."""
    return tuple(
        replace(
            fault,
            steps=tuple(
                step
                if step.position is None
                else replace(step, position=launch[step.rank][step.position])
                for step in fault.steps
            ),
            launch=launch,
        )
        for fault in check_listed(relaunch(program, launch))
    )


def _overtakings(
    graphs: Sequence[RankGraph], launch: Launch, fault: Fault
) -> tuple[Overtaking, ...]:
    found = []
    for rank in {step.rank for step in fault.steps}:
        graph = graphs[rank]
        turn = {op: turn for turn, op in enumerate(launch[rank])}
        shown = {s.position for s in fault.steps if s.rank == rank and s.position is not None}
        if fault.kind == "mispaired":
            for op in shown:
                mates = graph.lanes[graph.lanes_of[op][-1]]
                crossed = (m for m in mates if (m < op) != (turn[m] < turn[op]))
                if (mate := next(crossed, None)) is not None:
                    found.append(Overtaking(rank, *sorted((op, mate))))
            continue
        for lane in graph.lanes_among(sorted(shown)).values():
            found += [Overtaking(rank, a, b) for a, b in combinations(lane, 2) if turn[b] < turn[a]]
    return tuple(sorted(set(found)))


def _in_words(program: Program, overtaking: Overtaking) -> str:
    start = int(program.rank_start[overtaking.rank])
    ahead, behind = (program.op(start + op) for op in (overtaking.ahead, overtaking.behind))
    return (
        f"Rank {overtaking.rank} launches operation {overtaking.ahead}, {ahead}, ahead of "
        f"operation {overtaking.behind}, {behind}: no dependency orders them."
    )
