"""What one rank's operations touch: tensors' bytes, and the memory and handles that must last."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeproof.core.calls import HOST, Call, How
from pipeproof.core.columns import NONE, where
from pipeproof.core.findings import Place
from pipeproof.core.touches import Sense
from pipeproof.lower.calls.drafts import Message
from pipeproof.lower.calls.gloo import spoiling_rows
from pipeproof.lower.calls.host import Host
from pipeproof.lower.calls.marks import Meanings
from pipeproof.lower.calls.rows import Handle

# Besides its bytes, a storage has to last for the streams that use it, and for gloo.
_BYTES, _ON_STREAMS, _FOR_GLOO, _HANDLE = range(4)

Variable = tuple[int, ...]


class Touch(NamedTuple):
    position: int
    row: int
    sense: Sense
    variable: Variable
    place: Place | None
    message: Message | None = None  # the transfer that does it
    name: str | None = None
    begin: int = 0
    end: int = 1
    gaps: bool = False


def touches_of(host: Host, meanings: Meanings) -> list[Touch]:
    """In the order of the operations."""
    touches = [*_of_bytes(host, meanings), *_of_freeing(host), *_of_handles(host)]
    touches.sort(key=lambda touch: touch.position)
    if all(routed.machine.receives_wait_for_compute for routed in host.groups):
        return touches
    return list(_with_fresh_buffers(touches))


def _with_fresh_buffers(touches: list[Touch]) -> Iterator[Touch]:
    """Where receives run ahead of compute, each gets a buffer of its own."""
    receives: Counter[Variable] = Counter()
    for touch in touches:
        receives[touch.variable] += bool(touch.message and touch.sense == Sense.WRITES)
        yield touch._replace(variable=(*touch.variable, receives[touch.variable]))


def _transfer_of(handle: Handle | None) -> Message | None:
    return handle.message if handle and handle.row.call != Call.COLLECTIVE else None


def _of_bytes(host: Host, meanings: Meanings) -> Iterator[Touch]:
    calls, spoiling = host.calls, spoiling_rows(host)
    columns = (column.tolist() for column in vars(calls.uses).values())
    for row, storage, begin, end, gaps, writes, name, place in zip(*columns, strict=True):
        if row in host.positions and begin < end:
            yield Touch(
                host.positions[row],
                row,
                Sense(writes or row in spoiling),
                (_BYTES, storage),
                calls.places[place],
                _transfer_of(host.handles.get(row)),
                None if name == NONE else calls.names[name],
                begin,
                end,
                bool(gaps),
            )
    for row, received in meanings.received.items():
        position, there = host.positions[row], calls.places[calls.rows.place[row]]
        for _, (storage, begin, end, gaps) in received:
            variable = (_BYTES, storage)
            yield Touch(position, row, Sense.READS, variable, there, None, None, begin, end, gaps)


def _of_handles(host: Host) -> Iterator[Touch]:
    for handle, row in host.lost_handles:
        called, message = handle.row, handle.message
        variable, place = (_HANDLE, called.number), row.place or called.place
        sense = Sense.NEEDS_HANDLE
        yield Touch(message.position, called.number, sense, variable, called.place, message)
        yield Touch(host.positions[row.number], row.number, Sense.DROPS_HANDLE, variable, place)


def _forced_frees(host: Host) -> dict[int, int]:
    """The row of each, by its storage."""
    rows = host.calls.rows
    frees = where(rows.call == Call.FREE).tolist()
    return {int(rows.target[row]): row for row in frees if row in host.frees}


def frees_under_sends(host: Host) -> Iterator[Place | None]:
    """Where a buffer is taken from under an NCCL send that has not been waited for."""
    calls, forced = host.calls, _forced_frees(host)
    for use in where(np.isin(calls.uses.storage, list(forced))).tolist():
        handle, free = host.handles.get(calls.uses.row[use]), forced[calls.uses.storage[use]]
        is_send = handle and handle.row.call == Call.SEND and not handle.machine.library.on_host
        if handle and is_send and not any(wait.number < free for wait in handle.waits):
            yield calls.places[calls.rows.place[free]]


def _of_freeing(host: Host) -> Iterator[Touch]:
    """The allocator hands freed memory straight to the stream that had allocated it."""
    calls, storages, forced = host.calls, host.calls.storages, _forced_frees(host)
    uses = calls.uses
    counted = (storages.freed != NONE) & storages.on_gpu.astype(bool)
    counted[list(forced)] = True
    needed: dict[tuple[int, int], None] = {}
    for use in where(counted[uses.storage]).tolist():
        row, storage = int(uses.row[use]), int(uses.storage[use])
        kind = _need(host, row, storage, forced=storage in forced)
        if kind is not None and row in host.positions:
            needed[kind, storage] = None
            name = None if uses.name[use] == NONE else calls.names[uses.name[use]]
            place, message = calls.places[uses.place[use]], _transfer_of(host.handles.get(row))
            sense = Sense.NEEDS_MEMORY
            yield Touch(host.positions[row], row, sense, (kind, storage), place, message, name)
    reuses = _Reuses(host) if needed else None
    for kind, storage in needed:
        assert reuses is not None
        place = calls.places[storages.freed_place[storage]]
        row = reuses.after(storage) if kind == _ON_STREAMS else NONE
        if row != NONE:
            place = place or calls.places[calls.rows.place[row]]
            name = "the first allocation after its release"
            yield Touch(host.positions[row], row, Sense.FREES, (kind, storage), place, None, name)
        elif storage in forced:
            row = forced[storage]
            positions = host.positions if kind == _FOR_GLOO else host.frees
            yield Touch(positions[row], row, Sense.FREES, (kind, storage), place)


class _Reuses:
    """For a freed storage, the first row that uses one which may have got its memory."""

    def __init__(self, host: Host) -> None:
        self._storages = storages = host.calls.storages
        self._born: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        self._used: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        columns = (storages.on_gpu, storages.stream, storages.born, storages.first_use)
        for on_gpu, stream, born, row in np.column_stack(columns).tolist():
            if row in host.positions and host.calls.rows.stream[row] != HOST:
                self._born[on_gpu, stream].append(born)
                self._used[on_gpu, stream].append(row)

    def after(self, storage: int) -> int:
        pool = int(self._storages.on_gpu[storage]), int(self._storages.stream[storage])
        at = bisect_left(self._born[pool], int(self._storages.freed[storage]))
        return self._used[pool][at] if at < len(self._used[pool]) else NONE


def _need(host: Host, row: int, storage: int, *, forced: bool) -> int | None:
    """How the use in this row needs the storage to last, if nothing sees to it."""
    calls, handle = host.calls, host.handles.get(row)
    stream = int(calls.rows.stream[row])
    if handle and handle.machine.library.on_host:
        return _FOR_GLOO if forced else None
    if stream == HOST or _transfer_of(handle):  # a transfer calls `record_stream` itself
        return None
    if handle and handle.row.how & How.ASYNC:  # it holds its tensors until its wait
        waits = [wait for wait in handle.waits if wait.number < calls.storages.freed_row[storage]]
        if not waits:
            return _ON_STREAMS if forced else None
        stream = waits[0].stream
    guarded = (
        stream == calls.storages.stream[storage] or (storage, stream) in calls.recorded_streams
    )
    return None if guarded else _ON_STREAMS
