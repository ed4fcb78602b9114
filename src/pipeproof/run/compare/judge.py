"""Holding a run against one process, step by step.

After each step's gradients have been compared, the reference takes them over. Both then start every
step from the same weights, so a tolerance has to cover one step's rounding and never its growth.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite, nan

import torch

from pipeproof.core.errors import InputError
from pipeproof.run.compare import tolerance
from pipeproof.run.compare.assembly import Content, Copy, copies_of
from pipeproof.run.compare.evidence import Measurement, comparison_of
from pipeproof.run.compare.reference import Pass, PlainModel, Reference, Tensors
from pipeproof.run.compare.tolerance import Arithmetic, norm
from pipeproof.run.model.building import Sample
from pipeproof.run.model.optimizer import is_finite
from pipeproof.run.model.pipeline import Pipeline
from pipeproof.run.model.task import Task
from pipeproof.run.result import SAME_ARITHMETIC, Comparison, Quantity
from pipeproof.run.setup import Setup
from pipeproof.run.trainer.report import StepReport


class Judge:
    def __init__(
        self,
        task: Task,
        setup: Setup,
        pipeline: Pipeline,
        arithmetic: Arithmetic,
        device: torch.device,
    ) -> None:
        self._task, self._setup, self._arithmetic = task, setup, arithmetic
        self._plan = pipeline.tensor_plan
        # Last stage first: a wrong gradient spoils all that the backward computes after it.
        self._stages = {
            name: bucket.stages
            for bucket, names in reversed(list(pipeline.buckets.items()))
            for name in reversed(names)
        }
        self.names = list(self._stages)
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
        self._measured += self._losses(step, own.losses, reports)
        if overflow:
            self.skipped.append(step)
        else:
            gradients = reference.gradients
            allowed = tolerance.gradient_tolerances(self._arithmetic, gradients, own, scale, twin)
            dtype = reference.model.precision.dtype
            if twin and (noise := tolerance.excess_noise(gradients, twin, dtype)) is not None:
                self.undecided = (
                    f"in step {step}, the plain model's own gradients move by {noise:.2g} of their "
                    "size in a finer type, which is too much to be rounding; it may draw random "
                    "numbers that depend on the type, or branch on a rounded value"
                )
            copies = self._copies(reports, "gradients")
            self._measured += self._tensors("gradients", step, gradients, copies, allowed)
            for name, (first, *_) in copies.items():
                if is_finite(first.tensor):
                    gradients[name].copy_(first.tensor)
        del own, twin
        global_norm = reference.update()
        if self._setup.loss_scale:
            self._measured += (self._scaling(step, overflow, report) for report in reports)
        if not overflow:
            self._measured += (_norm(step, global_norm, report) for report in reports)
        masters = self._copies(reports, "weights")
        self._measured += self._tensors("weights", step, reference.weights, masters, {})
        if working := self._copies(reports, "working"):
            rounded = {name: reference.model.parameters[name].detach().float() for name in working}
            self._measured += self._tensors("weights", step, rounded, working, {}, "working copy")

    def measurements(self) -> list[Measurement]:
        if not (self._arithmetic.forward and self.losses):
            return self._measured
        losses = [loss for step in self.losses for loss in step]
        dtype = self.reference.model.precision.dtype
        allowed = tolerance.loss_tolerance(losses, self._twin_losses, dtype)
        return [
            replace(m, tolerance=allowed) if m.quantity == "losses" else m for m in self._measured
        ]

    def comparisons(self) -> tuple[Comparison, ...]:
        measured = self.measurements()
        found = tuple(
            comparison_of(own, reason)
            for quantity, reason in self._reasons().items()
            if (own := [m for m in measured if m.quantity == quantity])
        )
        if all(c.holds for c in found if c.quantity == "gradients"):
            return found
        # That both sides make the same of wrong gradients is no credit to the run.
        return tuple(c for c in found if not c.holds or c.quantity in ("losses", "loss scale"))

    def _reasons(self) -> dict[Quantity, str]:
        arithmetic = self._arithmetic
        dtype = self.reference.model.precision.dtype
        finer = tolerance.twin_dtype(dtype) if arithmetic.needs_twin else torch.float64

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
        finer = replace(model.precision, dtype=tolerance.twin_dtype(model.precision.dtype))
        self._twin = self._twin or PlainModel(self._task, self._setup, finer)
        self._twin.load(model.parameters)
        rounded = [replace(sample, batch=sample.on(model.precision)) for sample in samples]
        try:
            return self._twin.run(step, rounded, self._arithmetic.measured_by_twin(self.names))
        except InputError as error:
            self.undecided = f"the rounding noise cannot be measured in {finer.dtype}: {error}"
            return None

    def _copies(self, reports: Sequence[StepReport], content: Content) -> dict[str, list[Copy]]:
        return copies_of(reports, content, self._plan, bool(self._setup.modes.sharding))

    def _losses(
        self, step: int, expected: Sequence[float], reports: Sequence[StepReport]
    ) -> Iterator[Measurement]:
        for index, right in enumerate(expected):
            replica, microbatch = divmod(index, self._setup.microbatches)
            of_replica = f" of replica {replica}" if self._setup.modes.dp > 1 else ""
            what = f"the loss of micro-batch {microbatch}{of_replica}"
            base = Measurement("losses", step, what, inf, 0, abs(right), microbatch=microbatch)
            found = [(r.rank, r.losses[index]) for r in reports if index in r.losses]
            if not found:
                yield replace(base, detail="was never computed")
            for rank, loss in found:
                detail = f"is {loss:.9g}, where one process gets {right:.9g}"
                yield replace(base, error=abs(loss - right), ranks=(rank,), detail=detail)

    def _tensors(
        self,
        quantity: Quantity,
        step: int,
        expected: Tensors,
        copies: Mapping[str, Sequence[Copy]],
        allowed: Mapping[str, float],
        noun: str = "",
    ) -> Iterator[Measurement]:
        noun = noun or ("gradient" if quantity == "gradients" else "new value")
        for name, right in expected.items():
            limit, stages = allowed.get(name, 0), self._stages[name]
            base = Measurement(quantity, step, f"the {noun} of {name}", 0, limit, 1, stages=stages)
            if name not in copies:
                yield replace(base, error=inf, detail="is on no rank")
            for copy in copies.get(name, ()):
                theirs = copy.tensor.to(right.device)
                if not limit and theirs.equal(right):
                    yield base
                    continue
                error = norm(theirs - right)
                detail = "" if isfinite(error) else "is not finite"
                yield replace(base, error=error, size=norm(right), ranks=copy.ranks, detail=detail)

    def _scaling(self, step: int, overflow: bool, report: StepReport) -> Measurement:
        def words(skipped: bool, scale: float) -> str:
            return f"{'skips' if skipped else 'takes'} the step and goes on with scale {scale:g}"

        theirs, right = (
            words(report.skipped, report.next_scale),
            words(overflow, self.reference.scale),
        )
        error = 0 if theirs == right else nan
        detail = f"{theirs}, where one process {right}"
        what, ranks = f"rank {report.rank}", (report.rank,)
        return Measurement("loss scale", step, what, error, 0, 1, ranks, detail=detail)


def _norm(step: int, right: float, report: StepReport) -> Measurement:
    what = f"the norm that rank {report.rank} clips by"
    detail = f"is {report.norm:.9g}, where the norm of all gradients is {right:.9g}"
    error = abs(report.norm - right)
    return Measurement("gradient norm", step, what, error, 0, right, (report.rank,), detail=detail)
