"""The end of a step on one rank: the overflow flag, the global norm, and the optimizer."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp

from pipeproof.run.model.optimizer import MasterAdamW, is_finite, norm_from, sum_of_squares
from pipeproof.run.setup import Setup
from pipeproof.run.trainer import collectives
from pipeproof.run.trainer.part import Part


class Update:
    """GradScaler keeps its flag to itself, so the ranks scale by hand; the reference uses it."""

    def __init__(self, part: Part, setup: Setup) -> None:
        self.part, self._setup = part, setup
        self.scale = setup.loss_scale or 1.0
        self.skipped = False
        self.norm = 0.0
        masters = [flat.master for flat in part.buckets.values()]
        self._optimizer = MasterAdamW(
            masters, setup.training.learning_rate, setup.training.clip_norm
        )

    def unscale(self) -> bool:
        """Whether this rank has seen an overflow."""
        gradients = [flat.gradient().mul_(1 / self.scale) for flat in self.part.buckets.values()]
        return not all(map(is_finite, gradients))

    def sync_flag(self, group: ProcessGroup) -> None:
        flag = torch.tensor([float(self.unscale())], device=self.part.precision.device)
        self.skipped = bool(collectives.all_reduce(flag, group, ReduceOp.MAX))

    def sync_norm(self, group: ProcessGroup) -> None:
        own = sum_of_squares(self.counted())
        squares = torch.tensor([own], dtype=torch.float64, device=self.part.precision.device)
        self.norm = norm_from(float(collectives.all_reduce(squares, group)))

    def counted(self) -> Iterator[Tensor]:
        """This rank's share of the gradients: of several copies, only the first counts."""
        at, owners = self.part.position, self._setup.owners
        if at.dp and not self._setup.modes.sharding:
            return
        for bucket, flat in self.part.buckets.items():
            if owners[bucket.stages[0]] != at.pp:
                continue
            for slot in flat.slots:
                if at.tp == 0 or slot.name in self.part.pipeline.tensor_plan.slicings:
                    start, end = (max(0, n - flat.start) for n in (slot.start, slot.end))
                    yield flat.gradient()[start:end]

    def step(self) -> None:
        for flat in self.part.buckets.values():
            flat.gradient()
        if self.skipped:
            self.scale /= 2
        else:
            self._optimizer.step(self.norm)
        for flat in self.part.buckets.values():
            flat.publish()
