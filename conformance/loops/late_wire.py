"""Transfers over gloo that end as late as NCCL's may, so that a missing wait changes the numbers.

A receive's buffer holds NaN until it is waited for, and a send's must not change until then.
As on a stream, waiting for a transfer also ends those before it: the batches of a group share
a stream, and a lone transfer has that of its group and peer.
"""

from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d


@dataclass(eq=False)
class _Transfer:
    work: dist.Work
    theirs: torch.Tensor  # the caller's memory
    ours: torch.Tensor  # what gloo reads or writes
    is_send: bool

    def end(self, patience: timedelta) -> None:
        self.work.wait(patience)
        if not self.is_send:
            self.theirs.copy_(self.ours)
        elif not torch.allclose(self.theirs, self.ours, 0, 0, equal_nan=True):
            raise RuntimeError("a buffer changed while it was being sent")


@dataclass(eq=False)
class _Handle:
    wire: "LateWire"
    stream: deque[_Transfer]
    last: _Transfer

    def wait(self) -> bool:
        self.wire.waits += 1
        while self.last in self.stream:
            self.stream.popleft().end(self.wire.patience)
        return True


class LateWire:
    """Takes the place of torch.distributed's transfers in this process."""

    def __init__(self, patience: timedelta) -> None:
        self.patience, self.waits = patience, 0
        self._streams: dict[object, deque[_Transfer]] = defaultdict(deque)
        self._in_batch = False
        for name, is_send in (("send", True), ("recv", False)):
            real = getattr(dist.ProcessGroup, name)
            setattr(dist.ProcessGroup, name, self._transferring(real, is_send))
        dist.batch_isend_irecv = partial(self._batch, distributed_c10d.batch_isend_irecv)

    def synchronize(self) -> None:
        self.waits += 1
        for stream in self._streams.values():
            while stream:
                stream.popleft().end(self.patience)

    def _transferring(self, real, is_send: bool):
        def transfer(group, tensors, peer, tag):
            theirs = tensors[0].data
            ours = theirs.clone(memory_format=torch.contiguous_format)
            if not is_send and theirs.is_floating_point():
                theirs.fill_(torch.nan)
            stream = self._streams[group.group_name, None if self._in_batch else peer]
            stream.append(_Transfer(real(group, [ours], peer, tag), theirs, ours, is_send))
            return _Handle(self, stream, stream[-1])

        return transfer

    def _batch(self, real, operations):
        """NCCL gives one handle for the whole batch."""
        self._in_batch = True
        handles = real(operations)
        self._in_batch = False
        return handles[-1:]
