"""The options that combine a schedule with other parallelism, shared by `check` and `run`."""

from typing import Annotated, cast

from typer import Option

from pipeproof.core.modes import Amp, GradReduce, Modes

Dp = Annotated[int, Option("--dp", help="Data-parallel replicas.")]
Tp = Annotated[int, Option("--tp", help="Tensor-parallel ranks in each stage.")]
SequenceParallel = Annotated[
    bool, Option("--sequence-parallel", help="Cut the sequence over the tensor-parallel ranks.")
]
Sharding = Annotated[
    int,
    Option(
        "--sharding",
        help="Shard over the replicas: 1 optimizer state, 2 also gradients, 3 also parameters.",
        show_default=False,
    ),
]
GradReduceName = Annotated[
    str, Option("--grad-reduce", help="How replicas combine gradients: sum (then scale) or avg.")
]
AmpName = Annotated[
    str | None,
    Option("--amp", help="bf16 or fp16 parameters, with fp32 master weights and gradients."),
]
Recompute = Annotated[
    bool, Option("--recompute", help="Keep only a stage's inputs; redo its forward later.")
]
LazyInit = Annotated[
    bool, Option("--lazy-init", help="Each rank builds only its own part of the model.")
]


def modes_from(
    dp: int = 1,
    tp: int = 1,
    sequence_parallel: bool = False,
    sharding: int = 0,
    grad_reduce: str = "sum",
    amp: str | None = None,
    recompute: bool = False,
    lazy_init: bool = False,
) -> Modes:
    """Modes itself refuses a value that is none of the choices."""
    return Modes(
        dp,
        tp,
        sequence_parallel,
        sharding,
        cast(GradReduce, grad_reduce),
        cast(Amp | None, amp),
        recompute,
        lazy_init,
    )
