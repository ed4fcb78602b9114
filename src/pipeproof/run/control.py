"""Whether numbers depart because of the schedule, or because of how the model was split.

A replay cannot do all that a model's Python may do. So before a user's model is called faulty, its
stages are trained once more, in an order that cannot be wrong and without tensor parallelism.
"""

from dataclasses import replace

import torch

from pipeproof.core.actions import Action, Kind
from pipeproof.core.plan import Cell, Plan
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.lower.parallel.expand import expand
from pipeproof.run.engine.rank import Rank
from pipeproof.run.job import Job, Outcome, train
from pipeproof.run.model.building import DTYPES, Precision, build
from pipeproof.run.model.loading import load_task
from pipeproof.run.model.pipeline import cut_into_stages
from pipeproof.run.setup import Setup


def train_in_turn(rank: Rank, job: Job, steps: int) -> Outcome | None:
    """As `train`, but each micro-batch goes forward and back before the next one starts."""
    modes = replace(job.setup.modes, tp=1, sequence_parallel=False)
    setup = replace(job.setup, modes=modes, training=replace(job.setup.training, steps=steps))
    task = load_task(setup.training, setup.stages, setup.folder)
    precision = Precision(torch.device("cpu"), DTYPES[modes.amp])
    model = build(task, setup.training.seed, precision, hollow=modes.lazy_init).model
    layout = cut_into_stages(task, model, setup, precision, rank.progress).layout
    del model
    actions = (op.action for ops in job.program.ops() for op in ops)
    in_halves = any(action and action.kind == Kind.W for action in actions)
    lowered = lower(_in_turn(setup, in_halves), "control", Settings(machine="gloo"))
    return train(rank, Job(setup, expand(lowered, modes, layout), layout, train_alone=False))


def excused(outcome: Outcome, control: Outcome) -> Outcome:
    """`outcome` has departures. They stand only if pipeproof's splitting is not to blame."""
    if control.departures:
        suspects = "; ".join(list(dict.fromkeys(outcome.unfollowed))[:3]) or (
            "its layers may share state that they do not pass to each other, or keep some from "
            "one forward pass to the next"
        )
        reason = (
            "pipeproof cannot split this network rightly, so the numbers say nothing about the "
            f"schedule. Even with one micro-batch at a time, {control.departures[0]}. "
            f"A likely cause: {suspects}"
        )
    elif control.undecided:
        reason = f"the numbers depart, but the split itself cannot be tested: {control.undecided}"
    elif outcome.doubts:
        reason = f"{outcome.departures[0]}, but that may be pipeproof's doing: {outcome.doubts[0]}"
    else:
        return outcome
    return replace(outcome, departures=(), comparisons=(), drift=None, undecided=reason)


def _in_turn(setup: Setup, in_halves: bool) -> Plan:
    backward = (Kind.I, Kind.W) if in_halves else (Kind.B,)
    stages = range(setup.stages)
    turn = [(Kind.F, stage) for stage in stages]
    turn += [(kind, stage) for stage in reversed(stages) for kind in backward]
    ranks: list[list[Cell]] = [[] for _ in range(setup.pp)]
    for microbatch in range(setup.microbatches):
        for kind, stage in turn:
            ranks[setup.owners[stage]].append(Action(kind, stage, microbatch))
    return Plan.from_cells(ranks)
