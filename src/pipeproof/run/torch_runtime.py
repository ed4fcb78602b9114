"""A training run on PyTorch's own runtime, as every worker executes it."""

from dataclasses import replace
from functools import partial

from pipeproof.run.engine.rank import Rank
from pipeproof.run.job import Job, Outcome, train
from pipeproof.run.runtime.gpt import GptOnRuntime
from pipeproof.run.runtime.trainer import Runtime as Runtime
from pipeproof.run.runtime.trainer import RuntimeTrainer


def train_on_runtime(
    rank: Rank, job: Job, runtime: Runtime, kind: type[RuntimeTrainer] = GptOnRuntime
) -> Outcome | None:
    mesh = job.setup.mesh
    axes = rank.mesh((mesh.dp, mesh.pp, mesh.tp), ("dp", "pp", "tp"))
    trainer = partial(kind, runtime, axes.get_group("pp") if rank.index < mesh.size else None)
    cause = "PyTorch's runtime adds the micro-batches up, and then scales the sum"
    return train(rank, replace(job, trainer=trainer, other_sums=(cause,)))
