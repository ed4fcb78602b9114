"""The plain process, trained in step with the reference executor.

After each step's gradients have been compared, the reference takes them over. Both then start every
step from the same weights, so a tolerance has to cover one step's rounding and never its growth.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite

import torch

from pipeproof.core.errors import InputError
from pipeproof.run.compare import tolerance
from pipeproof.run.compare.arithmetic import (
    Arithmetic,
    gradient_tolerances,
    loss_tolerance,
    twin_dtype,
)
from pipeproof.run.compare.assembly import Content, copies_of, with_picks
from pipeproof.run.compare.diagnosis import diagnose
from pipeproof.run.compare.evidence import Measurement, comparisons_of
from pipeproof.run.compare.judge import Judge
from pipeproof.run.compare.observed import Allowed, Copies, Observed, Reading, Scaling, sole
from pipeproof.run.compare.reference import Pass, PlainModel, Reference
from pipeproof.run.model.building import Sample
from pipeproof.run.model.optimizer import is_finite
from pipeproof.run.model.pipeline import Pipeline
from pipeproof.run.model.task import Task
from pipeproof.run.result import SAME_ARITHMETIC, Comparison, Diagnosis, Quantity
from pipeproof.run.setup import Setup
from pipeproof.run.trainer.report import StepReport


class Lockstep:
    def __init__(
        self,
        task: Task,
        setup: Setup,
        pipeline: Pipeline,
        arithmetic: Arithmetic,
        device: torch.device,
    ) -> None:
        self._task, self._setup, self._arithmetic = task, setup, arithmetic
        self._plan, self._coarsest = pipeline.tensor_plan, pipeline.coarsest
        # Last stage first: a wrong gradient spoils all that the backward computes after it.
        self._stages = {
            name: bucket.stages
            for bucket, names in reversed(list(pipeline.buckets.items()))
            for name in reversed(names)
        }
        self.names = list(self._stages)
        self._judge = Judge(self._stages)
        self.reference = Reference(task, setup, self.names, device)
        self._twin: PlainModel | None = None
        self._measured: list[Measurement] = []
        self._twin_losses: list[float] = []
        self.losses: list[Sequence[float]] = []
        self.skipped: list[int] = []
        self.undecided: str | None = None  # why the steps from here on say nothing

    def step(self, step: int, samples: Sequence[Sample], reports: Sequence[StepReport]) -> None:
        if self.undecided:
            return
        reference, scale = self.reference, self.reference.scale
        if self._arithmetic.forward:
            samples = with_picks(samples, reports, self._coarsest)
        own = reference.backward(step, samples)
        overflow = not all(map(is_finite, reference.gradients.values()))
        if not all(map(isfinite, own.losses)) or (overflow and not self._setup.loss_scale):
            self.undecided = (
                f"in step {step}, one plain process itself gets numbers that are not finite"
            )
            return
        twin = self._twin_pass(step, samples) if self._arithmetic.needs_twin else None
        if self.undecided:
            return
        self.losses.append(own.losses)
        self._twin_losses += twin.losses if twin else ()
        self._compare_losses(step, own.losses, reports)
        if overflow:
            self.skipped.append(step)
        else:
            self._compare_gradients(step, own, twin, scale, reports)
        del own, twin
        self._compare_update(step, overflow, reference.update(), reports)

    def measurements(self) -> list[Measurement]:
        if not (self._arithmetic.forward and self.losses):
            return self._measured
        losses = [loss for step in self.losses for loss in step]
        allowed = loss_tolerance(losses, self._twin_losses, self._coarsest)
        return [
            replace(m, tolerance=allowed) if m.quantity == "losses" else m for m in self._measured
        ]

    def comparisons(self) -> tuple[Comparison, ...]:
        return comparisons_of(self.measurements(), self._reasons())

    def diagnosis(self) -> Diagnosis | None:
        setup = self._setup
        counts = {
            "micro-batches": setup.microbatches,
            "replicas": setup.modes.dp,
            "tensor-parallel ranks": setup.modes.tp,
            "stages": setup.stages,
        }
        return diagnose(self.measurements(), counts)

    def _reasons(self) -> dict[Quantity, str]:
        arithmetic = self._arithmetic
        dtype = self.reference.model.precision.dtype
        finer = twin_dtype(dtype) if arithmetic.needs_twin else torch.float64

        def reason(causes: Sequence[str], margin: int) -> str:
            if not causes:
                return SAME_ARITHMETIC
            return (
                f"{'; '.join(causes)}; the tolerance is {margin} times the reference's rounding "
                f"noise, measured against fp{finer.itemsize * 8}"
            )

        follows = (
            SAME_ARITHMETIC
            if arithmetic.bitwise
            else "the reference goes on from the run's gradients"
        )
        return {
            "losses": reason(arithmetic.forward, tolerance.NUMBER_MARGIN),
            "loss scale": "every rank must skip steps, and scale, as GradScaler does",
            "gradients": reason(arithmetic.gradient_causes(), tolerance.TENSOR_MARGIN),
            "gradient norm": follows,
            "weights": follows,
        }

    def _twin_pass(self, step: int, samples: Sequence[Sample]) -> Pass | None:
        model = self.reference.model
        finer = replace(model.precision, dtype=twin_dtype(model.precision.dtype))
        self._twin = self._twin or PlainModel(self._task, self._setup, finer)
        self._twin.load(model.parameters)
        rounded = [replace(sample, batch=sample.on(model.precision)) for sample in samples]
        try:
            return self._twin.run(step, rounded, self._arithmetic.measured_by_twin(self.names))
        except InputError as error:
            self.undecided = f"the rounding noise cannot be measured in {finer.dtype}: {error}"
            return None

    def _copies(self, reports: Sequence[StepReport], content: Content) -> Copies:
        return copies_of(reports, content, self._plan, bool(self._setup.modes.sharding))

    def _compare_losses(
        self, step: int, losses: Sequence[float], reports: Sequence[StepReport]
    ) -> None:
        def key(index: int) -> tuple[int | None, int]:
            replica, microbatch = divmod(index, self._setup.microbatches)
            return replica if self._setup.modes.dp > 1 else None, microbatch

        own = {
            key(index): [Reading(r.rank, r.losses[index]) for r in reports if index in r.losses]
            for index in range(len(losses))
        }
        right = {key(index): [Reading(0, loss)] for index, loss in enumerate(losses)}
        self._measured += self._judge.measure(
            Observed(step, losses=own), Observed(step, losses=right), Allowed()
        )

    def _compare_gradients(
        self, step: int, own: Pass, twin: Pass | None, scale: float, reports: Sequence[StepReport]
    ) -> None:
        gradients = self.reference.gradients
        allowed = gradient_tolerances(self._arithmetic, gradients, own, scale, twin)
        reached = twin.by_replica[0] if twin else {}
        noises = {n: tolerance.Noise.between(twin.mean(n), gradients[n]) for n in reached if twin}
        if (noise := tolerance.excess_noise(noises, torch.finfo(self._coarsest).eps)) is not None:
            self.undecided = (
                f"in step {step}, the plain network's own gradients move by {noise:.2g} of their "
                "size in a finer type, which is too much to be rounding; it may draw random "
                "numbers that depend on the type, or branch on a rounded value"
            )
        copies = self._copies(reports, "gradients")
        self._measured += self._judge.measure(
            Observed(step, gradients=copies),
            Observed(step, gradients=sole(gradients)),
            Allowed(gradients=allowed),
        )
        for name, (first, *_) in copies.items():
            if is_finite(first.tensor):
                gradients[name].copy_(first.tensor)

    def _compare_update(
        self, step: int, overflow: bool, global_norm: float, reports: Sequence[StepReport]
    ) -> None:
        reference = self.reference
        own = Observed(
            step,
            scalings=[Reading(r.rank, Scaling(r.skipped, r.next_scale)) for r in reports],
            norms=[Reading(report.rank, report.norm) for report in reports],
            weights=self._copies(reports, "weights"),
            working=self._copies(reports, "working"),
        )
        rounded = {name: reference.model.parameters[name].detach().float() for name in own.working}
        scaling = Scaling(overflow, reference.scale)
        right = Observed(
            step,
            scalings=[Reading(0, scaling)] if self._setup.loss_scale else (),
            norms=() if overflow else [Reading(0, global_norm)],
            weights=sole(reference.weights),
            working=sole(rounded),
        )
        self._measured += self._judge.measure(own, right, Allowed())
