"""A call as an object, the handle that it leaves, and the rules that calls are lowered under."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pipeproof.core.calls import DEFAULT_STREAM, HOST, Payload
from pipeproof.core.findings import Place
from pipeproof.core.machines import LARGEST_HEADER, Machine
from pipeproof.core.operations import HOST_STREAM, MAIN
from pipeproof.lower.calls.drafts import Frontier, Message

# In the other collectives a rank may be done before another has begun.
_FENCES = ("all_reduce", "all_gather", "reduce_scatter")


@dataclass(frozen=True)
class Rules:
    first_step: bool = False
    headers: bool = True  # small messages of integers may be buffered
    # Only marks and communication become operations, and the host's waits only order them.
    bare: bool = False
    warmed_up: bool = False  # lone transfers have been made already, each way


class Row(NamedTuple):
    number: int
    call: int
    how: int
    thread: int
    stream: int
    group: int
    target: int
    text: int
    place: Place | None

    @property
    def host(self) -> str:
        return f"{HOST_STREAM} {self.thread + 1}" if self.thread else HOST_STREAM

    @property
    def lane(self) -> str:
        if self.stream == HOST:
            return self.host
        return MAIN if self.stream == DEFAULT_STREAM else f"side {self.stream}"


@dataclass(eq=False, slots=True)
class Handle:
    row: Row
    machine: Machine
    message: Message
    frontier: Frontier = field(default_factory=dict)
    waits: list[Row] = field(default_factory=list)


def is_fence(payload: Payload) -> bool:
    """A collective of no elements ends at once."""
    return payload.kind == "barrier" or (payload.kind.startswith(_FENCES) and payload.elements > 0)


def is_header(payload: Payload) -> bool:
    whole = payload.dtype.startswith(("int", "uint", "bool"))
    return whole and payload.elements * payload.width <= LARGEST_HEADER
