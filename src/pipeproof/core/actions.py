"""The steps that a schedule is made of."""

from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    """Named as in PyTorch's schedule CSVs. I and W are the two halves of a split backward."""

    F = 0
    B = 1
    I = 2  # noqa: E741
    W = 3
    SEND_F = 4
    RECV_F = 5
    SEND_B = 6
    RECV_B = 7
    UNSHARD = 8
    RESHARD = 9
    REDUCE_GRAD = 10
    OPTIMIZER = 11


COMPUTE = (Kind.F, Kind.B, Kind.I, Kind.W)
SENDS = (Kind.SEND_F, Kind.SEND_B)
RECEIVES = (Kind.RECV_F, Kind.RECV_B)
TRANSFERS = SENDS + RECEIVES
FSDP = (Kind.UNSHARD, Kind.RESHARD, Kind.REDUCE_GRAD)

# The stage at the other end of a transfer, relative to its own.
PEER_OFFSET = {Kind.SEND_F: 1, Kind.RECV_F: -1, Kind.SEND_B: -1, Kind.RECV_B: 1}


@dataclass(frozen=True)
class Action:
    """A transfer's stage is the one on its own rank. A field that does not apply is -1."""

    kind: Kind
    stage: int = -1
    microbatch: int = -1

    def __str__(self) -> str:
        if self.kind == Kind.OPTIMIZER:
            return "optimizer"
        return f"{self.stage}{self.kind.name}{self.microbatch if self.microbatch >= 0 else ''}"

    @property
    def message(self) -> str:
        """What a transfer carries, named after the action that produced it, such as `2F0`."""
        producer = self.stage + (PEER_OFFSET[self.kind] if self.kind in RECEIVES else 0)
        return f"{producer}{self.kind.name[-1]}{self.microbatch}"
