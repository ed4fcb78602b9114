"""Collectives. Each member posts what it gives, and works out its own result, in rank order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pipeproof.core.calls import Payload, Role
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import here, not_emulated, thread
from pipeproof.sources.recorder.comms import gloo
from pipeproof.sources.recorder.comms.delivery import Combine, Delivery, bytes_of, deliver_to
from pipeproof.sources.recorder.comms.gloo import Demands, Tensors
from pipeproof.sources.recorder.comms.group import TransferGroup, dtype_name, unwrapped
from pipeproof.sources.recorder.comms.handles import Handle
from pipeproof.sources.recorder.comms.reductions import cut, reduction, reduction_name
from pipeproof.sources.recorder.exchange import Post
from pipeproof.sources.recorder.watch.lineage import overwrite
from pipeproof.sources.recorder.watch.storages import block_of

_ALL = -1  # in place of the member that a piece is for


class RecordedGroup(TransferGroup):
    def _collective(
        self,
        payload: Payload,
        options: Any,
        inputs: Tensors,
        outputs: Tensors,
        demands: Demands,
        *,
        pieces: dict[int, Tensors] | None = None,
        root: int | None = None,
        combine: Combine = list,
    ) -> Handle:
        """`pieces` are what each member gets, if not all of `inputs`. Only a `root` gives any."""
        now, me = capture.now, self.rank()
        channel = self.channel_for([*inputs, *outputs])
        if not channel.is_gloo and not all(map(_is_contiguous, inputs)):
            raise ValueError("Tensors must be contiguous")
        if refused := gloo.refusal([*inputs, *outputs], reduction_name(options), demands):
            payload = channel.refused_by_gloo(payload, refused)
        elif self.size() > 1 and (misread := gloo.misreading(demands)):
            payload = payload._replace(on_gloo=f"gives wrong values, and no error, for {misread}")
        channel.tags += demands.tags
        now.steps.before_call()
        uses = [[(block_of(t), block_of(t).region(t)) for t in side] for side in (inputs, outputs)]
        for block, region in (*uses[0], *uses[1]):
            deliver_to(block, region)
        is_async = bool(getattr(options, "asyncOp", True))
        reads, writes = ([region for _, region in side] for side in uses)
        named = payload._replace(kind=payload.kind + thread.carrying, layout=gloo.layout(demands))
        row = now.writer.collective(
            channel.number, named, reads, writes, thread.stream, here(), async_op=is_async
        )
        call = channel.address(self.members, me)
        given = {_ALL: inputs} if pieces is None else pieces
        now.mail.post(
            Post(call._replace(piece=to), bytes_of(piece), self.size() if to == _ALL else 1)
            for to, piece in (given.items() if root in (None, me) else ())
        )
        for block, region in uses[1]:
            overwrite(block, region)
            if block.role is None and payload.kind == "all_gather":
                block.assign(Role.BUFFERS)
        sources = range(self.size()) if root is None else [root]
        piece = _ALL if pieces is None else me
        wanted = [call._replace(source=source, piece=piece) for source in sources]
        is_barrier = payload.kind == "barrier"
        deliveries = [Delivery(wanted, outputs, combine)] if outputs or is_barrier else []
        handle = Handle([row] * is_async, [call], deliveries, on_host=channel.is_gloo or is_barrier)
        handle.keeps, handle.guards, handle.is_gloo = outputs, inputs, channel.is_gloo
        if self._batch is not None:
            self._held.append(handle)
        return handle

    def _root(self, options: Any) -> tuple[int, int]:
        """Within the group, and in the world."""
        index = options if isinstance(options, int) else int(options.rootRank)
        return index, self.members[index]

    def allreduce(self, tensors: Any, opts: Any = None) -> Handle:  # type: ignore[override]
        tensors = _listed(tensors)
        return self._all_reduce(tensors, opts, Demands(in_place=tensors))

    def allreduce_coalesced(self, tensors: Any, opts: Any = None) -> Handle:
        tensors = _listed(tensors)
        return self._all_reduce(tensors, opts, Demands([[((), t.dtype) for t in tensors]]))

    def _all_reduce(self, tensors: Tensors, opts: Any, demands: Demands) -> Handle:
        payload = _payload(f"all_reduce ({reduction_name(opts)})", tensors)
        combine = reduction(opts, tensors)
        return self._collective(payload, opts, tensors, tensors, demands, combine=combine)

    def reduce(self, tensors: Any, opts: Any) -> Handle:  # type: ignore[override]
        tensors, (index, root) = _listed(tensors), self._root(opts)
        payload = _payload(f"reduce to rank {root} ({reduction_name(opts)})", tensors)
        outputs = tensors if index == self.rank() else []
        pieces: dict[int, Tensors] = {index: tensors}
        demands, combine = Demands(in_place=tensors), reduction(opts, tensors)
        return self._collective(
            payload, opts, tensors, outputs, demands, pieces=pieces, combine=combine
        )

    def broadcast(self, tensors: Any, opts: Any) -> Handle:  # type: ignore[override]
        tensors, (index, root) = _listed(tensors), self._root(opts)
        payload = _payload(f"broadcast from rank {root}", tensors)
        demands = Demands(in_place=tensors)
        if index != self.rank():
            return self._collective(payload, opts, [], tensors, demands, pieces={}, root=index)
        pieces: dict[int, Tensors] = {to: tensors for to in range(self.size()) if to != index}
        handle = self._collective(payload, opts, tensors, [], demands, pieces=pieces, root=index)
        handle.keeps = tensors
        return handle

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Handle:
        outputs = _listed(outputs if isinstance(inputs, Tensor) else outputs[0])
        self._require_one_each(outputs)
        inputs = _listed(inputs)
        demands = Demands(gloo.alike(*inputs, *outputs))
        return self._collective(_payload("all_gather", outputs), opts, inputs, outputs, demands)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Handle:
        return self.all_gather_single_coalesced([output], [own], opts)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Handle:
        outputs, inputs = _listed(outputs), _listed(inputs)
        self._require_multiples(outputs, inputs, "output")
        sizes = [tensor.nbytes for tensor in inputs]

        def combine(given: Sequence[bytes]) -> list[bytes]:
            return [b"".join(parts) for parts in zip(*(cut(g, sizes) for g in given), strict=True)]

        payload = _payload("all_gather", outputs)
        demands = Demands(gloo.shares(outputs, inputs, self.size()))
        return self._collective(payload, opts, inputs, outputs, demands, combine=combine)

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Handle:  # type: ignore[override]
        inputs, (index, root) = _listed(inputs), self._root(opts)
        outputs = _listed(outputs[0]) if outputs else []
        payload = _payload(f"gather to rank {root}", inputs)
        demands = Demands(gloo.alike(*inputs, *outputs))
        return self._collective(payload, opts, inputs, outputs, demands, pieces={index: inputs})

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Handle:  # type: ignore[override]
        outputs, (index, root) = _listed(outputs), self._root(opts)
        inputs = _listed(inputs[0]) if inputs else []
        payload = _payload(f"scatter from rank {root}", outputs)
        demands = Demands(gloo.alike(*outputs, *inputs), in_place=[*outputs, *inputs])
        return self._collective(
            payload, opts, inputs, outputs, demands, pieces=_each(inputs), root=index
        )

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Handle:  # type: ignore[override]
        inputs = _listed(inputs if isinstance(outputs, Tensor) else inputs[0])
        self._require_one_each(inputs)
        outputs, others = _listed(outputs), inputs.copy()
        own = others.pop(self.rank())
        # gloo makes an all_reduce for each member, so this cannot meet a call with one tensor.
        demands = Demands(gloo.alike(own, *outputs), outputs, others, tags=self.size())
        kind = "reduce_scatter" + " of a list" * self.channel_for(inputs).is_gloo
        return self._reduce_scatter(kind, outputs, inputs, _each(inputs), opts, demands)

    def reduce_scatter_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Handle:
        return self.reduce_scatter_single_coalesced([output], [own], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None
    ) -> Handle:
        outputs, inputs = _listed(outputs), _listed(inputs)
        self._require_multiples(inputs, outputs, "input")
        shares = [_split(t, [t.numel() // self.size()] * self.size()) for t in inputs]
        pieces: dict[int, Tensors] = dict(enumerate(zip(*shares, strict=True)))
        alike = gloo.shares(inputs, outputs, self.size())
        demands = Demands(alike, cloned=inputs, tags=len(inputs))
        return self._reduce_scatter("reduce_scatter", outputs, inputs, pieces, opts, demands)

    def _reduce_scatter(
        self,
        kind: str,
        outputs: Tensors,
        inputs: Tensors,
        pieces: dict[int, Tensors],
        opts: Any,
        demands: Demands,
    ) -> Handle:
        payload = _payload(f"{kind} ({reduction_name(opts)})", inputs)
        combine = reduction(opts, outputs)
        handle = self._collective(
            payload, opts, inputs, outputs, demands, pieces=pieces, combine=combine
        )
        handle.is_gloo_reduce_scatter = self.channel_for(inputs).is_gloo
        return handle

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Handle:
        outputs, inputs = _listed(outputs), _listed(inputs)
        self._require_one_each(inputs)
        self._require_one_each(outputs)
        gives, gets = (tuple(t.numel() for t in side) for side in (inputs, outputs))
        payload = _payload("all_to_all", inputs)._replace(elements=0, gives=gives, gets=gets)
        demands = Demands(gloo.alike(*inputs, *outputs))
        return self._collective(payload, opts, inputs, outputs, demands, pieces=_each(inputs))

    def all_to_all_single(
        self, output: Tensor, own: Tensor, gets: Any, gives: Any, opts: Any = None
    ) -> Handle:
        output, own = unwrapped(output), unwrapped(own)
        by_rows = bool(gives or gets) or not self.channel_for([own]).is_gloo
        gives, gets = self._shares(own, gives, by_rows), self._shares(output, gets, by_rows)
        payload = _payload("all_to_all", [own])._replace(elements=0, gives=gives, gets=gets)
        pieces = _each(_split(own, gives))
        demands = Demands(
            in_place=[output, own],
            apart=(own, output),
            refusal="" if _is_contiguous(own) else "an input that is not contiguous",
        )
        return self._collective(
            payload, opts, [own], [output], demands, pieces=pieces, combine=_joined
        )

    def barrier(self, opts: Any = None) -> Handle:
        return self._collective(Payload(0, "", 0, kind="barrier"), opts, [], [], Demands())

    def monitored_barrier(self, *_args: object, **_kwargs: object) -> None:
        channel = self.channel_for([])
        if channel.is_gloo:
            self._signal_through_first_member(channel)
        else:
            self.barrier().wait()

    def allgather_coalesced(self, *_args: object, **_kwargs: object) -> Handle:
        not_emulated("all_gather_coalesced")

    def _shares(self, tensor: Tensor, rows: Sequence[int], by_rows: bool) -> tuple[int, ...]:
        if not (by_rows or tensor.numel() % self.size()):
            return (tensor.numel() // self.size(),) * self.size()
        if not rows and len(tensor) % self.size():
            raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
        rows = rows or [len(tensor) // self.size()] * self.size()
        if len(rows) != self.size() or sum(rows) != len(tensor):
            raise RuntimeError("Split sizes doesn't match total dim 0 size")
        return tuple(int(count) * tensor.shape[1:].numel() for count in rows)

    def _require_one_each(self, tensors: Tensors) -> None:
        if len(tensors) != self.size():
            raise ValueError(f"a list of {len(tensors)} tensors, for a group of {self.size()}")

    def _require_multiples(self, wholes: Tensors, parts: Tensors, side: str) -> None:
        for whole, part in zip(wholes, parts, strict=True):
            if whole.dtype != part.dtype:
                raise TypeError("output tensor must have the same type as input tensor")
            if whole.numel() != part.numel() * self.size():
                raise ValueError(f"the {side} tensor must be world_size times the other's size")

    # The same methods under the names that they have in other releases of torch.
    _allgather_base = all_gather_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]


def _listed(tensors: Any) -> list[Tensor]:
    return [unwrapped(t) for t in ([tensors] if isinstance(tensors, Tensor) else tensors)]


def _each(tensors: Tensors) -> dict[int, Tensors]:
    return {member: [tensor] for member, tensor in enumerate(tensors)}


def _split(tensor: Tensor, sizes: Sequence[int]) -> Tensors:
    pieces: Tensors = tensor.detach().reshape(-1).split(list(sizes))  # type: ignore[no-untyped-call]
    return pieces


def _joined(given: Sequence[bytes]) -> list[bytes]:
    return [b"".join(given)]


def _is_contiguous(tensor: Tensor) -> bool:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    other = formats.get(tensor.dim(), torch.contiguous_format)
    return tensor.is_contiguous() or tensor.is_contiguous(memory_format=other)


def _payload(kind: str, tensors: Tensors) -> Payload:
    elements = sum(tensor.numel() for tensor in tensors)
    return Payload(elements, dtype_name(tensors[0]), tensors[0].element_size(), kind=kind)
