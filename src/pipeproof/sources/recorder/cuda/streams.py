"""Streams and events. They run nothing, and only write down what would wait for what."""

import time
from functools import partial
from itertools import count
from typing import Any

import torch

from pipeproof.core.calls import DEFAULT_STREAM, DEVICE, HOST
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import here, put, thread
from pipeproof.sources.recorder.comms.delivery import after_host_wait

_numbers = count(DEFAULT_STREAM + 1)


class Event:
    def __init__(self, *_args: object, **_kwargs: object) -> None:
        self._row: int | None = None
        self._time = 0.0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", capture.now.gpu)

    def record(self, stream: "Stream | None" = None) -> None:
        self._row = capture.now.writer.event(_number_of(stream), here())
        self._time = time.perf_counter()

    def wait(self, stream: "Stream | None" = None) -> None:
        self.hold(_number_of(stream), "wait_event()")

    def synchronize(self) -> None:
        self.hold(HOST, "Event.synchronize()")
        after_host_wait()

    def query(self) -> bool:
        """The code goes on as it would once the answer is yes."""
        self.hold(HOST, "Event.query()")
        return True

    def elapsed_time(self, end: "Event") -> float:
        return max(1000 * (end._time - self._time), 1e-3)

    def hold(self, stream: int, name: str) -> None:
        if self._row is not None:
            capture.now.writer.wait_event(name, self._row, stream, here())


class Stream:
    device_type = 1  # CUDA's, in torch's numbering

    def __init__(
        self, device: Any = None, priority: int = 0, stream_id: int | None = None, **_: object
    ) -> None:
        self.priority = priority
        self.stream_id = self.cuda_stream = next(_numbers) if stream_id is None else stream_id
        self.device_index = capture.now.gpu
        self._before: list[int] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.stream_id == self.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def __enter__(self) -> "Stream":
        self._before.append(thread.stream)
        switch_to(self.stream_id)
        return self

    def __exit__(self, *_error: object) -> None:
        switch_to(self._before.pop())

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.device_index)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, other: "Stream") -> None:
        other.record_event().hold(self.stream_id, "wait_stream()")

    def synchronize(self) -> None:
        capture.now.writer.synchronize("Stream.synchronize()", self.stream_id, here())
        after_host_wait()

    def query(self) -> bool:
        capture.now.writer.synchronize("Stream.query()", self.stream_id, here())
        return True

    def is_capturing(self) -> bool:
        return False


def _number_of(stream: Stream | None) -> int:
    return thread.stream if stream is None else stream.stream_id


def current_stream(device: object = None) -> Stream:
    return Stream(stream_id=thread.stream)


def _set_stream(stream: Stream | None) -> None:
    switch_to(_number_of(stream))


def switch_to(stream: int) -> None:
    thread.stream = stream
    node = torch._C._autograd._get_sequence_nr()
    if thread.switches and thread.switches[-1][0] == node:
        thread.switches.pop()
    if stream != (thread.switches[-1][1] if thread.switches else DEFAULT_STREAM):
        thread.switches.append((node, stream))


def _synchronize(device: object = None, name: str = "torch.cuda.synchronize()") -> None:
    if thread.watched:
        capture.now.writer.synchronize(name, DEVICE, here())
        after_host_wait(everything=True)


def _generic(real: Any, ours: Any) -> Any:
    """`torch.Stream` and `torch.Event` serve every kind of device."""

    class Kind(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real | ours)

    def make(_cls: type, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device", args[0] if args else None)
        on_gpu = not isinstance(device, str | torch.device) or torch.device(device).type == "cuda"
        return (ours if on_gpu else real)(*args, **kwargs)

    return Kind(real.__name__, (), {"__new__": make, "__module__": "torch"})


def install() -> None:
    for module in (torch.cuda, torch.cuda.streams):
        put(module, Stream=Stream, Event=Event)
    for module in (torch.cuda, torch.accelerator):
        put(module, current_stream=current_stream, set_stream=_set_stream, synchronize=_synchronize)
    for module in (torch.cuda, torch.cuda.memory, torch.accelerator, torch.accelerator.memory):
        put(module, empty_cache=partial(_synchronize, name="empty_cache()"))  # as cudaFree does
    put(torch.cuda, default_stream=lambda device=None: Stream(stream_id=DEFAULT_STREAM))
    put(torch, Stream=_generic(torch.Stream, Stream), Event=_generic(torch.Event, Event))
