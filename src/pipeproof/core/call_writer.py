"""Writes down one rank's calls. Any thread may use it; a row's number is its handle."""

import threading
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import wraps
from itertools import count
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from pipeproof.core.calls import (
    DEFAULT_STREAM,
    HOST,
    Call,
    Ending,
    Gap,
    Gradient,
    Group,
    How,
    Label,
    Mark,
    Part,
    Payload,
    RankCalls,
    Region,
    Role,
    Rows,
)
from pipeproof.core.columns import NONE, Numbering
from pipeproof.core.findings import Place
from pipeproof.core.limits import MAX_CALLS, require_at_most
from pipeproof.core.storage_log import COMMUNICATION, StorageLog

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_ROW = 8  # how many columns the rows have


def _in_turn(
    method: Callable[Concatenate["CallWriter", Arguments], Answer],
) -> Callable[Concatenate["CallWriter", Arguments], Answer]:
    @wraps(method)
    def locked(self: "CallWriter", /, *given: Arguments.args, **named: Arguments.kwargs) -> Answer:
        with self._lock:
            while self._deaths:
                self._deaths.popleft()()
            return method(self, *given, **named)

    return locked


class CallWriter:
    def __init__(self) -> None:
        self.phase = "compute"  # the name of the compute from now on, such as "backward"
        self._lock = threading.RLock()
        self._deaths: deque[Callable[[], None]] = deque()  # a finalizer can run inside any method
        self._rows, self._storages = array("i"), StorageLog()
        self._thread_numbers, self._thread = count(), threading.local()
        self._thread_number()
        self._groups: list[Group] = []
        self._payloads: Numbering[Payload] = Numbering()
        self._names: Numbering[str] = Numbering()
        self._places: Numbering[Place | None] = Numbering()
        self._open: Hashable = None  # what the last row is, if further compute may join it
        self._unawaited: set[int] = set()
        self._recorded_streams: set[tuple[int, int]] = set()
        self._marks: list[Mark] = []
        self._labels: list[Label] = []
        self._gradients: list[Gradient] = []
        self._activations: list[tuple[int, int]] = []
        self._gaps: dict[Gap, None] = {}

    def __len__(self) -> int:
        return len(self._rows) // _ROW

    @_in_turn
    def allocate(self, size: int, on_gpu: bool, stream: int, place: Place | None = None) -> int:
        """A new storage's number. One that is resized is released, and allocated anew."""
        return self._storages.allocate(size, on_gpu, stream, self._places[place])

    def release(self, storage: int, place: Place | None = None, *, forced: bool = False) -> None:
        """It is `forced` by `resize_`, `set_` or `.data =`, which no handle's hold prevents."""
        thread = self._thread_number()

        def die() -> None:
            if forced and storage in self._storages.shared:
                self._add(Call.FREE, HOST, place, target=storage, thread=thread)
            self._storages.release(storage, len(self), self._places[place])

        self._deaths.append(die)

    def drop(self, transfer: int, place: Place | None = None) -> None:
        """The code no longer holds this transfer's handle."""
        thread = self._thread_number()

        def die() -> None:
            if transfer in self._unawaited:
                self._add(Call.DROP, HOST, place, target=transfer, thread=thread)

        self._deaths.append(die)

    def assign(self, storage: int, role: Role) -> None:
        self._storages.assign(storage, role)

    def record_stream(self, storage: int, stream: int) -> None:
        self._recorded_streams.add((storage, stream))

    @_in_turn
    def compute(
        self,
        name: str,
        reads: Sequence[Region],
        writes: Sequence[Region],
        stream: int = DEFAULT_STREAM,
        place: Place | None = None,
    ) -> None:
        """One operator: on the current stream, or on the host if no tensor is on the device."""
        if not self._storages.any_on_device((*reads, *writes)):
            stream = HOST
        elif not any(self._storages.is_on_gpu(region) for region in (*reads, *writes)):
            self._storages.on_device.update(region.storage for region in writes)
        joins = (stream, self._thread_number(), self.phase)
        if joins != self._open:
            self._add(Call.COMPUTE, stream, place, text=self._names[self.phase])
            self._open = joins
        self._use(stream, reads, writes, self._names[name], place)

    @_in_turn
    def copy_with_host(
        self,
        name: str,
        reads: Sequence[Region],
        writes: Sequence[Region] = (),
        stream: int = DEFAULT_STREAM,
        place: Place | None = None,
    ) -> None:
        """`item`, `tolist`, or a blocking copy to or from the GPU: the host waits for it."""
        self.compute(name, reads, writes, stream, place)
        if self._storages.any_on_device((*reads, *writes)):
            self.synchronize(name, stream, place)

    @_in_turn
    def synchronize(self, name: str, stream: int, place: Place | None = None) -> None:
        """The host waits for one stream, or for the whole DEVICE."""
        self._add(Call.SYNCHRONIZE, stream, place, text=self._names[name])

    @_in_turn
    def event(self, stream: int, place: Place | None = None) -> int:
        """All that a stream holds now; or, for HOST, all that this thread has done."""
        return self._add(Call.EVENT, stream, place)

    @_in_turn
    def wait_event(self, name: str, event: int, stream: int, place: Place | None = None) -> None:
        """With HOST on both sides, this is how a thread starts, or is joined."""
        self._add(Call.WAIT_EVENT, stream, place, target=event, text=self._names[name])

    @_in_turn
    def group(self, group: Group, place: Place | None = None) -> int:
        self._groups.append(group)
        self._add(Call.GROUP, HOST, place, group=len(self._groups) - 1)
        return len(self._groups) - 1

    @_in_turn
    def transfers(
        self,
        group: int,
        parts: Sequence[Part],
        stream: int = DEFAULT_STREAM,
        place: Place | None = None,
        *,
        batch: bool = False,
    ) -> range:
        """Start one transfer, or a batch. Each part has a row."""
        first = len(self)
        for sends, peer, payload, region in parts:
            how = self._where(group, [region])
            if batch:
                how |= How.BATCHED | (How.JOINED if len(self) > first else How.PLAIN)
            call, text = Call.SEND if sends else Call.RECV, self._payloads[payload]
            self._unawaited.add(self._add(call, stream, place, how, group, peer, text))
            reads, writes = ([region], []) if sends else ([], [region])
            self._use(COMMUNICATION, reads, writes, NONE, place)
            if not sends and self._storages.role(region.storage) == Role.ACTIVATIONS:
                self.assign(region.storage, Role.BUFFERS)
        return range(first, len(self))

    @_in_turn
    def collective(
        self,
        group: int,
        payload: Payload,
        reads: Sequence[Region],
        writes: Sequence[Region],
        stream: int = DEFAULT_STREAM,
        place: Place | None = None,
        *,
        async_op: bool = False,
    ) -> int:
        """One without `async_op` needs no `wait`. A barrier is of the kind "barrier"."""
        how = self._where(group, [*reads, *writes]) | (How.ASYNC if async_op else How.PLAIN)
        row = self._add(Call.COLLECTIVE, stream, place, how, group, text=self._payloads[payload])
        self._use(COMMUNICATION, reads, writes, NONE, place)
        return row

    @_in_turn
    def wait(
        self,
        rows: Iterable[int],
        stream: int = DEFAULT_STREAM,
        place: Place | None = None,
        how: How = How.PLAIN,
    ) -> None:
        """`wait()` on the handle of these transfers, or of this collective."""
        for row in rows:
            self._unawaited.discard(row)
            self._add(Call.WAIT, stream, place, how, target=row)

    @_in_turn
    def mark(self, mark: Mark, stream: int = DEFAULT_STREAM, place: Place | None = None) -> None:
        self._marks.append(mark)
        self._add(Call.MARK, stream, place, target=len(self._marks) - 1)

    @_in_turn
    def label(self, region: Region, text: str) -> None:
        self._labels.append(Label(len(self), region, text))

    def gradient(self, transfer: int, of: Iterable[int], place: Place | None = None) -> None:
        """See `Gradient`. `of` is empty where the autograd graph does not show it."""
        self._gradients.append(Gradient(transfer, tuple(of), place))

    def activation(self, begin: int, end: int) -> None:
        """One was alive from `begin` until just before `end`, by any clock that runs forwards."""
        self._activations.append((begin, end))

    def gap(self, what: str, place: Place | None = None) -> None:
        self._gaps[Gap(what, place)] = None

    @_in_turn
    def exit(self) -> None:
        self._add(Call.EXIT, HOST, None)

    @_in_turn
    def finish(self, ending: Ending = "finished") -> RankCalls:
        return RankCalls(
            Rows(*np.array(self._rows).reshape(-1, _ROW).T.copy()),
            *self._storages.columns(),
            tuple(self._groups),
            tuple(self._payloads),
            tuple(self._names),
            tuple(self._places),
            frozenset(self._recorded_streams),
            tuple(self._marks),
            tuple(self._labels),
            tuple(self._gradients),
            tuple(self._activations),
            tuple(self._gaps),
            ending,
        )

    def _thread_number(self) -> int:
        if not hasattr(self._thread, "number"):
            self._thread.number = next(self._thread_numbers)
        number: int = self._thread.number
        return number

    def _add(
        self,
        call: Call,
        stream: int,
        place: Place | None,
        how: int = How.PLAIN,
        group: int = NONE,
        target: int = NONE,
        text: int = NONE,
        thread: int | None = None,
    ) -> int:
        row = len(self)
        require_at_most(row + 1, MAX_CALLS, "a rank's number of calls", place)
        thread = self._thread_number() if thread is None else thread
        self._rows.extend((call, how, thread, stream, group, target, text, self._places[place]))
        self._open = None
        return row

    def _where(self, group: int, regions: Sequence[Region]) -> int:
        if self._groups[group].backend == "nccl":
            self._storages.on_device.update(region.storage for region in regions)
        return How.ON_DEVICE if self._storages.any_on_device(regions) else How.PLAIN

    def _use(
        self,
        stream: int,
        reads: Sequence[Region],
        writes: Sequence[Region],
        name: int,
        place: Place | None,
    ) -> None:
        self._storages.use(len(self) - 1, stream, reads, writes, name, self._places[place])
