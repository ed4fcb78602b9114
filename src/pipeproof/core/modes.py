"""The other kinds of parallelism, and the precision, that a schedule is combined with."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.limits import MAX_RANKS, require_at_most
from pipeproof.core.options import Flag

GradReduce = Literal["sum", "avg"]
Amp = Literal["bf16", "fp16"]


def _mode(text: str) -> Flag:
    return Flag(text, on="check run")


def _counted(text: str) -> Flag:
    """A mode whose bytes `compare` counts."""
    return Flag(text, on="check run compare")


@dataclass(frozen=True)
class Modes:
    dp: Annotated[int, _counted("Data-parallel replicas.")] = 1
    tp: Annotated[int, _counted("Tensor-parallel ranks in each stage.")] = 1
    sequence_parallel: Annotated[
        bool, _mode("Cut the sequence over the tensor-parallel ranks.")
    ] = False
    sharding: Annotated[
        int,
        _counted("Shard over replicas: 1 optimizer state, 2 also gradients, 3 also parameters."),
    ] = 0
    grad_reduce: Annotated[
        GradReduce, _mode("How replicas combine gradients: sum (then scale) or avg.")
    ] = "sum"
    amp: Annotated[
        Amp | None, _counted("bf16 or fp16 parameters, with fp32 master weights and gradients.")
    ] = None
    recompute: Annotated[bool, _counted("Keep only a stage's inputs; redo its forward later.")] = (
        False
    )
    lazy_init: Annotated[bool, _mode("Each rank builds only its part of the network.")] = False

    def __post_init__(self) -> None:
        for flag, degree in (("--dp", self.dp), ("--tp", self.tp)):
            if degree < 1:
                raise InputError(f"{flag} must be at least 1, not {degree}")
        require_at_most(self.dp * self.tp, MAX_RANKS, "--dp x --tp")
        if self.sharding not in range(4):
            raise InputError(f"--sharding takes 1, 2 or 3, not {self.sharding}")
        if self.grad_reduce not in get_args(GradReduce):
            raise unknown_name("--grad-reduce", self.grad_reduce, get_args(GradReduce))
        if self.amp is not None and self.amp not in get_args(Amp):
            raise unknown_name("--amp", self.amp, get_args(Amp))
        if self.sharding and self.dp == 1:
            raise InputError("--sharding shards over data-parallel ranks; give --dp 2 or more")
        if self.sequence_parallel and self.tp == 1:
            raise InputError(
                "--sequence-parallel cuts the sequence over tensor-parallel ranks; "
                "give --tp 2 or more"
            )

    @property
    def plain(self) -> bool:
        """Whether this is the pipeline alone, in fp32."""
        return self == Modes()

    def __str__(self) -> str:
        parts = (
            self.dp > 1 and f"dp={self.dp}",
            self.grad_reduce != "sum" and f"grad-reduce={self.grad_reduce}",
            self.sharding and f"sharding={self.sharding}",
            self.tp > 1 and f"tp={self.tp}",
            self.sequence_parallel and "sequence-parallel",
            self.amp and f"amp={self.amp}",
            self.recompute and "recompute",
            self.lazy_init and "lazy-init",
        )
        return ", ".join(part for part in parts if part)
