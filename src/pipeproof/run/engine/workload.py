"""What one rank must supply for a Program to be executed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch.distributed import ProcessGroup

from pipeproof.core.operations import Op


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tuple(tensor.shape), tensor.dtype)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


class Workload(Protocol):
    """The meaning of one rank's operations.

    Each method is called on the thread of its operation's stream, once the Program lets the
    operation start. Operations that the Program leaves unordered may be called at the same time,
    and thread-local state, such as autocast, must be entered inside the method.

    A send or receive is passed alone, also when it is a part of a batch; it then carries the
    batch's name, stream, communicator and variables.
    """

    def compute(self, op: Op) -> None: ...

    def send(self, op: Op) -> Sequence[torch.Tensor]:
        """The plain tensors of the message, of any number, shape and type. They are copied."""

    def expect(self, op: Op) -> Sequence[TensorSpec]:
        """What this receive has room for. As on NCCL, that is fixed before the message comes."""

    def receive(self, op: Op, tensors: Sequence[torch.Tensor]) -> None:
        """Takes the message that arrived, whichever receive it was meant for.

        One that does not fit what `expect` said is a fault, and zeros stand in for it.
        """

    def signature(self, op: Op) -> str | None:
        """What must be equal on all members, besides the kind, for this collective to be safe.

        Its shapes, for example. None says that every collective makes the very same call.
        """

    def collective(self, op: Op, group: ProcessGroup) -> None:
        """Performs it. On gloo, members whose kinds or signatures differ are not let in."""
