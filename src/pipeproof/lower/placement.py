"""The comms styles: where the transfers go in each rank's order."""

from dataclasses import dataclass, replace

import numpy as np

from pipeproof.core.actions import FSDP, RECEIVES, SENDS, TRANSFERS, Kind
from pipeproof.core.columns import NONE, Actions, Ints, where
from pipeproof.core.dataflow import input_ranks, output_ranks, producers
from pipeproof.core.plan import Plan
from pipeproof.lower.fsdp import with_fsdp_actions
from pipeproof.lower.inserting import Inserted, arranged, without


@dataclass(frozen=True, eq=False)
class Placement:
    """Where `torch` placement stalls, the transfers are adjacent, so that the hang can be run."""

    plan: Plan
    stalled_at: tuple[int, ...] = ()  # for each stalled rank, the row of the given plan that waits


def place(plan: Plan, comms: str) -> Placement:
    is_fsdp = plan.actions.are(*FSDP)
    compute = without(plan, is_fsdp)
    if comms == "adjacent":
        return Placement(_adjacent(compute))
    if comms == "fused":
        return Placement(_fused(_adjacent(compute)))
    sharded, origin = with_fsdp_actions(compute)
    rounds, stalled = _rounds(sharded)
    if stalled:
        return Placement(_adjacent(compute), tuple(where(~is_fsdp)[origin[stalled]].tolist()))
    return Placement(_in_turns(sharded, rounds))


def _transfers_of(plan: Plan, rows: Ints, forward: Kind, backward: Kind) -> Actions:
    actions = plan.actions.take(rows)
    kind = np.where(actions.kind == Kind.F, np.int8(forward), np.int8(backward))
    return replace(actions, kind=kind)


def _adjacent(plan: Plan) -> Plan:
    cell = 3 * np.cumsum(~plan.joined)
    takers, givers = where(input_ranks(plan) != NONE), where(output_ranks(plan) != NONE)
    receives = _transfers_of(plan, takers, *RECEIVES)
    sends = _transfers_of(plan, givers, *SENDS)
    return arranged(
        plan,
        cell,
        Inserted(receives, plan.rank[takers], cell[takers] - 1, takers),
        Inserted(sends, plan.rank[givers], cell[givers] + 1, givers),
    )[0]


def _fused(plan: Plan) -> Plan:
    follows_send = np.zeros(len(plan.actions), bool)
    follows_send[1:] = plan.actions.are(*SENDS)[:-1] & (plan.rank[1:] == plan.rank[:-1])
    joined = plan.joined | (plan.actions.are(*RECEIVES) & follows_send)
    return replace(plan, joined=joined, batched=plan.actions.are(*TRANSFERS))


def _rounds(plan: Plan) -> tuple[Ints, list[int]]:
    """The round in which each row is placed, and the rows at which ranks stall.

    In each round the ranks take turns, and each places its next cell if that cell's inputs have
    been placed. Each rank is advanced as far as it goes, which gives the same rounds sooner.
    """
    source, rank_of = producers(plan).tolist(), plan.rank.tolist()
    joined, ends = [*plan.joined.tolist(), False], plan.rank_start[1:].tolist()
    rounds = [NONE] * len(source)
    at, latest = plan.rank_start[:-1].tolist(), [NONE] * plan.ranks
    waiting: dict[int, list[tuple[int, int]]] = {}  # a row, and the ranks and rows that need it
    ready = list(range(plan.ranks))
    while ready:
        rank = ready.pop()
        first = row = at[rank]
        now = latest[rank] + 1
        while row < ends[rank]:
            needed = source[row]
            if needed != NONE:
                if rounds[needed] == NONE:
                    waiting.setdefault(needed, []).append((rank, row))
                    break
                now = max(now, rounds[needed] + (rank_of[needed] >= rank))
            row += 1
            if not joined[row]:
                for done in range(first, row):
                    rounds[done] = now
                    if done in waiting:
                        ready += [woken for woken, _ in waiting.pop(done)]
                first, latest[rank] = row, now
                now += 1
        at[rank] = first
    return np.array(rounds, np.int64), sorted(row for rows in waiting.values() for _, row in rows)


def _in_turns(plan: Plan, rounds: Ints) -> Plan:
    """A send and its receive are both appended in the turn that places their producer."""
    turn = rounds * plan.ranks + plan.rank
    target = output_ranks(plan)
    givers = where(target != NONE)
    sends = _transfers_of(plan, givers, *SENDS)
    receives = _transfers_of(plan, givers, *RECEIVES)
    onward = np.where(sends.kind == Kind.SEND_F, np.int32(1), np.int32(-1))
    receives = replace(receives, stage=receives.stage + onward)
    return arranged(
        plan,
        turn,
        Inserted(sends, plan.rank[givers], turn[givers], givers),
        Inserted(receives, target[givers], turn[givers], givers),
    )[0]
