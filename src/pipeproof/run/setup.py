"""Everything that decides one training run. It is sent to every worker, and needs no torch."""

from dataclasses import dataclass
from pathlib import Path

from pipeproof.core.modes import Modes
from pipeproof.lower.parallel.mesh import Mesh
from pipeproof.run.training import Training

FP16_LOSS_SCALE = 1024.0


@dataclass(frozen=True)
class Setup:
    training: Training
    modes: Modes
    pp: int
    owners: tuple[int, ...]  # the pipeline rank of each stage
    microbatches: int  # of one replica
    folder: Path  # where the user's module is looked for
    identical_samples: bool = False  # what a weaker test would feed; see run.injection

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.modes.dp, self.pp, self.modes.tp)

    @property
    def stages(self) -> int:
        return len(self.owners)

    @property
    def samples(self) -> int:
        """The micro-batches of one step, over all replicas."""
        return self.microbatches * self.modes.dp

    @property
    def loss_scale(self) -> float | None:
        return self.training.loss_scale or (FP16_LOSS_SCALE if self.modes.amp == "fp16" else None)

    @property
    def overflow_step(self) -> int | None:
        """When one rank's gradient is made infinite, to see that every rank skips the step."""
        return 1 if self.loss_scale and self.training.steps >= 3 else None
