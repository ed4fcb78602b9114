"""Seeded mutants of every schedule on every machine, and a plain judge for them.

The judge lowers a schedule by itself, from the words of docs/machines.md, so that it also holds
the vectorised lowering to account.
"""

import random
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import cycle, product

from pipeproof.check.schedule import faults_of
from pipeproof.core.actions import COMPUTE, FSDP, PEER_OFFSET, SENDS, TRANSFERS, Action, Kind
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Size
from pipeproof.core.machines import COMMS_STYLES, MACHINES
from pipeproof.core.operations import Op
from pipeproof.core.plan import Plan
from pipeproof.core.program import Program
from pipeproof.core.settings import Settings
from pipeproof.formulas.unroll import unroll
from pipeproof.lower.inserting import without
from pipeproof.lower.lowering import lower
from pipeproof.lower.placement import place
from pipeproof.sources.model_file import BUILT_IN, load_model
from tests.brute_force import outcomes

# Dropping, repeating and retargeting nearly always leave a schedule incomplete, which is the
# easy case. Slipping seldom does, so it is drawn most often.
MUTATIONS = {"slip": 14, "swap": 3, "move": 4, "drop": 1, "repeat": 1, "retarget": 1}
SIZES = [(2, 2), (2, 3), (2, 4), (3, 3), (3, 5), (3, 6), (4, 4)]


@dataclass(frozen=True)
class Mutant:
    model: str
    comms: str
    machine: str
    buffer: int
    mutation: str
    plan: Plan

    @cached_property
    def is_complete(self):
        return is_complete(self.plan)

    @property
    def is_searched(self):
        """Whether it takes the search to judge it."""
        return self.is_complete and not self.lowered.stalled_at

    @cached_property
    def lowered(self):
        comms = None if self.plan.has_transfers else self.comms
        settings = Settings(comms=comms, machine=self.machine, buffer=self.buffer)
        return lower(self.plan, self.model, settings)

    def checked(self):
        return {fault.kind for fault in faults_of(self.lowered)}


@cache
def originals(name):
    model, plans = load_model(name), []
    for pp, microbatches in SIZES:
        try:
            plans.append(unroll(model, Size(pp, microbatches, model.default_chunks)))
        except Refused:
            continue
    return plans


@cache
def placed(name, number, comms):
    plan = originals(name)[number]
    if comms:
        plan = place(plan, comms).plan
        plan = without(plan, plan.actions.are(*FSDP))
    return [plan.cells(rank) for rank in range(plan.ranks)]


def mutants(seed):
    """Without end. No two are the same on one machine, and none is its original."""
    draw, seen = random.Random(seed), set()
    settings = list(product(BUILT_IN, COMMS_STYLES, MACHINES))
    draw.shuffle(settings)
    for model, comms, machine in cycle(settings):
        number = draw.randrange(len(originals(model)))
        size = originals(model)[number].size
        is_placed = draw.random() < 0.7  # the others are mutated before their transfers are placed
        original = placed(model, number, comms if is_placed else None)
        ranks = [list(cells) for cells in original]
        (mutation,) = draw.choices(list(MUTATIONS), list(MUTATIONS.values()))
        for _ in range(draw.randint(1, 3) if mutation == "slip" else 1):
            mutate(draw.choice(ranks), mutation, size.microbatches, draw)
        buffer = draw.choice((0, 0, 0, 1))
        key = hash((*map(tuple, ranks), is_placed or comms, machine, buffer))
        if ranks != original and key not in seen:
            seen.add(key)
            yield Mutant(model, comms, machine, buffer, mutation, Plan.from_cells(ranks, size))


def parts_of(cell):
    return cell if isinstance(cell, tuple) else (cell,)


def mutate(cells, mutation, microbatches, draw):
    at = draw.randrange(len(cells))
    near = draw.choice([n for n in range(max(at - 4, 0), min(at + 5, len(cells))) if n != at])
    if mutation == "slip":
        slip(cells, at, near)
    elif mutation == "swap":
        cells[at], cells[near] = cells[near], cells[at]
    elif mutation == "move":
        cells.insert(near, cells.pop(at))
    elif mutation == "drop":
        del cells[at]
    elif mutation == "repeat":
        cells.insert(near, cells[at])
    else:
        first, *rest = parts_of(cells[at])
        stages = sorted({action.stage for cell in cells for action in parts_of(cell)})
        others = [Action(first.kind, *where) for where in product(stages, range(microbatches))]
        other = draw.choice([action for action in others if action != first])
        cells[at] = (other, *rest) if isinstance(cells[at], tuple) else other


def slip(cells, at, towards):
    """Moves a cell past its neighbours, as far as they are about other micro-batches."""
    step = 1 if towards > at else -1
    own = {action.microbatch for action in parts_of(cells[at])}
    while at != towards and own.isdisjoint(a.microbatch for a in parts_of(cells[at + step])):
        cells[at], cells[at + step] = cells[at + step], cells[at]
        at += step


