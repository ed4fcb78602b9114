"""What a Program must know about a model: its buckets, and what its layers exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from pipeproof.core.modes import Modes

# `scatter` and `gather` are the two ends of the part in which the sequence is cut.
Role = Literal["colwise", "rowwise", "scatter", "gather"]

# For each role: the collective of its forward, and of its backward.
_WHOLE_SEQUENCE: dict[Role, tuple[str, str]] = {
    "colwise": ("", "all_reduce"),
    "rowwise": ("all_reduce", ""),
}
_CUT_SEQUENCE: dict[Role, tuple[str, str]] = {
    "colwise": ("all_gather", "reduce_scatter"),
    "rowwise": ("reduce_scatter", "all_gather"),
    "scatter": ("", "all_gather"),
    "gather": ("all_gather", ""),
}


@dataclass(frozen=True)
class ParallelLayer:
    """One call of a layer that communicates with the other tensor-parallel ranks."""

    name: str
    role: Role
    cut_sequence: bool
    has_backward: bool = True  # False where nothing before it needs a gradient

    @property
    def forward(self) -> str:
        return (_CUT_SEQUENCE if self.cut_sequence else _WHOLE_SEQUENCE)[self.role][0]

    @property
    def backward(self) -> str:
        kinds = (_CUT_SEQUENCE if self.cut_sequence else _WHOLE_SEQUENCE)[self.role]
        return kinds[1] if self.has_backward else ""


@dataclass(frozen=True)
class StageLayout:
    layers: tuple[ParallelLayer, ...] = ()
    returns_gradient: bool = True  # if not, a split backward has all its work in W


@dataclass(frozen=True, order=True)
class Bucket:
    """The parameters that exactly these stages use. With several stages, they are tied weights."""

    stages: tuple[int, ...]
    partial: bool = False  # some of them see only a part of the sequence on each rank

    @property
    def tied(self) -> bool:
        return len(self.stages) > 1

    def __str__(self) -> str:
        return f"stage{'s' * self.tied} {'+'.join(map(str, self.stages))}"


@dataclass(frozen=True)
class Layout:
    stages: tuple[StageLayout, ...]
    buckets: tuple[Bucket, ...]
    scales_loss: bool


def even_shares(layers: int, stages: int) -> Sequence[range]:
    """The layers of each stage. Earlier stages take what is left over."""
    share, extra = divmod(layers, stages)
    starts = [stage * share + min(stage, extra) for stage in range(stages + 1)]
    return [range(start, end) for start, end in pairwise(starts)]


def gpt_blocks(stages: int) -> int:
    return max(stages, 2)


def gpt_layout(stages: int, modes: Modes) -> Layout:
    """The layout of the built-in GPT, which is what `check` assumes."""
    cut = modes.sequence_parallel
    block: tuple[tuple[str, Role], ...] = (
        ("attn.qkv", "colwise"),
        ("attn.out", "rowwise"),
        ("mlp.up", "colwise"),
        ("mlp.down", "rowwise"),
    )
    layers = [
        [ParallelLayer(f"blocks.{n}.{name}", role, cut) for n in share for name, role in block]
        for share in even_shares(gpt_blocks(stages), stages)
    ]
    if cut:
        layers[0].insert(0, ParallelLayer("drop", "scatter", cut))
        layers[-1].append(ParallelLayer("norm", "gather", cut))
    return Layout(
        tuple(
            StageLayout(tuple(own) if modes.tp > 1 else (), returns_gradient=stage > 0)
            for stage, own in enumerate(layers)
        ),
        tuple(Bucket((stage,), partial=cut) for stage in range(stages)),
        scales_loss=modes.amp == "fp16",
    )
