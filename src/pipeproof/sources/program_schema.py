"""The shape of a program file, version 1."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from pipeproof.core.limits import MAX_BUFFER, MAX_RANKS
from pipeproof.core.program import Order

FORMAT: Literal["pipeproof.program/1"] = "pipeproof.program/1"

Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]


class Operation(
    Struct, tag_field="op", kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    name: str | None = None
    stream: str | None = None  # `main`, or for a part of a batch the batch's
    after: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


class Compute(Operation, tag="compute"):
    pass


class Communication(Operation, kw_only=True):
    comm: str | None = None  # `world`, or for a part of a batch the batch's


class Send(Communication, tag="send"):
    peer: Rank
    data: str


class Recv(Communication, tag="recv"):
    peer: Rank
    data: str


class Batch(Communication, tag="batch"):
    ops: Annotated[tuple[Send | Recv, ...], Meta(min_length=1)]


class Collective(Communication, tag="collective"):
    kind: str
    data: str


AnyOperation = Compute | Send | Recv | Batch | Collective


class ProgramFile(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    schema: str | None = field(default=None, name="$schema")
    format: Literal["pipeproof.program/1"]
    about: str = ""
    order: Order = "listed"
    buffer: Annotated[int, Meta(ge=0, le=MAX_BUFFER)] = 0
    comms: dict[str, tuple[Rank, ...]] = {}
    sizes: dict[str, Annotated[int, Meta(ge=0, lt=2**53)]] = {}
    ranks: Annotated[tuple[tuple[AnyOperation, ...], ...], Meta(min_length=1, max_length=MAX_RANKS)]
