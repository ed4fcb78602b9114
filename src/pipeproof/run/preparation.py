"""Everything that can be settled, or refused, before any worker starts."""

from collections import Counter
from pathlib import Path

import torch

from pipeproof.core.actions import Kind
from pipeproof.core.errors import InputError
from pipeproof.core.limits import require_at_most
from pipeproof.core.modes import Modes
from pipeproof.core.plan import Plan
from pipeproof.core.seeds import require_distinct_keys
from pipeproof.lower.lowered import Lowered
from pipeproof.lower.parallel.expand import expand
from pipeproof.run.job import Job
from pipeproof.run.model.building import DTYPES, Precision, build
from pipeproof.run.model.loading import load_task
from pipeproof.run.model.pipeline import cut_into_stages
from pipeproof.run.model.samples import require_repeatable
from pipeproof.run.runtime.obstacles import obstacle_to
from pipeproof.run.setup import Setup
from pipeproof.run.training import Training

MAX_STAGES = 256


def prepare(lowered: Lowered, schedule: Plan, modes: Modes, training: Training) -> Job:
    require_at_most(schedule.stages, MAX_STAGES, "the number of stages to run")
    owners = tuple(schedule.owners.tolist())
    setup = Setup(training, modes, schedule.ranks, owners, schedule.microbatches, Path.cwd())
    require_distinct_keys(training.steps, setup.samples)
    task = load_task(training, setup.stages, setup.folder)
    if modes.lazy_init and task.weights is None:
        raise InputError(
            "--lazy-init needs the task's `weights`, which gives one parameter's value by its name"
        )
    precision = Precision(torch.device("cpu"), DTYPES[modes.amp])
    model = build(task, training.seed, precision, hollow=modes.lazy_init).model
    require_repeatable(task, setup)
    pipeline = cut_into_stages(task, model, setup, precision)
    reduces = Counter(schedule.actions.stage[schedule.actions.are(Kind.REDUCE_GRAD)].tolist())
    in_parts = (modes.dp > 1 or modes.sequence_parallel) and any(
        count > 1 for count in reduces.values()
    )
    program, obstacle = expand(lowered, modes, pipeline.layout), obstacle_to(pipeline, setup)
    return Job(setup, program, pipeline.layout, in_parts, runtime_obstacle=obstacle)
