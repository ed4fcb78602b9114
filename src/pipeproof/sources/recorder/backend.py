"""A torch.distributed process group that writes calls down instead of making them.

torch's own functions still check the arguments and translate the ranks, however they are imported.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from pipeproof.core.errors import InputError
from pipeproof.sources.recorder.buffers import View
from pipeproof.sources.recorder.journal import Group, Journal, Message
from pipeproof.sources.recorder.places import Passed, caller, enclosing_batch

BACKEND = "recorded"
_LARGEST_PAYLOAD = 2**20
_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}

# A communicator, a sender, a receiver (None in a collective), and the number of the message.
Address = tuple[str, int, int | None, int]


@dataclass
class Tape:
    """One run of one rank. Integers really travel, since they carry shapes and pickled objects."""

    journal: Journal
    passed: Passed
    mail: Mapping[Address, bytes]  # what the ranks sent when they last ran
    sent: dict[Address, bytes] = field(default_factory=dict)
    read: dict[Address, bytes | None] = field(default_factory=dict)
    counts: Counter[Hashable] = field(default_factory=Counter)
    cut_short: bool = False

    @property
    def lacks_a_message(self) -> bool:
        return self.cut_short or None in self.read.values()

    def number(self, lane: Hashable) -> int:
        self.counts[lane] += 1
        return self.counts[lane]

    def post(self, address: Address, tensors: Sequence[Tensor]) -> None:
        self.sent[address] = b"".join(
            t.detach().contiguous().numpy().tobytes() for t in tensors if _travels(t)
        )

    def fetch(self, address: Address, like: Tensor, part: int = 0, parts: int = 1) -> Tensor:
        """What was posted there, or one of its equal parts; zeros if that does not fit."""
        if _travels(like):
            payload = self.read[address] = self.mail.get(address)
            if payload and len(payload) == like.nbytes * parts:
                values = torch.frombuffer(bytearray(payload), dtype=like.dtype)
                return values.reshape(parts, *like.shape)[part]
        return torch.zeros_like(like)


def buffer_of(tensor: Tensor) -> Hashable:
    """The same for a tensor and its `detach()`. It does not keep the memory alive."""
    storage = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
    width = tensor.element_size()
    strides = (*(stride * width for stride in tensor.stride()), 1)
    return View(storage, int(tensor.storage_offset()) * width, (*tensor.shape, width), strides)


def _travels(tensor: Tensor) -> bool:
    whole = not (tensor.is_floating_point() or tensor.is_complex() or tensor.is_meta)
    return whole and tensor.nbytes <= _LARGEST_PAYLOAD


def _contents(tensors: Sequence[Tensor]) -> str:
    return f"{sum(tensor.numel() for tensor in tensors)} x {_dtype(tensors[0])}"


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _shares(tensor: Tensor, rows: list[int], ranks: int) -> list[int]:
    row = tensor.shape[1:].numel()
    return [count * row for count in rows] or [tensor.numel() // ranks] * ranks


def _reduction(options: Any) -> str:
    return "sum" if options is None else str(getattr(options, "reduceOp", options).op.name).lower()


class Handle(dist.Work):
    def __init__(self, journal: Journal, position: int, tensors: Sequence[Tensor], peer: int = -1):
        super().__init__()
        self._journal, self._position, self._tensors, self._peer = journal, position, tensors, peer

    def wait(self, timeout: object = None) -> bool:
        self._journal.wait(self._position)
        return True

    def is_completed(self) -> bool:
        """Polling counts as waiting: the code goes on as it would once the answer is yes."""
        return self.wait()

    def get_future(self) -> Any:
        self.wait()
        future: Any = torch.futures.Future()
        future.set_result(list(self._tensors))
        return future

    def _source_rank(self) -> int:
        return self._peer


class RecordingGroup(dist.ProcessGroup):
    """The methods are torch's; a rank in their arguments counts within the group."""

    def __init__(self, tape: Tape, group: Group, name: str) -> None:
        super().__init__(group.members.index(tape.journal.rank), len(group.members))  # type: ignore[call-arg]
        self._tape, self._group, self._name = tape, group, name

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Handle:
        return self._transfer(tensors[0], peer, tag, sends=True)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Handle:
        return self._transfer(tensors[0], peer, tag, sends=False)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Handle:
        if self.size() != 2:
            cause = "a receive from any rank depends on timing, and NCCL has none; give it a `src`"
            raise self._wrong_call(cause)
        return self._transfer(tensors[0], 1 - self.rank(), tag, sends=False)

    def _wrong_call(self, cause: str) -> InputError:
        error = self._tape.journal.objection = InputError(cause, caller(self._tape.passed))
        return error

    def _transfer(self, tensor: Tensor, index: int, tag: int, *, sends: bool) -> Handle:
        tape, journal = self._tape, self._tape.journal
        place = caller(tape.passed)
        if not 0 <= index < self.size():
            cause = f"rank {journal.rank} names peer {index}, in a group of {self.size()} ranks"
            raise self._wrong_call(cause)
        peer = self._group.members[index]
        message = Message(_contents([tensor]), sends, peer)
        position = journal.transfer(
            self._group, message, buffer_of(tensor), place, batch=enclosing_batch(), tag=tag
        )
        comm = journal.calls[position].comm
        number = tape.number((comm, peer, sends))
        if sends:
            tape.post((comm, journal.rank, peer, number), [tensor])
        else:
            tensor.data.copy_(tape.fetch((comm, peer, journal.rank, number), tensor))
        return Handle(journal, position, [tensor], index)

    def _collective(
        self, kind: str, contents: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> tuple[Handle, list[Address]]:
        """Its handle, and the address of each member's inputs."""
        tape, journal = self._tape, self._tape.journal
        buffer = next(map(buffer_of, [*inputs, *outputs]), None)
        position = journal.collective(self._group, kind, contents, buffer, caller(tape.passed))
        comm = journal.calls[position].comm
        number = tape.number(comm)
        addresses: list[Address] = [(comm, rank, None, number) for rank in self._group.members]
        tape.post(addresses[self.rank()], inputs)
        return Handle(journal, position, outputs), addresses

    def _reduce(self, kind: str, tensors: list[Tensor], options: Any) -> Handle:
        how = _reduction(options)
        handle, addresses = self._collective(
            f"{kind} ({how})", _contents(tensors), tensors, tensors
        )
        if len(tensors) == 1 and _travels(tensors[0]) and how in _REDUCTIONS:
            theirs = addresses[: self.rank()] + addresses[self.rank() + 1 :]
            values = [self._tape.fetch(address, tensors[0]) for address in theirs]
            tensors[0].copy_(reduce(_REDUCTIONS[how], values, tensors[0]))
        return handle

    def _gather(self, kind: str, contents: str, outputs: Sequence[Tensor], own: Tensor) -> Handle:
        handle, addresses = self._collective(kind, contents, [own], outputs)
        for index, (output, address) in enumerate(zip(outputs, addresses, strict=False)):
            mine = index == self.rank() and own.numel() == output.numel()
            output.data.copy_(own.view_as(output) if mine else self._tape.fetch(address, output))
        return handle

    def _root(self, options: Any) -> int:
        return self._group.members[int(options.rootRank)]

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Handle:  # type: ignore[override]
        return self._reduce("all_reduce", tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Handle:
        return self._reduce("all_reduce", tensors, opts)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Handle:  # type: ignore[override]
        return self._reduce(f"reduce to rank {self._root(opts)}", tensors, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Handle:  # type: ignore[override]
        kind, is_root = f"broadcast from rank {self._root(opts)}", opts.rootRank == self.rank()
        handle, addresses = self._collective(kind, _contents(tensors), tensors * is_root, tensors)
        if not is_root and _travels(tensors[0]):
            tensors[0].copy_(self._tape.fetch(addresses[opts.rootRank], tensors[0]))
            # DDP's reducer, in C++, broadcasts indices and would crash the process on zeros.
            came = len(self._tape.read[addresses[opts.rootRank]] or b"") == tensors[0].nbytes
            if not came and sys._getframe(1).f_code.co_name != "broadcast":
                self._tape.cut_short = True
                raise RuntimeError("the root makes no such broadcast")
        return handle

    def allgather(self, outputs: Any, inputs: list[Tensor], opts: Any = None) -> Handle:  # type: ignore[override]
        return self._gather("all_gather", _contents(outputs[0]), outputs[0], inputs[0])

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Handle:
        pieces = output.data.view(self.size(), -1).unbind()
        return self._gather("all_gather", _contents([output]), pieces, own.reshape(-1))

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Handle:
        return self._blank("all_gather", _contents(outputs), inputs, outputs)

    def gather(self, outputs: Any, inputs: list[Tensor], opts: Any) -> Handle:  # type: ignore[override]
        kind = f"gather to rank {self._root(opts)}"
        return self._gather(kind, _contents(inputs), outputs[0] if outputs else [], inputs[0])

    def scatter(self, outputs: list[Tensor], inputs: Any, opts: Any) -> Handle:  # type: ignore[override]
        kind, pieces = f"scatter from rank {self._root(opts)}", inputs[0] if inputs else []
        handle, addresses = self._collective(kind, _contents(outputs), pieces, outputs)
        piece = self._tape.fetch(addresses[opts.rootRank], outputs[0], self.rank(), self.size())
        outputs[0].data.copy_(piece)
        return handle

    def reduce_scatter(self, outputs: list[Tensor], inputs: Any, opts: Any = None) -> Handle:  # type: ignore[override]
        return self.reduce_scatter_single_coalesced(outputs, inputs[0], opts)

    def reduce_scatter_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Handle:
        return self.reduce_scatter_single_coalesced([output], [own], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None
    ) -> Handle:
        kind = f"reduce_scatter ({_reduction(opts)})"
        return self._blank(kind, _contents(inputs), inputs, outputs)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Handle:
        handle = self._blank("all_to_all", _dtype(inputs[0]), inputs, outputs)
        self._note_shares([t.numel() for t in inputs], [t.numel() for t in outputs])
        return handle

    def all_to_all_single(
        self, output: Tensor, own: Tensor, gets: list[int], gives: list[int], opts: Any = None
    ) -> Handle:
        handle, addresses = self._collective("all_to_all", _dtype(own), [own], [output])
        self._note_shares(_shares(own, gives, self.size()), _shares(output, gets, self.size()))
        if gets or gives:
            output.data.zero_()
            return handle
        for piece, address in zip(output.data.view(self.size(), -1), addresses, strict=True):
            piece.copy_(self._tape.fetch(address, piece, self.rank(), self.size()))
        return handle

    def _note_shares(self, given: list[int], expected: list[int]) -> None:
        journal = self._tape.journal
        (message,) = journal.calls[-1].messages
        for peer, gives, gets in zip(self._group.members, given, expected, strict=True):
            message.shares += [(journal.rank, peer, gives), (peer, journal.rank, gets)]

    def barrier(self, opts: Any = None) -> Handle:
        return self._blank("barrier", "all members", [], [])

    def _blank(
        self, kind: str, contents: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Handle:
        for output in outputs:
            output.data.zero_()
        return self._collective(kind, contents, inputs, outputs)[0]

    # The same methods under the names that they have in other releases of torch.
    _allgather_base = all_gather_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]
