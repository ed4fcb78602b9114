"""What a call returns: its handle, and the handle's future."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import Variable

from pipeproof.core.calls import How
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import here, thread
from pipeproof.sources.recorder.comms.delivery import Delivery
from pipeproof.sources.recorder.cuda.streams import Stream, current_stream
from pipeproof.sources.recorder.exchange import Address, Answer, Want

_MOST_POLLS = 50  # after so many, the code is taken to spin until the answer is yes


def _waits_block() -> bool:
    value = os.environ.get("TORCH_NCCL_BLOCKING_WAIT", os.environ.get("NCCL_BLOCKING_WAIT", ""))
    return value.lower() in ("1", "y", "yes", "t", "true")


class Handle(dist.Work):
    def __init__(
        self,
        rows: Sequence[int] = (),
        calls: Sequence[Address] = (),
        deliveries: Sequence[Delivery] = (),
        *,
        on_host: bool = False,
    ) -> None:
        super().__init__()
        self._owner = capture.now
        self._rows, self._calls, self.deliveries = rows, calls, deliveries
        self._on_host = on_host
        self._polls, self._awaited = 0, False
        self.is_transfer = False
        self.is_gloo = False
        # It has no future, never says that it is completed, and may fill its output at each wait.
        self.is_gloo_reduce_scatter = False
        self.source = -1
        self.keeps: Sequence[Tensor] = ()  # as long as it lives
        self.guards: Sequence[Tensor] = ()  # until it is waited for

    @property
    def is_gloo_transfer(self) -> bool:
        return self.is_gloo and self.is_transfer

    @classmethod
    def of_all(cls, handles: Sequence["Handle"]) -> "Handle":
        whole = cls(
            [row for handle in handles for row in handle._rows],
            [call for handle in handles for call in handle._calls],
            [delivery for handle in handles for delivery in handle.deliveries],
        )
        whole.guards = [tensor for handle in handles for tensor in handle.guards]
        return whole

    def __del__(self) -> None:
        if self.is_transfer and not self._awaited:
            for row in self._rows:
                self._owner.writer.drop(row, self._owner.lines.here())

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self.is_gloo_transfer and self._awaited:
            self._owner.writer.gap("a second wait() for a transfer hangs on gloo", here())
        if self.is_gloo_reduce_scatter and self._awaited:
            self._owner.writer.gap("on gloo each wait() for a reduce_scatter writes again", here())
        self._wait(How.ON_HOST if timeout or _waits_block() else How.PLAIN)
        return True

    def synchronize(self) -> None:
        self._wait(How.PLAIN)

    block_current_stream = synchronize

    def _wait(self, how: How) -> None:
        self._owner.writer.wait(self._rows, thread.stream, here(), how)
        self._awaited = True
        for delivery in self.deliveries:
            delivery.complete(Want.NOW if how or self._on_host else Want.SOON)
        self.guards = ()

    def is_completed(self) -> bool:
        """Yes as soon as it could be so, since the code is to be judged on what follows a yes."""
        if self.is_gloo_transfer and self._awaited:
            return True
        self._polls += 1
        self._owner.progress += 1
        never = self.is_gloo_transfer or self.is_gloo_reduce_scatter
        if self._polls <= _MOST_POLLS and (
            never or self._owner.mail.ask(Want.PARTNERS, self._calls).answer == Answer.LATER
        ):
            return False
        if never:
            until = "until wait()" if self.is_gloo_transfer else "for a reduce_scatter"
            self._owner.writer.gap(f"on gloo is_completed() stays false {until}", here())
        self._wait(How.POLLED)
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> list[Tensor]:
        return list(self.keeps)

    def get_future(self) -> Any:
        if self.is_gloo_transfer or self.is_gloo_reduce_scatter:
            raise RuntimeError("on gloo a transfer or a reduce_scatter has no future")
        future = _Future(self.result(), self.synchronize, self.is_gloo)
        if self._owner.graphs.running:
            # DDP waits for its futures in C++, where that cannot be seen, as the backward ends.
            Variable._execution_engine.queue_callback(future.wait)
        return future

    def _source_rank(self) -> int:
        return self.source

    source_rank = _source_rank


class _Future(torch.futures.Future[Any]):
    """As on a GPU it is complete at once, and waiting for it orders the current stream."""

    def __init__(self, value: object, join: Callable[[], object], is_gloo: bool = False) -> None:
        super().__init__()
        self._join, self._is_gloo = join, is_gloo
        self.set_result(value)

    def wait(self) -> Any:
        self._join()
        return self.value()

    def then(self, callback: Callable[[Any], Any]) -> Any:
        # The join below holds the host. That does no harm in a backward, which ends with a wait.
        if self._is_gloo and not capture.now.graphs.running:
            cause = "gloo runs a future's callback on a thread of its own, which is not emulated"
            capture.now.writer.gap(cause, here())
        with Stream() as side:
            self._join()
            value = callback(self)
        future = _Future(value, lambda: current_stream().wait_stream(side))
        if capture.now.graphs.running:
            Variable._execution_engine.queue_callback(future.wait)
        return future

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self.then(callback)


def wait_all(futures: Sequence[Any]) -> list[Any]:
    return [future.wait() for future in futures]


def collect_all(original: Any, futures: Sequence[Any]) -> Any:
    if not all(isinstance(future, _Future) for future in futures):
        return original(futures)
    return _Future(list(futures), lambda: wait_all(futures), any(f._is_gloo for f in futures))
