"""From a plan with transfers to a Program: each transfer gets its stream and communicator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from pipeproof.core.actions import FSDP, SENDS, TRANSFERS, Kind
from pipeproof.core.columns import NONE, Actions, Flags, Ints, starts_of, where
from pipeproof.core.dataflow import BACKWARD, Finder, by_kind, peer_ranks
from pipeproof.core.machines import Machine
from pipeproof.core.operations import MAIN, OP_TYPES
from pipeproof.core.plan import Plan
from pipeproof.core.program import Program, Transfers

_OP_TYPE = {
    kind: OP_TYPES.index("send" if kind in SENDS else "recv") for kind in TRANSFERS
}  # compute is 0


@dataclass(frozen=True)
class MessageLabels(Sequence[str]):
    """The text of `Action.message` for each message's number, made only when it is read."""

    stages: int
    microbatches: int

    def numbers(self, transfers: Actions) -> Ints:
        producer = transfers.stage + by_kind(transfers.kind, {Kind.RECV_F: -1, Kind.RECV_B: 1})
        backward = transfers.are(Kind.SEND_B, Kind.RECV_B)
        return (producer * self.microbatches + transfers.microbatch) * 2 + backward

    def __len__(self) -> int:
        return 2 * self.stages * self.microbatches

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        activation, backward = divmod(range(len(self))[index], 2)
        stage, microbatch = divmod(activation, self.microbatches)
        return f"{stage}{'FB'[backward]}{microbatch}"


def route(plan: Plan, machine: Machine, buffer: int = 0) -> Program:
    """A transfer that has no other rank at its far end is left out; `check` calls it incomplete."""
    peer = peer_ranks(plan)
    is_transfer = plan.actions.are(*TRANSFERS)
    moves = is_transfer & (peer != NONE)
    batched = plan.batched & moves if machine.batch else np.zeros(len(moves), bool)
    begins_op = moves | ~(is_transfer | plan.actions.are(*FSDP))
    begins_op[1:] &= ~(batched[1:] & batched[:-1] & plan.joined[1:])

    # Each rank ends with its optimizer, which moves the rows of every later rank up by one.
    ops_before = np.concatenate((np.zeros(1, np.int32), np.cumsum(begins_op, dtype=np.int32)))
    op_of_row = ops_before[1:] - 1 + plan.rank
    rank_start = starts_of(np.diff(ops_before[plan.rank_start]) + 1)
    row_of_op = np.insert(where(begins_op), ops_before[plan.rank_start[1:]], NONE)
    actions = _actions_of_ops(plan, row_of_op)

    moving = where(moves)
    parts = plan.actions.take(moving)
    labels = MessageLabels(plan.stages, plan.microbatches)
    transfers = Transfers(
        op_of_row[moving], parts.are(*SENDS), peer[moving], labels.numbers(parts), parts
    )
    op_type = by_kind(actions.kind, _OP_TYPE)
    batches = transfers.op[batched[moving]]
    op_type[batches] = OP_TYPES.index("batch")
    for column in (actions.kind, actions.stage, actions.microbatch):
        column[batches] = NONE

    lanes = _lanes(plan, machine, transfers, batched[moving])
    stream, comm = np.zeros(len(op_type), np.int32), np.full(len(op_type), NONE, np.int32)
    stream[transfers.op], comm[transfers.op] = lanes.stream, lanes.comm
    first, then = _waits(actions, op_type, rank_start, transfers, machine)
    unlabelled = np.broadcast_to(np.int32(NONE), len(op_type))
    return Program(
        rank_start=rank_start,
        op_type=op_type,
        stream=stream,
        comm=comm,
        kind=unlabelled,
        data=unlabelled,
        actions=actions,
        transfers=transfers,
        after_first=first,
        after_then=then,
        streams=lanes.streams,
        comms=lanes.comms,
        labels=labels,
        members=lanes.members,
        places=plan.places.take(row_of_op) if plan.places else None,
        buffer=buffer,
    )


def _actions_of_ops(plan: Plan, row_of_op: Ints) -> Actions:
    def column(values: Ints, of_optimizer: int) -> Ints:
        return np.append(values, values.dtype.type(of_optimizer)).take(row_of_op)

    return Actions(
        column(plan.actions.kind, Kind.OPTIMIZER),
        column(plan.actions.stage, NONE),
        column(plan.actions.microbatch, NONE),
    )


@dataclass(frozen=True, eq=False)
class _Lanes:
    stream: Ints  # for each transfer
    comm: Ints
    streams: tuple[str, ...]
    comms: tuple[str, ...]
    members: dict[str, tuple[int, ...]]


def _lanes(plan: Plan, machine: Machine, transfers: Transfers, batched: Flags) -> _Lanes:
    # Transfers of one stage and kind, batched alike, share their route: ask once for each.
    actions = transfers.actions
    sort = (actions.stage * len(TRANSFERS) + (actions.kind - min(TRANSFERS))) * 2 + batched
    example = np.full(plan.stages * len(TRANSFERS) * 2, NONE, np.int32)
    example[sort] = np.arange(len(sort), dtype=np.int32)
    stream_of, comm_of = np.zeros_like(example), np.zeros_like(example)
    streams, comms, members = {MAIN: 0}, dict[str, int](), dict[str, tuple[int, ...]]()
    for index in example[example != NONE].tolist():
        sends = bool(transfers.sends[index])
        ends = int(plan.owners[actions.stage[index]]), int(transfers.peer[index])
        source, target = ends if sends else ends[::-1]
        way = machine.route(sends=sends, batched=bool(batched[index]))
        comm = way.comm.name_for(source, target)
        stream = way.stream.name_for(source, target)
        stream_of[sort[index]] = streams.setdefault(stream, len(streams))
        comm_of[sort[index]] = comms.setdefault(comm, len(comms))
        if way.comm.joins_two_ranks:
            members[comm] = tuple(sorted(ends))
    return _Lanes(stream_of.take(sort), comm_of.take(sort), tuple(streams), tuple(comms), members)


def _waits(
    actions: Actions, op_type: Ints, rank_start: Ints, transfers: Transfers, machine: Machine
) -> tuple[Ints, Ints]:
    """A transfer waits for the compute listed before it, and compute for what feeds it."""
    computes = op_type == OP_TYPES.index("compute")
    waiting = ~computes
    if not machine.receives_wait_for_compute:
        waiting &= op_type != OP_TYPES.index("recv")
    rows = np.arange(len(op_type), dtype=np.int32)
    then = where(waiting)
    first = np.maximum.accumulate(np.where(computes, rows, NONE)).take(then)
    optimizers = np.zeros(len(op_type), bool)  # the compute before a rank's first; also row NONE
    optimizers[rank_start[1:] - 1] = True
    on_own_rank = ~optimizers.take(first)
    firsts, thens = [first[on_own_rank]], [then[on_own_rank]]
    finder = Finder.of(actions)
    for kind, consumers in ((Kind.RECV_F, (Kind.F,)), (Kind.RECV_B, BACKWARD)):
        parts = where(transfers.actions.are(kind))
        fed = transfers.actions.take(parts)
        consumer, receive = finder.find(consumers, fed.stage, fed.microbatch), transfers.op[parts]
        firsts.append(receive[consumer > receive])
        thens.append(consumer[consumer > receive])
    return np.concatenate(firsts), np.concatenate(thens)
