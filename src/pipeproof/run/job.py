"""A training run, as every worker executes it. Rank 0 also hosts the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from pipeproof.core.errors import InputError
from pipeproof.core.findings import Fault
from pipeproof.core.program import Program
from pipeproof.lower.parallel.layout import Layout
from pipeproof.run.compare.arithmetic import Arithmetic
from pipeproof.run.compare.evidence import Measurement, finite, first_departures
from pipeproof.run.compare.lockstep import Lockstep
from pipeproof.run.compare.reference import Reference
from pipeproof.run.compare.tolerance import norm
from pipeproof.run.engine.execution import Platform
from pipeproof.run.engine.rank import Rank
from pipeproof.run.model.building import DTYPES, Precision
from pipeproof.run.model.loading import load_task
from pipeproof.run.model.pipeline import Pipeline
from pipeproof.run.model.samples import samples_of
from pipeproof.run.model.task import Task
from pipeproof.run.result import Comparison, Diagnosis, Losses
from pipeproof.run.setup import Setup
from pipeproof.run.trainer.part import Part, build_part
from pipeproof.run.trainer.report import StepReport
from pipeproof.run.trainer.trainer import Trainer

FIRST_NCCL_THAT_AVERAGES = (2, 10)


@dataclass(frozen=True)
class Job:
    setup: Setup
    program: Program
    layout: Layout  # from which the program was made
    reduces_in_parts: bool = False  # a stage has several REDUCE_GRADs
    trainer: Callable[[Part, Setup, bool], Trainer] = Trainer
    compare: bool = True
    train_alone: bool = True  # also train the reference by itself, where it would not be bitwise
    other_sums: tuple[str, ...] = ()  # why `trainer` adds its gradients up in another way
    runtime_obstacle: str | None = None  # why PyTorch's runtime could not train it


@dataclass(frozen=True)
class Outcome:
    faults: tuple[Fault, ...]  # those that the executor met
    losses: Losses
    peaks: tuple[tuple[int, int], ...]  # activations and their bytes, by rank
    comparisons: tuple[Comparison, ...] = ()
    departures: Sequence[Measurement] = ()
    reference_losses: Losses = ()
    skipped: tuple[int, ...] = ()
    drift: float | None = None  # of the final weights from the lone reference's, by its whole move
    undecided: str | None = None
    diagnosis: Diagnosis | None = None
    unfollowed: Sequence[str] = ()  # these three are the Pipeline's and its plan's
    doubts: Sequence[str] = ()
    unmatched: Sequence[str] = ()


def can_average(platform: Platform) -> bool:
    return platform.nccl_version is None or platform.nccl_version >= FIRST_NCCL_THAT_AVERAGES


def trainer_for(rank: Rank, job: Job, task: Task) -> Trainer | None:
    """None on a rank that the run has no use for."""
    setup, mesh = job.setup, job.setup.mesh
    axes = rank.mesh((mesh.dp, mesh.pp, mesh.tp), ("dp", "pp", "tp")) if mesh.tp > 1 else None
    if rank.index >= mesh.size:
        return None
    if rank.device.type == "cuda":
        # Replicated weights stay equal only if their ranks round alike.
        torch.use_deterministic_algorithms(True, warn_only=True)
    precision = Precision(rank.device, DTYPES[setup.modes.amp])
    tp_mesh = None if axes is None else axes["tp"]
    part = build_part(task, setup, mesh.position(rank.index), precision, tp_mesh, rank.progress)
    if part.pipeline.layout != job.layout:
        raise InputError(
            f"rank {rank.index} built another network than the one that was checked; "
            "the factory must give the same task every time"
        )
    return job.trainer(part, setup, can_average(rank.platform))


def train(rank: Rank, job: Job) -> Outcome | None:
    """Only rank 0 answers."""
    setup = job.setup
    task = load_task(setup.training, setup.stages, setup.folder)
    trainer = trainer_for(rank, job, task)
    judge = None
    if rank.index == 0 and trainer and job.compare:
        pipeline = trainer.part.pipeline
        judge = Lockstep(task, setup, pipeline, _arithmetic(job, pipeline, rank), rank.device)
    faults: tuple[Fault, ...] = ()
    losses = []
    for step in range(setup.training.steps):
        samples = samples_of(task, setup, step) if trainer else []
        if trainer:
            trainer.begin_step(step, samples)
        execution = rank.execute(job.program, trainer)
        faults = faults or execution.faults
        if execution.deadlocked:
            break
        report = trainer.report(rank.index) if trainer else None
        reports = _on_first_rank(rank, report if job.compare else _losses_only(report))
        found = {index: loss for report in reports for index, loss in report.losses.items()}
        losses.append(tuple(finite(found.get(index)) for index in range(setup.samples)))
        if judge:
            judge.step(step, samples, reports)
        del report, reports
        rank.progress(f"step {step}" if rank.index == 0 else "")
    peaks = _on_first_rank(rank, trainer and (trainer.meter.peak, trainer.meter.peak_bytes))
    outcome = Outcome(faults, tuple(losses), tuple(peaks))
    if trainer:
        pipeline = trainer.part.pipeline
        outcome = replace(
            outcome,
            unfollowed=pipeline.unfollowed,
            doubts=pipeline.doubts,
            unmatched=pipeline.tensor_plan.unmatched,
        )
    del trainer
    if judge:
        outcome = _judged(outcome, judge, job, task, rank)
    return outcome if rank.index == 0 else None


def _arithmetic(job: Job, pipeline: Pipeline, rank: Rank) -> Arithmetic:
    modes = job.setup.modes
    forward = {
        "tensor parallelism sums each product in parts": modes.tp > 1,
        "GPU kernels need not round alike in two processes": rank.device.type != "cpu",
    }
    backward = ["a stage's gradients are reduced in several parts"] * job.reduces_in_parts
    backward += job.other_sums
    summation = [f"the sum over {modes.dp} replicas has no fixed order"] * (modes.dp > 2)
    tied = [name for bucket, names in pipeline.buckets.items() if bucket.tied for name in names]
    causes = [cause for cause, applies in forward.items() if applies]
    return Arithmetic(causes, backward, summation, tied)


def _judged(outcome: Outcome, judge: Lockstep, job: Job, task: Task, rank: Rank) -> Outcome:
    measurements = judge.measurements()
    outcome = replace(
        outcome,
        comparisons=judge.comparisons(),
        departures=first_departures(measurements),
        reference_losses=tuple(map(tuple, judge.losses)),
        skipped=tuple(judge.skipped),
        undecided=judge.undecided,
        diagnosis=judge.diagnosis(),
    )
    if judge.undecided or not job.train_alone or all(m.error == 0 for m in measurements):
        return outcome
    alone = Reference(task, job.setup, judge.names, rank.device)
    losses = []
    for step in range(len(judge.losses)):
        found = alone.backward(step, samples_of(task, job.setup, step))
        losses.append(tuple(map(finite, found.losses)))
        alone.update()
        rank.progress()
    apart = moved = 0.0
    for name, weight in alone.weights.items():
        apart += norm(judge.reference.weights[name] - weight) ** 2
        moved += norm(alone.model.initial(name).to(weight) - weight) ** 2
    drift = finite((apart / moved) ** 0.5) if moved else None
    return replace(outcome, reference_losses=tuple(losses), drift=drift)


def _losses_only(report: StepReport | None) -> StepReport | None:
    return replace(report, buckets=()) if report else None


def _on_first_rank(rank: Rank, item: Any) -> list[Any]:
    """Every rank's item that is not None; on the other ranks, nothing."""
    return [each for each in rank.gather_on_first(item) if each is not None]
