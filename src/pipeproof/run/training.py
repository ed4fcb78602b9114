"""What `run` trains, and for how long. Importing this needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from math import frexp, isfinite
from typing import Annotated

from pipeproof.core.errors import InputError
from pipeproof.core.limits import require_at_most
from pipeproof.core.options import Flag

MAX_STEPS = 1_000
DEFAULT_DROPOUT = 0.1

Progress = Callable[[str, int, int], None]  # what is going on, how much is done, and of how much


@dataclass(frozen=True)
class Training:
    steps: Annotated[int, Flag("Optimizer steps.")] = 3
    seed: Annotated[int, Flag("Of weights, samples, masks and launch orders.")] = 0
    dropout: Annotated[
        float | None, Flag("Replaces the network's own; the built-in GPT has 0.1.")
    ] = None
    model: Annotated[
        str | None, Flag("Your network and data: a task, as module:factory or file.py:factory.")
    ] = None
    split: Annotated[
        tuple[str, ...],
        Flag("LAYER:beginning or LAYER:end, once for each cut; or PREFIX:even.", repeated=True),
    ] = ()
    learning_rate: Annotated[float, Flag("Of AdamW.")] = 1e-3
    # Low enough that the built-in GPT's gradients are really clipped.
    clip_norm: Annotated[float, Flag("The largest global gradient norm.")] = 0.25
    loss_scale: Annotated[float | None, Flag("The first loss scale. Default: 1024 under fp16.")] = (
        None
    )
    tie_embeddings: Annotated[bool, Flag("Tie the built-in GPT's head to its input.")] = False

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise InputError(f"--steps must be at least 1, not {self.steps}")
        require_at_most(self.steps, MAX_STEPS, "--steps")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed must be from 0 to 2^32 - 1, not {self.seed}")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise InputError(f"--dropout must be at least 0 and below 1, not {self.dropout}")
        for flag, value in ("--learning-rate", self.learning_rate), ("--clip-norm", self.clip_norm):
            if not (isfinite(value) and value > 0):
                raise InputError(f"{flag} must be a number above 0, not {value}")
        scale = self.loss_scale
        if scale is not None and not (frexp(scale)[0] == 0.5 and 1 <= scale <= 2**64):
            raise InputError(f"--loss-scale must be a power of two from 1 to 2^64, not {scale:g}")
        if self.tie_embeddings and self.model:
            raise InputError("--tie-embeddings is for the built-in GPT; a --model ties its own")


@dataclass(frozen=True)
class Baseline:
    """What a script is held against, and where both run."""

    reference: Annotated[
        str | None, Flag("Hold a script against this 'script:...' on one rank, and not itself.")
    ] = None
    against: Annotated[
        str | None, Flag("Hold a script against this 'script:...' on the same ranks.")
    ] = None
    device: Annotated[
        str | None, Flag("Run a script for real, on cuda or cpu. By default CUDA is emulated.")
    ] = None

    def __post_init__(self) -> None:
        if self.reference is not None and self.against is not None:
            raise InputError("give either --reference or --against")
