"""One rank's program as PaddlePaddle holds it: typed operations on named variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeproof.core.findings import Place

DEFAULT_STREAM = "default"
DATA_PARALLEL = "auto_parallel/data_parallel"
NOP = "nop"

Slots = Mapping[str, Sequence[str]]

# Paddle 3 has one type for all reductions, and these values of its attribute `reduce_type`.
REDUCTIONS = ("sum", "max", "min", "prod", "avg")


@dataclass(frozen=True)
class PaddleOp:
    type: str
    inputs: Slots = field(default_factory=dict)
    outputs: Slots = field(default_factory=dict)
    stream: str = DEFAULT_STREAM
    scope: str = ""
    ring: int | None = None
    peer: int | None = None  # a global rank, as `root` is
    root: int | None = None
    reduction: str | None = None
    rank: int = 0  # that runs it
    attributes: Mapping[str, object] = field(default_factory=dict)  # as its file gave them
    place: Place | None = None

    @property
    def full_type(self) -> str:
        """The type, with the reduction where that is an attribute: `all_reduce:sum`."""
        return f"{self.type}:{self.reduction}" if self.reduction else self.type

    @property
    def reads(self) -> tuple[str, ...]:
        return _in_slot_order(self.inputs)

    @property
    def writes(self) -> tuple[str, ...]:
        return _in_slot_order(self.outputs)


@dataclass(frozen=True)
class OpList:
    rank: int
    ops: tuple[PaddleOp, ...]
    rings: Mapping[int, tuple[int, ...]]
    release: str = ""
    sizes: Mapping[str, int] = field(default_factory=dict)  # bytes of each variable
    sequential: bool = False  # whether the executor runs the operations one by one

    @property
    def sharded(self) -> bool:
        """Only sharding gives a data-parallel collective a root: the parameter's owner."""
        return any(op.root is not None and DATA_PARALLEL in op.scope for op in self.ops)


def _in_slot_order(slots: Slots) -> tuple[str, ...]:
    """Paddle sorts the slots by name, which decides an operation's first output."""
    return tuple(dict.fromkeys(name for slot in sorted(slots) for name in slots[slot]))