def is_complete(plan):
    owner = plan.owners.tolist()
    for rank in range(plan.ranks):
        listed = [action for cell in plan.cells(rank) for action in parts_of(cell)]
        place_of, inputs = {action: at for at, action in enumerate(listed)}, {}
        for stage, j in product(range(plan.stages), range(plan.microbatches)):
            if owner[stage] == rank:
                inputs |= inputs_on_stage(plan, place_of, stage, j)
        if len(place_of) != len(listed) or place_of.keys() != inputs.keys():
            return False
        if any(place_of[need] > at for action, at in place_of.items() for need in inputs[action]):
            return False
    return True


def inputs_on_stage(plan, listed, stage, j):
    """The actions that one stage needs for one micro-batch, and what each needs on its rank."""

    def backward_of(s):
        return Action(Kind.I if Action(Kind.I, s, j) in listed else Kind.B, s, j)

    forward, backward = Action(Kind.F, stage, j), backward_of(stage)
    inputs = {forward: [], backward: [forward]}
    if backward.kind == Kind.I:
        inputs[Action(Kind.W, stage, j)] = [backward]
    for other, taker, local, receive, giver, send in (
        (stage - 1, forward, Action(Kind.F, stage - 1, j), Kind.RECV_F, backward, Kind.SEND_B),
        (stage + 1, backward, backward_of(stage + 1), Kind.RECV_B, forward, Kind.SEND_F),
    ):
        if other not in range(plan.stages):
            continue
        if plan.owners[other] == plan.owners[stage]:
            inputs[taker].append(local)
        elif plan.has_transfers:
            inputs[taker].append(Action(receive, stage, j))
            inputs |= {Action(receive, stage, j): [], Action(send, stage, j): [giver]}
    return inputs


def stream_and_comm(machine, part, rank, batched):
    direction = f"{rank} to {part.peer}" if part.op == "send" else f"{part.peer} to {rank}"
    pair = "batches" if batched else str(sorted((rank, part.peer)))
    return {
        "gloo": (direction, direction),
        "nccl": (pair, pair),
        "nccl-eager": ("one", "one"),
        "blocking": ("main", "one"),
        "paddle": (direction if part.op == "send" else "main", direction),
        "paddle-overlap": (direction if part.op == "send" else "receiving", direction),
    }[machine]


def plainly_lowered(plan, machine, buffer):
    ranks = []
    for rank in range(plan.ranks):
        ops, last_compute, received = [], (), {}
        for cell in plan.cells(rank):
            batched = isinstance(cell, tuple) and cell[0].kind in TRANSFERS
            batched &= machine in ("nccl", "nccl-eager", "blocking")
            for group in [cell] if batched else [(action,) for action in parts_of(cell)]:
                kind, stage, j = group[0].kind, group[0].stage, group[0].microbatch
                if kind in COMPUTE:
                    feed = Action(Kind.RECV_F if kind == Kind.F else Kind.RECV_B, stage, j)
                    last_compute = (len(ops),)
                    ops.append(Op("compute", after=received.get(feed, ())))
                elif kind in TRANSFERS:
                    received |= dict.fromkeys(group, (len(ops),))
                    parts = tuple(transfer(plan, action) for action in group)
                    stream, comm = stream_and_comm(machine, parts[0], rank, batched)
                    op = Op("batch", parts=parts) if batched else parts[0]
                    after = () if stream == "receiving" else last_compute
                    ops.append(replace(op, stream=stream, comm=comm, after=after))
        ranks.append(ops)
    return Program.from_ops(ranks, buffer=buffer)


def transfer(plan, action):
    other = action.stage + PEER_OFFSET[action.kind]
    data = f"{action.kind.name[-1]} {min(action.stage, other)} {action.microbatch}"
    return Op("send" if action.kind in SENDS else "recv", peer=int(plan.owners[other]), data=data)


def judged(mutant):
    """The kinds of fault that a mutant has."""
    if not mutant.is_complete:
        return {"incomplete"}
    lowered = mutant.lowered
    if lowered.stalled_at:  # a stall must mean that compute alone has a cycle
        return {"deadlock"} if has_compute_cycle(mutant.plan) else set()
    return outcomes(plainly_lowered(lowered.placed, mutant.machine, mutant.buffer))


def has_compute_cycle(plan):
    queues, done = [plan.cells(rank) for rank in range(plan.ranks)], set()

    def is_ready(action):
        forward = action.kind == Kind.F
        source = action.stage + (-1 if forward else 1)
        needs = action.kind != Kind.W and source in range(plan.stages)
        return not needs or (forward, source, action.microbatch) in done

    while ready := [queue for queue in queues if queue and all(map(is_ready, parts_of(queue[0])))]:
        for action in parts_of(ready[0].pop(0)):
            if action.kind != Kind.W:
                done.add((action.kind == Kind.F, action.stage, action.microbatch))
    return any(queues)
