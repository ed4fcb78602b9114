"""What each rank's host did, in the order in which it did it, and free of any machine.

`CallWriter` makes one rank's columns, and lowering turns them into a Program under a Machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from math import prod
from typing import Literal, NamedTuple

from pipeproof.core.actions import Action
from pipeproof.core.columns import Ints
from pipeproof.core.findings import Place

# A user's stream is any number from 0, which is the default stream.
DEFAULT_STREAM = 0
HOST = -1  # in place of a stream: the calling thread itself
DEVICE = -2  # in place of a stream: all of them

MONITORED = "monitored_barrier"  # the kind of the transfers that gloo makes it of

Backend = Literal["nccl", "gloo"]
# `stopped` is by the recorder, after enough steps. `stuck` is in a wait that nobody answers.
Ending = Literal["finished", "stopped", "stuck"]


class Call(IntEnum):
    COMPUTE = 0  # operators that follow each other on one stream
    SEND = 1
    RECV = 2
    COLLECTIVE = 3
    GROUP = 4  # init_process_group or new_group, also on a rank that is no member
    WAIT = 5  # on the handle of the row `target`
    EVENT = 6  # is recorded on its stream
    WAIT_EVENT = 7  # its stream waits for the event of the row `target`
    SYNCHRONIZE = 8  # the host waits for its stream
    DROP = 9  # the handle of the transfer `target` dies, and was never waited for
    FREE = 10  # the storage `target` is taken from under its tensors
    MARK = 11  # `target` is into the marks
    EXIT = 12  # the process ends, and all its handles and connections with it


class How(IntEnum):
    """Bits. IntFlag would be many times slower to test."""

    PLAIN = 0
    BATCHED = 1  # a transfer in a batch, perhaps a batch of one
    JOINED = 2  # in one batch with the row before it
    ON_DEVICE = 4  # its tensors are on the GPU
    ASYNC = 8  # a collective with `async_op`
    ON_HOST = 16  # a wait that holds the host on any backend
    POLLED = 32  # the host saw `is_completed()` answer yes


class Role(StrEnum):
    ACTIVATIONS = "activations"  # and whatever else has no other role
    BUFFERS = "buffers"
    WEIGHTS = "weights"
    GRADIENTS = "gradients"
    OPTIMIZER = "optimizer state"


ROLES = tuple(Role)


class Group(NamedTuple):
    """Members find each other by the name, which torch makes by counting this process's groups."""

    name: str
    members: tuple[int, ...]  # global ranks, in the group's order
    backend: Backend = "nccl"
    eager: bool = False  # it is bound to a device, by `device_id`
    inherits: bool = True  # it is the default group, or took its backend from that
    is_default: bool = False
    parent: tuple[int, ...] = ()  # the ranks that an eager group is split from; all if empty


class Region(NamedTuple):
    """Bytes of a storage, from the first that a tensor uses to just past the last."""

    storage: int
    begin: int
    end: int
    gaps: bool = False

    def overlaps(self, other: "Region") -> bool:
        begin, end = max(self.begin, other.begin), min(self.end, other.end)
        return self.storage == other.storage and begin < end


def region_of(
    storage: int, offset: int, shape: Sequence[int], strides: Sequence[int], width: int
) -> Region:
    """The offset and strides count elements, of `width` bytes each."""
    if 0 in shape:
        return Region(storage, 0, 0)
    reach = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    used = prod(size for size, stride in zip(shape, strides, strict=True) if stride)
    return Region(storage, offset * width, (offset + reach) * width, used < reach)


class Payload(NamedTuple):
    """What the partners of a transfer or collective must agree on."""

    elements: int
    dtype: str  # such as "float32"
    width: int = 4  # bytes of an element
    layout: str = ""  # from `layout_of`
    tag: int = 0
    kind: str = ""  # of a collective, with its root and reduction: "reduce to rank 0 (sum)"
    # Of an all-to-all, whose `elements` is 0: how many go to each member, and come from each.
    gives: tuple[int, ...] = ()
    gets: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()  # of a transfer; one end may flatten the other's dimensions
    on_gloo: str = ""  # how the call fails there, if it does: "raises on a negative tag"


def layout_of(shape: Sequence[int], strides: Sequence[int]) -> str:
    """How a dense tensor's elements lie in memory; empty if in their own order."""
    steps = [stride for size, stride in zip(shape, strides, strict=True) if size > 1]
    if 0 in shape or steps == sorted(steps, reverse=True):
        return ""
    return f"shape {tuple(size for size in shape if size > 1)} with strides {tuple(steps)}"


class Part(NamedTuple):
    """One send or receive."""

    sends: bool
    peer: int  # a global rank
    payload: Payload
    region: Region


class Mark(NamedTuple):
    what: Action | str
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]


class Label(NamedTuple):
    row: int  # it holds from this row on
    region: Region
    text: str


class Gradient(NamedTuple):
    """The transfer `row` is a gradient, for what the opposite transfers `of` carried.

    A send is so by the backward that wrote it, and a receive by the backward that was given it.
    """

    row: int
    of: tuple[int, ...]
    place: Place | None = None  # of that backward


class Gap(NamedTuple):
    """Something that the code did and the recording cannot show, so that it earns no `ok`."""

    what: str
    place: Place | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """One for each call. A column that does not apply holds NONE."""

    call: Ints
    how: Ints
    thread: Ints  # 0 is the one that made the writer
    stream: Ints  # the current one
    group: Ints  # into `groups`
    target: Ints  # the peer of a transfer; else as `Call` says
    text: Ints  # into `payloads` for what communicates, else into `names`
    place: Ints  # into `places`


@dataclass(frozen=True, eq=False)
class Uses:
    """The reads and writes of storages that a second stream or a communication also uses."""

    row: Ints
    storage: Ints
    begin: Ints
    end: Ints
    gaps: Ints
    writes: Ints
    name: Ints  # of the operator, into `names`
    place: Ints


@dataclass(frozen=True, eq=False)
class Storages:
    """One row for each allocation. `born` and `freed` count allocations and releases together."""

    size: Ints  # in bytes
    on_gpu: Ints
    stream: Ints  # that was current when it was allocated
    place: Ints
    born: Ints
    role: Ints  # into ROLES
    first_use: Ints  # a row, or NONE
    freed: Ints  # or NONE
    freed_row: Ints  # the next row at that time
    freed_place: Ints


@dataclass(frozen=True, eq=False)
class RankCalls:
    rows: Rows
    uses: Uses
    storages: Storages
    groups: tuple[Group, ...]
    payloads: tuple[Payload, ...]
    names: tuple[str, ...]
    places: tuple[Place | None, ...]
    recorded_streams: frozenset[tuple[int, int]]  # a storage, and a stream in its `record_stream`
    marks: tuple[Mark, ...]
    labels: tuple[Label, ...]
    gradients: tuple[Gradient, ...]
    activations: tuple[tuple[int, int], ...]  # when each begins and ends
    gaps: tuple[Gap, ...]
    ending: Ending

    def __len__(self) -> int:
        return len(self.rows.call)


@dataclass(frozen=True, eq=False)
class Calls:
    ranks: tuple[RankCalls, ...]
    # A schedule drove stand-ins: every compute is marked, and the tensors' sizes mean nothing.
    stand_ins: bool = False
    shapes_only: bool = False  # large floating-point kernels were skipped
    about: str = ""
    steps: int = 0  # of the optimizer, on the rank that made most
