"""Hypothesis strategies for sizes, schedules and programs. Needs `pipeproof[search]`.

Each shrinks towards fewer ranks and fewer operations.
"""

from collections.abc import Sequence
from dataclasses import replace

from hypothesis import strategies as st

from pipeproof.core.actions import Action, Kind
from pipeproof.core.findings import Size
from pipeproof.core.operations import MAIN, OP_TYPES, WORLD, Op, OpType
from pipeproof.core.plan import Plan
from pipeproof.core.program import Order, Program

__all__ = ["programs", "schedules", "sizes"]

Bounds = int | tuple[int, int]  # one value, or the least and the greatest

_STREAMS = (MAIN, "side", "comm")
_VARIABLES = ("x", "y", "z")


def _within(bounds: Bounds) -> st.SearchStrategy[int]:
    return st.integers(*bounds) if isinstance(bounds, tuple) else st.just(bounds)


@st.composite
def sizes(
    draw: st.DrawFn,
    pp: Bounds = (1, 8),
    microbatches: Bounds = (1, 32),
    chunks: Bounds = 1,
    *,
    whole_rounds: bool = False,
) -> Size:
    """With `whole_rounds`, the micro-batches are a multiple of pp, as interleaving often needs."""
    low, high = microbatches if isinstance(microbatches, tuple) else (microbatches, microbatches)
    ranks = draw(_within(pp).filter(lambda p: not whole_rounds or high // p * p >= low))
    unit = ranks if whole_rounds else 1
    count = unit * draw(st.integers(-(-low // unit), high // unit))
    return Size(ranks, count, draw(_within(chunks)))


@st.composite
def schedules(
    draw: st.DrawFn,
    size: st.SearchStrategy[Size] | None = None,
    *,
    split_backward: bool | None = None,
    acyclic: bool | None = None,
) -> Plan:
    """Complete compute orders, with stages laid out in loops or in a V.

    `acyclic=True` draws only orders that can run when sends never block. Otherwise a rank may
    order its actions with no regard for the other ranks. None draws both ways, for either flag.
    """
    drawn = draw(sizes((1, 4), (1, 4), (1, 2)) if size is None else size)
    split = draw(st.booleans()) if split_backward is None else split_backward
    together = not draw(st.booleans()) if acyclic is None else acyclic
    in_a_v = drawn.chunks > 1 and draw(st.booleans())
    stages = range(drawn.pp * drawn.chunks)
    owners = [
        drawn.pp - 1 - stage % drawn.pp if in_a_v and stage // drawn.pp % 2 else stage % drawn.pp
        for stage in stages
    ]
    ranks = []
    order = _draw_order(draw, stages, drawn.microbatches, split)
    for rank in range(drawn.pp):
        if rank and not together:
            order = _draw_order(draw, stages, drawn.microbatches, split)
        ranks.append([action for action in order if owners[action.stage] == rank])
    return Plan.from_cells(ranks, drawn)


def _draw_order(draw: st.DrawFn, stages: range, microbatches: int, split: bool) -> list[Action]:
    """All actions in one order that their data allows."""
    backward = Kind.I if split else Kind.B
    ready = [Action(Kind.F, 0, microbatch) for microbatch in range(microbatches)]
    order = []
    while ready:
        action = ready.pop(draw(st.integers(0, len(ready) - 1)))
        order.append(action)
        if action.kind == Kind.F:
            turns = action.stage == stages[-1]
            ready.append(replace(action, kind=backward) if turns else _moved(action, 1))
        elif action.kind == backward:
            ready += [replace(action, kind=Kind.W)] if split else []
            ready += [_moved(action, -1)] if action.stage else []
    return order


def _moved(action: Action, stages: int) -> Action:
    return replace(action, stage=action.stage + stages)


@st.composite
def programs(
    draw: st.DrawFn,
    ranks: Bounds = (2, 3),
    events: Bounds = (1, 5),
    *,
    order: Order = "listed",
    buffer: Bounds = (0, 2),
    op_types: Sequence[OpType] = OP_TYPES,
    safe: bool = False,
) -> Program:
    """Small programs with streams, communicators, `after` and variables.

    An event is a compute, a message, a group of batches or a collective, so a rank has at most
    one operation for each. Events are first listed in one global order, which is safe in listed
    order. Unless `safe`, about half of the programs are then disturbed: an operation is moved,
    dropped or relabelled. That need not make a fault.
    """
    everyone = tuple(range(draw(_within(ranks))))
    members = {WORLD: everyone, "other": everyone}
    if len(everyone) > 2:
        members["some"] = tuple(sorted(_draw_ranks(draw, everyone, len(everyone) - 1)))
    rows: list[list[Op]] = [[] for _ in everyone]
    for event in range(draw(_within(events))):
        comm = draw(st.sampled_from(list(members)))
        op_type = draw(st.sampled_from(op_types))
        for rank, op in _draw_event(draw, op_type, members[comm], f"d{event}").items():
            rows[rank].append(replace(op, comm=comm) if op.communicates else op)
    for _ in range(0 if safe else draw(st.sampled_from((0, 0, 1, 1, 2, 3)))):
        _disturb(draw, draw(st.sampled_from(rows)))
    return Program.from_ops(
        [[_with_waits(draw, op, position) for position, op in enumerate(row)] for row in rows],
        members=members,
        buffer=draw(_within(buffer)),
        order=order,
    )


def _draw_ranks(draw: st.DrawFn, group: Sequence[int], count: int) -> list[int]:
    return draw(st.permutations(group))[:count]


def _draw_event(draw: st.DrawFn, op_type: OpType, group: Sequence[int], data: str) -> dict[int, Op]:
    if op_type == "collective":
        kind = draw(st.sampled_from(("all_reduce", "all_gather")))
        return dict.fromkeys(group, Op("collective", kind=kind, data=data))
    if op_type == "compute" or len(group) < 2:
        return {draw(st.sampled_from(group)): Op("compute")}
    parts: dict[int, list[Op]] = {}
    for message in range(draw(st.integers(1, 3)) if op_type == "batch" else 1):
        source, target = _draw_ranks(draw, group, 2)
        label = f"{data}.{message}" if message else data
        parts.setdefault(source, []).append(Op("send", peer=target, data=label))
        parts.setdefault(target, []).append(Op("recv", peer=source, data=label))
    return {
        rank: Op("batch", parts=tuple(own)) if op_type == "batch" else own[0]
        for rank, own in parts.items()
    }


def _disturb(draw: st.DrawFn, row: list[Op]) -> None:
    if not row:
        return
    position = draw(st.integers(0, len(row) - 1))
    op = row.pop(position)
    change = draw(st.sampled_from(("move", "move", "move", "move", "drop", "relabel")))
    if change == "move":
        row.insert((position + draw(st.integers(1, max(1, len(row))))) % (len(row) + 1), op)
    elif change == "relabel" and op.op == "batch":
        row.insert(position, replace(op, parts=op.parts[::-1]))
    elif change == "relabel":
        row.insert(position, replace(op, data="d0") if op.communicates else op)


def _with_waits(draw: st.DrawFn, op: Op, position: int) -> Op:
    variables = st.sampled_from([(), (), (), *((name,) for name in _VARIABLES)])
    earlier = st.sampled_from([()] * (position + 1) + [(before,) for before in range(position)])
    return replace(
        op,
        name=f"op{position}",
        stream=draw(st.sampled_from(_STREAMS)),
        after=draw(earlier),
        reads=draw(variables),
        writes=draw(variables),
    )
