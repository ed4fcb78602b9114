"""A process group, and its transfers. torch's own functions still check the arguments."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pipeproof.core.calls import MONITORED, Backend, Group, Part, Payload, layout_of
from pipeproof.core.errors import InputError
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import CPU, answering, here, not_emulated, thread
from pipeproof.sources.recorder.comms.delivery import Delivery, bytes_of, deliver_to
from pipeproof.sources.recorder.comms.handles import Handle
from pipeproof.sources.recorder.exchange import Address, Lane, Post
from pipeproof.sources.recorder.job import Command
from pipeproof.sources.recorder.watch.lineage import Value, note_sent, overwrite
from pipeproof.sources.recorder.watch.storages import block_of, device_of, plain_parts

Transfer = tuple[bool, Tensor, int, int]  # whether it sends, the peer within the group, the tag


def wrong_call(cause: str) -> InputError:
    error = capture.now.objection = InputError(cause, here())
    return error


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def unwrapped(tensor: Tensor) -> Tensor:
    """The result of a functional collective stands for a plain tensor, once it is waited for."""
    if waiting := getattr(tensor, "trigger_wait", None):
        tensor = waiting()
    if next(plain_parts(tensor), None) is not tensor:
        what = "a meta tensor" if tensor.is_meta else f"a {type(tensor).__name__}"
        not_emulated(
            f"communicating {what if tensor.layout == torch.strided else 'a sparse tensor'}"
        )
    return tensor


class Channel:
    """One backend of a group."""

    def __init__(self, group: Group) -> None:
        now = capture.now
        self.group, self.number = group, now.writer.group(group, here())
        self.is_gloo = group.backend == "gloo" or (group.inherits and now.job.machine == "gloo")
        self.batches_apart = not (self.is_gloo or group.eager) and now.job.machine == "nccl"
        self.tags = 0  # that gloo has given to its collectives
        self.from_any: dict[int, Delivery] = {}  # by tag, the last receive that named no source

    def refused_by_gloo(self, payload: Payload, what: str) -> Payload:
        """On NCCL it is written down, since the recording may be judged for gloo as well."""
        if self.is_gloo:
            raise RuntimeError(f"gloo raises on {what}")
        return payload._replace(on_gloo=f"raises on {what}")

    def address(
        self, ranks: tuple[int, ...], source: int, *kind: object, sends: bool = False
    ) -> Address:
        lane = Lane((self.group.name, self.group.members, *kind), ranks)
        return Address(lane, capture.now.mail.number(lane, sends), source)


class NcclBackend:
    """What `_get_backend` gives. Code asks it for options and abilities."""

    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)
    supports_splitting = supports_coalescing = True
    supports_time_estimate = False
    eager_connect_single_device = perform_nocolor_split = answering()
    _set_default_timeout = _add_ephemeral_timeout = _set_sequence_number_for_group = answering()
    comm_split_count = answering(0)
    supports_tensor_alloc = answering(False)

    class Options(SimpleNamespace):
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, name: object, *rest: object) -> None:
        if rest:
            not_emulated("a bare ProcessGroupNCCL")
        self.name, self.options = answering(name), self.Options()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_args, **_kwargs: not_emulated(f"ProcessGroupNCCL.{name}")


class TransferGroup(dist.ProcessGroup):
    """The methods are torch's; a rank in their arguments counts within the group."""

    bound_device_id: Any = None

    def __init__(self, name: str, members: tuple[int, ...], store: Any, about: str) -> None:
        super().__init__(members.index(capture.now.rank), len(members))  # type: ignore[call-arg]
        self.members, self._name, self._store, self._about = members, name, store, about
        self.channels: dict[Backend, Channel] = {}
        self._batch: list[Transfer] | None = None
        self._held: list[Handle] = []  # of the collectives that are being coalesced

    def channel_for(self, tensors: Sequence[Tensor]) -> Channel:
        now = capture.now
        if not thread.watched:
            raise wrong_call("a process or thread that pipeproof does not watch uses a group")
        now.communicated = True
        now.progress += 1
        on_gpu = not tensors or device_of(tensors[0]) != CPU
        if len(self.channels) > 1:
            return self.channels["nccl" if on_gpu and tensors else "gloo"]
        (channel,) = self.channels.values()
        # A function may be written for the CPU, and be meant for NCCL.
        if not (on_gpu or channel.is_gloo) and isinstance(now.job.entry, Command):
            raise RuntimeError("No backend type associated with device type cpu")
        return channel

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Any:
        return self._transfer((True, unwrapped(tensors[0]), peer, tag))

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Any:
        earlier = self.channel_for(tensors).from_any.get(tag)
        if earlier and not earlier.awaited:
            cause = "on gloo this receive may overtake an earlier one that names no source"
            capture.now.writer.gap(cause, here())
        return self._transfer((False, unwrapped(tensors[0]), peer, tag))

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Any:
        if self.size() != 2:
            cause = "a receive from any rank depends on timing, and NCCL has none; give it a `src`"
            raise wrong_call(cause)
        channel = self.channel_for(tensors)
        if isinstance(capture.now.job.entry, Command) and not channel.is_gloo:
            raise RuntimeError("ProcessGroupNCCL does not support recvAnysource")
        if channel.is_gloo and not tensors[0].numel():
            raise RuntimeError("gloo raises on an empty receive from any rank")
        handle = self._transfer((False, unwrapped(tensors[0]), 1 - self.rank(), tag))
        if handle and channel.is_gloo:
            (channel.from_any[tag],) = handle.deliveries
        return handle

    def _transfer(self, transfer: Transfer) -> Handle | None:
        _, tensor, peer, _ = transfer
        if not 0 <= peer < self.size():
            rank = capture.now.rank
            raise wrong_call(f"rank {rank} names peer {peer}, in a group of {self.size()} ranks")
        channel = self.channel_for([tensor])
        if channel.is_gloo and not tensor.is_contiguous():
            raise RuntimeError("ProcessGroupGloo::send and recv take only contiguous tensors")
        if channel.group.backend == "gloo" and device_of(tensor) != CPU:
            capture.now.writer.gap("gloo cannot send or receive a tensor that is on a GPU", here())
        region = block_of(tensor).region(tensor)
        if region.end - region.begin != tensor.nbytes:
            raise ValueError("Tensors for P2P must be non-overlapping and dense")
        if self._batch is not None and not channel.is_gloo:
            self._batch.append(transfer)
            return None
        handle = self._start(channel, [transfer], batch=False)
        handle.keeps, handle.source = [tensor], peer
        return handle

    def _signal_through_first_member(self, channel: Channel) -> None:
        """gloo's monitored barrier. It is made of transfers, whose tags the user's may have too."""
        there, back = channel.tags, channel.tags + 1
        channel.tags += 2
        rounds = [[(True, 0, there), (False, 0, back)]]
        if self.rank() == 0:
            others = range(1, self.size())
            rounds = [[(False, peer, there) for peer in others], [(True, p, back) for p in others]]
        for ends in rounds:
            handles = []
            for sends, peer, tag in ends:
                signal = torch.empty(1, dtype=torch.int32, device="cpu")
                transfer = sends, signal, peer, tag
                handles.append(self._start(channel, [transfer], batch=False, kind=MONITORED))
            for handle in handles:
                handle.wait()

    def _part(self, channel: Channel, transfer: Transfer, kind: str) -> Part:
        sends, tensor, peer, tag = transfer
        payload = _payload(tensor, tag)._replace(kind=kind)
        if tag < 0:
            payload = channel.refused_by_gloo(payload, "a negative tag")
        elif peer == self.rank():
            payload = channel.refused_by_gloo(payload, "a transfer from a rank to itself")
        return Part(sends, self.members[peer], payload, block_of(tensor).region(tensor))

    def _start(
        self, channel: Channel, transfers: Sequence[Transfer], *, batch: bool, kind: str = ""
    ) -> Handle:
        now = capture.now
        parts = [self._part(channel, transfer, kind) for transfer in transfers]
        now.steps.before_call()
        now.training |= not kind
        for (_, tensor, _, _), part in zip(transfers, parts, strict=True):
            deliver_to(block_of(tensor), part.region)
        rows = now.writer.transfers(channel.number, parts, thread.stream, here(), batch=batch)
        calls, posts, receives = [], [], []
        for row, (sends, tensor, _, tag), part in zip(rows, transfers, parts, strict=True):
            ends = (now.rank, part.peer) if sends else (part.peer, now.rank)
            lane = batch and channel.batches_apart, tag * channel.is_gloo
            calls.append(channel.address(ends, ends[0], *lane, sends=sends))
            if not sends:
                receives.append((row, tensor, part, calls[-1]))
                continue
            posts.append(Post(calls[-1], bytes_of([tensor], as_they_lie=True), 1))
            if of := note_sent(block_of(tensor), part.region, row):
                now.writer.gradient(row, sorted(of))
        if posts:
            now.mail.post(posts)
        deliveries = []
        for row, tensor, part, address in receives:
            overwrite(block_of(tensor), part.region, [Value(received=row)])
            deliveries.append(Delivery([address], [tensor], as_they_lie=True))
        handle = Handle(rows, calls, deliveries, on_host=channel.is_gloo)
        handle.is_transfer, handle.is_gloo = True, channel.is_gloo
        return handle

    def _start_coalescing(self, device: object) -> None:
        self._batch, self._held = [], []

    def _end_coalescing(self, device: object) -> Any:
        batch, self._batch = self._batch, None
        held, self._held = self._held, []
        if batch:
            held.append(self._start(self.channel_for([batch[0][1]]), batch, batch=True))
        return held[0] if len(held) == 1 else Handle.of_all(held)

    def name(self) -> str:
        return "nccl" if "nccl" in self.channels else "gloo"

    _get_backend_name = name

    def getBackendName(self) -> str:
        """For torch's C++. On hearing "gloo", DDP's logger would ask for the real backend."""
        return "nccl" if "nccl" in self.channels else "recorded gloo"

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._about

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        gpu, cpu = torch.device("cuda"), torch.device("cpu")
        return [cpu, gpu] if "gloo" in self.channels else [gpu]

    def _get_backend(self, device: torch.device) -> Any:
        if device.type == "cpu" and "gloo" not in self.channels:
            raise RuntimeError("No backend type associated with device type cpu")
        name = "gloo" if device.type == "cpu" else self.name()
        return NcclBackend(name)

    def get_group_store(self) -> Any:
        return self._store

    shutdown = abort = _set_sequence_number_for_group = answering()
    _get_sequence_number_for_group = answering(0)


def _payload(tensor: Tensor, tag: int) -> Payload:
    layout = layout_of(tensor.shape, tensor.stride())
    contents = tensor.numel(), dtype_name(tensor), tensor.element_size()
    return Payload(*contents, layout, tag, shape=tuple(tensor.shape))
