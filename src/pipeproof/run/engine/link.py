"""The seam between the executor and its backend."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch.distributed import ProcessGroup

from pipeproof.run.engine.ledger import Snapshot, Turn


@dataclass(frozen=True, eq=False)
class Parcel:
    """One send with its message, or one receive with the zeros that its message will replace."""

    turn: Turn
    message: torch.Tensor
    layout: str


class Link(Protocol):
    device: torch.device
    hang_seconds: float  # how long nothing must move before a deadlock is reported
    hangs_on_misfit: bool  # whether partners of different sizes or kinds may hang
    notes: tuple[str, ...]  # on a deadlock: how it was established

    def launching(self, position: int) -> AbstractContextManager[None]:
        """Puts the work of the block on the operation's stream, behind what it waits for."""

    def has_finished(self, position: int) -> bool: ...

    def share(self, tensors: Sequence[torch.Tensor]) -> None:
        """Keeps the memory of these tensors from being reused while another stream reads it."""

    def transfer(self, position: int, parcels: Sequence[Parcel]) -> None:
        """Starts these sends and receives together, and holds the stream until all finish."""

    def meet(self, position: int, turns: Sequence[Turn], signature: str) -> ProcessGroup | None:
        """Holds the stream until all members have come. None if going on would crash them."""

    def release(self, snapshots: Sequence[Snapshot]) -> None:
        """Frees whatever still waits for a partner, so that the workers can be used again."""

    def close(self) -> None:
        """Once the streams' threads are done."""
