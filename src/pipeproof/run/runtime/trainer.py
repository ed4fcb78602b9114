"""A schedule's class drives real PipelineStages, and its losses and gradients are judged."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import PipelineScheduleSingle

from pipeproof.core.actions import Action
from pipeproof.run.model.building import Sample
from pipeproof.run.setup import Setup
from pipeproof.run.trainer.part import Part
from pipeproof.run.trainer.report import StepReport
from pipeproof.run.trainer.tensor_parallel import local_part
from pipeproof.run.trainer.trainer import Trainer
from pipeproof.sources.frameworks.pytorch import configured


@dataclass(frozen=True)
class Runtime:
    schedule: str  # as it follows `torch:`
    options: Mapping[str, str]


class RuntimeTrainer(Trainer, ABC):
    """The runtime does a step's forwards and backwards first. The executor then reduces the
    gradients that it left, and updates the weights.
    """

    def __init__(
        self,
        runtime: Runtime,
        group: ProcessGroup | None,
        part: Part,
        setup: Setup,
        can_average: bool,
    ) -> None:
        super().__init__(part, setup, can_average)
        cls, switches, defaults = configured(runtime.schedule, runtime.options)
        divisor = setup.microbatches if {**defaults, **switches}.get("scale_grads", True) else 1
        # Making up for it in the loss would overflow at a loss scale at which one process does not.
        self._before, self._after = (1, divisor) if setup.loss_scale else (divisor, 1)
        for parameter in part.model.parameters():
            parameter.grad_dtype = torch.float32  # as --amp promises
        self.found: dict[str, Tensor] = {}
        self._computed: list[Tensor] = []
        self._returned: list[Tensor] = []
        stages = [self.pipeline_stage(index, group) for index in sorted(part.stages)]
        given = stages[0] if issubclass(cls, PipelineScheduleSingle) else stages
        self._schedule: Any = cls(given, setup.microbatches, loss_fn=self._loss, **switches)

    @abstractmethod
    def pipeline_stage(self, index: int, group: ProcessGroup | None) -> PipelineStage:
        """Its module is also given the number of its micro-batch, as `microbatch`."""

    @abstractmethod
    def batch(self) -> tuple[Tensor, Tensor]:
        """The first stage's input and the targets, for the whole step."""

    @abstractmethod
    def loss(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor | float]:
        """The mean over a micro-batch, and the weight of its gradient in the step."""

    def begin_step(self, step: int, samples: Sequence[Sample]) -> None:
        super().begin_step(step, samples)
        self._computed, self._returned = [], []
        inputs, targets = self.batch()
        is_first, is_last = (index in self.stages for index in (0, self.setup.stages - 1))
        last = {"target": targets, "losses": self._returned} if is_last else {}
        microbatch = torch.arange(self.setup.microbatches)
        self._schedule.step(*[inputs] * is_first, microbatch=microbatch, **last)
        self.found = {
            name: local_part(parameter.grad) * self._after
            for name, parameter in self.part.model.named_parameters()
            if parameter.grad is not None
        }
        self.part.model.zero_grad()

    def accumulate(self, action: Action, gradients: Mapping[str, Tensor]) -> None:
        """The runtime's gradient stands in for the first micro-batch's, and none for the rest."""
        own = {name: self.found[name] for name in gradients if name in self.found}
        super().accumulate(action, {} if action.microbatch else own)

    def report(self, rank: int) -> StepReport:
        count = self.setup.microbatches
        returned, computed = (
            [float(loss.detach()) for loss in each]
            for each in (self._returned, self._computed[-count:])
        )
        # A schedule may average by scaling its losses, which is as good as scaling its gradients.
        is_scaled = len(returned) == len(computed) and all(
            isclose(own * count, loss, rel_tol=1e-6)
            for own, loss in zip(returned, computed, strict=True)
        )
        losses = enumerate(computed if is_scaled else returned, self.sample_index(0))
        return replace(super().report(rank), losses=dict(losses))

    def _loss(self, output: Tensor, target: Tensor) -> Tensor:
        loss, share = self.loss(output, target)
        self._computed.append(loss.detach())
        weight = share * self.update.scale * self._before
        return loss.detach() + weight * (loss - loss.detach())
