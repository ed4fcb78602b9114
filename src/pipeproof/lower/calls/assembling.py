"""The ranks' drafts, as the columns of a Program."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeproof.core.columns import NONE, Actions, Numbering, Places, ints, starts_of
from pipeproof.core.operations import MAIN, OP_TYPES
from pipeproof.core.program import Program, Transfers
from pipeproof.core.touches import Touches
from pipeproof.lower.calls.drafts import Draft, Message
from pipeproof.lower.calls.host import Host
from pipeproof.lower.calls.touching import Touch, Variable


def assemble(
    hosts: Sequence[Host],
    touches: Sequence[Sequence[Touch]],
    members: Mapping[str, tuple[int, ...]],
    about: str,
) -> Program:
    streams, comms, labels = Numbering({MAIN: 0}), Numbering[str](), Numbering[str]()
    rank_start = starts_of(len(host.streams.drafts) for host in hosts)
    starts = rank_start.tolist()
    drafts = [draft for host in hosts for draft in host.streams.drafts]
    parts = [m for draft in drafts if draft.op != "collective" for m in draft.messages]
    after = [
        (start + earlier, start + position)
        for start, host in zip(starts, hosts, strict=False)
        for position, draft in enumerate(host.streams.drafts)
        for earlier in draft.after
    ]
    comm = ints(comms[draft.comm] if draft.messages else NONE for draft in drafts)
    slack = ints(part.slack for part in parts)
    return Program(
        rank_start=rank_start,
        op_type=np.fromiter((OP_TYPES.index(draft.op) for draft in drafts), np.int8),
        stream=ints(streams[draft.stream] for draft in drafts),
        comm=comm,
        kind=ints(labels[d.kind] if d.op == "collective" else NONE for d in drafts),
        data=ints(labels[d.messages[0].data] if d.op == "collective" else NONE for d in drafts),
        actions=Actions.of(
            [d.messages[0].action if d.op in ("send", "recv") else d.action for d in drafts]
        ),
        transfers=Transfers(
            ints(starts[part.rank] + part.position for part in parts),
            np.array([part.sends for part in parts], bool),
            ints(part.peer for part in parts),
            ints(labels[part.data] for part in parts),
            Actions.of([part.action for part in parts]),
            slack if slack.any() else None,
        ),
        after_first=ints(first for first, _ in after),
        after_then=ints(then for _, then in after),
        streams=tuple(streams),
        comms=tuple(comms),
        labels=tuple(labels),
        members={name: members[name] for name in comms},
        names={row: draft.name for row, draft in enumerate(drafts) if draft.name},
        places=Places.of([draft.place for draft in drafts]),
        about=about,
        touches=_columns(hosts, touches, starts, drafts, parts) if any(touches) else None,
    )


def _columns(
    hosts: Sequence[Host],
    by_rank: Sequence[Sequence[Touch]],
    starts: Sequence[int],
    drafts: Sequence[Draft],
    parts: Sequence[Message],
) -> Touches:
    variables, names = Numbering[tuple[int, Variable]](), Numbering[str]()
    index: dict[Message | None, int] = {part: number for number, part in enumerate(parts)}
    ranked = [(rank, touch) for rank, own in enumerate(by_rank) for touch in own]
    touches = [touch for _, touch in ranked]
    threads = [
        host.calls.rows.thread[[touch.row for touch in own]]
        for host, own in zip(hosts, by_rank, strict=True)
    ]
    return Touches(
        op=ints(starts[rank] + touch.position for rank, touch in ranked),
        transfer=ints(index.get(touch.message, NONE) for touch in touches),
        variable=ints(variables[rank, touch.variable] for rank, touch in ranked),
        begin=np.array([touch.begin for touch in touches], np.int64),
        end=np.array([touch.end for touch in touches], np.int64),
        gaps=np.array([touch.gaps for touch in touches], bool),
        sense=ints(touch.sense for touch in touches),
        thread=np.concatenate(threads),
        name=ints(names[touch.name] if touch.name else NONE for touch in touches),
        names=tuple(names),
        places=Places.of([touch.place for touch in touches]),
        fences=ints(row for row, draft in enumerate(drafts) if draft.is_fence),
    )
