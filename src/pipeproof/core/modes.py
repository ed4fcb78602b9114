"""The other kinds of parallelism, and the precision, that a schedule is combined with."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Modes:
    dp: int = 1
    tp: int = 1
    sequence_parallel: bool = False
    sharding: int = 0  # stage 1, 2 or 3; 0 is off
    grad_reduce: Literal["sum", "avg"] = "sum"
    amp: Literal["bf16", "fp16"] | None = None
    recompute: bool = False
    lazy_init: bool = False
