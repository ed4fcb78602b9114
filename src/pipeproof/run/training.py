"""What `run` trains, and for how long. Importing this needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from math import frexp, isfinite

from pipeproof.core.errors import InputError
from pipeproof.core.limits import require_at_most

MAX_STEPS = 1_000
DEFAULT_DROPOUT = 0.1

Progress = Callable[[str, int, int], None]  # what is going on, how much is done, and of how much


@dataclass(frozen=True)
class Training:
    steps: int = 3
    seed: int = 0
    dropout: float | None = None  # None keeps the model's own
    model: str | None = None  # package.module:factory; None is the built-in GPT
    split: tuple[str, ...] = ()  # NAME:beginning, NAME:end, or one PREFIX:even
    learning_rate: float = 1e-3
    clip_norm: float = 0.25  # low enough that the built-in GPT's gradients are really clipped
    loss_scale: float | None = None  # the first one; None scales under fp16 only
    tie_embeddings: bool = False  # of the built-in GPT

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
