"""A spec file as it is written. The published JSON Schema is derived from these types."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from pipeproof.core.findings import FaultKind
from pipeproof.core.machines import COMMS_STYLES, MACHINES
from pipeproof.core.modes import Modes
from pipeproof.core.program import Order
from pipeproof.run.training import Training

Property = Literal[
    "deadlock-free",
    "peak-activations",
    "memory",
    "bubble-share",
    "same-losses",
    "catches-faults",
    "repairable",
    "theorem",
]

_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=1)]
_Range = Annotated[str, Meta(description="A range with both ends included, such as 2..8.")]
_Comms = Annotated[str, Meta(extra_json_schema={"enum": list(COMMS_STYLES)})]
_Machine = Annotated[str, Meta(extra_json_schema={"enum": list(MACHINES)})]
_NOT_EMPTY = Meta(min_length=1)

Counts = _Count | _Range | Annotated[list[_Count | _Range], _NOT_EMPTY]
Subjects = _Text | Annotated[list[_Text], _NOT_EMPTY]
Times = float | Annotated[list[float], _NOT_EMPTY]
Bytes = int | str | Annotated[list[int | str], _NOT_EMPTY]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SizesTable(_Table, frozen=True):
    """Every combination of these. Sizes that the subject refuses are left out."""

    pp: Counts
    microbatches: Counts
    chunks: Counts | None = None


class SizeTable(_Table, frozen=True):
    """One size."""

    pp: _Count
    microbatches: _Count
    chunks: _Count | None = None


class CostsTable(_Table, frozen=True):
    """Times, and sizes such as "512MiB": one value, or a list with one for each stage."""

    forward_time: Times | None = None
    backward_time: Times | None = None
    weight_time: Times | None = None
    optimizer_time: Times | None = None
    transfer_time: Times | None = None
    activation_bytes: Bytes | None = None
    message_bytes: Bytes | None = None


class ClaimTable(_Table, frozen=True):
    """What must hold, or is known to fail, for each subject, comms style and machine named."""

    holds: Property | None = None
    fails: Property | None = None
    name: _Text | None = None
    about: str = ""
    subject: Subjects | None = None
    comms: _Comms | Annotated[list[_Comms], _NOT_EMPTY] | None = None
    machines: _Machine | Annotated[list[_Machine], _NOT_EMPTY] | None = None
    sizes: Literal["all"] | SizesTable | None = None
    buffer: Annotated[int, Meta(ge=0)] | None = None
    order: Order | None = None
    options: dict[str, str | bool | int | float] | None = None
    modes: Modes | None = None
    run: Training | None = None
    costs: CostsTable | None = None
    equals: int | _Text | None = None
    at_most: int | float | _Text | None = None
    fault: FaultKind | None = None
    smallest: SizeTable | None = None
    rules: _Text | None = None
    theorem: _Text | None = None
    solver_seconds: Annotated[float, Meta(gt=0, le=86_400)] | None = None


class Spec(_Table, frozen=True):
    """Claims about schedules. Paths are relative to the spec file."""

    version: Literal[1] = 1
    about: str = ""
    subject: Subjects | None = None
    costs: CostsTable | None = None
    claim: list[ClaimTable] = field(default_factory=list)
