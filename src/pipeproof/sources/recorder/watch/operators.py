"""Sees every operator, in a backward too: what it reads and writes, and where its results are."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from pipeproof.core.calls import Region, Role
from pipeproof.core.findings import Place
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import CPU, here, thread
from pipeproof.sources.recorder.comms.delivery import after_host_wait, deliver_to
from pipeproof.sources.recorder.cuda.generators import run_random
from pipeproof.sources.recorder.watch import placement, shapes_only
from pipeproof.sources.recorder.watch.host_waits import holds_the_host
from pipeproof.sources.recorder.watch.lineage import overwrite, values_to_follow, values_under
from pipeproof.sources.recorder.watch.storages import (
    Block,
    block_in,
    block_of,
    device_of,
    is_plain,
    is_wrapper,
    known_block,
    storage_of,
)
from pipeproof.sources.recorder.watch.traits import Traits, traits_of

_COPIES = ("clone", "_to_copy", "copy_", "cat", "stack")
_SCALINGS = ("mul", "mul_", "div", "div_")

Use = tuple[Tensor, Block, Region]


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Operators(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the guard against it is slow

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(is_wrapper(kind) and not issubclass(kind, FakeTensor) for kind in types):
            return NotImplemented  # a wrapper such as DTensor comes back with its local tensors
        device = thread.placing
        if (named := kwargs.get("device")) is not None and named.type == "cuda":
            device = capture.now.gpu if named.index is None else named.index
            kwargs["device"] = torch.device("cpu")
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if not thread.watched:
            return func(*args, **kwargs)
        if (traits := traits_of(func)) is None:
            capture.mislead(f"the higher-order operator {func.name()} is not emulated")
            return func(*args, **kwargs)
        placement.called_from(sys._getframe(1))
        with torch._C.DisableTorchFunction():
            if traits.inner and all(map(is_plain, tensors_in(args))):
                placing, thread.placing = thread.placing, device
                try:
                    given = max(map(device_of, tensors_in(args)), default=None)
                    with self, placement.working_on(given):
                        return traits.inner(*args, **kwargs)
                finally:
                    thread.placing = placing
            if traits.is_view:
                return _view(func, traits, args, kwargs)
            return _compute(func, traits, args, kwargs, device)


def _view(func: Any, traits: Traits, args: Any, kwargs: dict[str, Any]) -> Any:
    tensor = args[0] if args else None
    if not isinstance(tensor, Tensor) or not is_plain(tensor):
        return func(*args, **kwargs)
    if tensor.requires_grad:
        block = block_of(tensor)
        _note_read(tensor, block, block.region(tensor))
        del block
    thread.forcing = traits.name == "set_"
    try:
        result = func(*args, **kwargs)
    finally:
        thread.forcing = False
    if traits.name.startswith(("resize", "set_", "lift_fresh")):
        block_of(tensor)
    return result


def _note_read(tensor: Tensor, block: Block, region: Region) -> None:
    graphs = capture.now.graphs
    if block.values and not graphs.running:
        graphs.note_read(tensor, values_under(block, region))
    if block.role is None and isinstance(tensor, torch.nn.Parameter):
        block.assign(Role.WEIGHTS)


def _compute(
    func: Any, traits: Traits, args: Any, kwargs: dict[str, Any], device: int | None
) -> Any:
    reads: list[Use] = []
    written: list[Tensor] = []
    seen, under_way = None, placement.call
    is_sure = not under_way.guessed or device is not None
    is_sure = is_sure or placement.settle(filter(is_plain, tensors_in([*args, *kwargs.values()])))
    for index, name, writes in traits.arguments:
        for tensor in tensors_in(args[index] if index < len(args) else kwargs.get(name)):
            if not is_plain(tensor):
                continue
            block = block_of(tensor)
            seen = block.device if seen is None else max(seen, block.device)
            if not traits.reads:
                continue
            region = block.region(tensor)
            if block.awaits:
                deliver_to(block, region)
            if tensor.requires_grad:
                _note_read(tensor, block, region)
            if writes:
                written.append(tensor)
            else:
                reads.append((tensor, block, region))
    if device is None:
        device = placement.guess(traits.name) if seen is None else seen
        is_sure &= seen is not None
    under_way.last_device = device
    capture.now.progress += 1

    result, skipped = None, False
    if capture.now.job.shapes_only and traits.fills and hasattr(func, "_schema"):
        given = [*written, *(use[0] for use in reads)]
        result, skipped = shapes_only.attempt(func, args, kwargs, given)
    if not skipped:
        random = traits.is_random and (device != CPU or kwargs.get("generator") is not None)
        try:
            result = run_random(func, args, kwargs) if random else func(*args, **kwargs)
        except NotImplementedError:
            if device != CPU:
                capture.mislead(f"{traits.name} has no kernel for the CPU, and is not emulated")
            raise

    place = here()
    for tensor in tensors_in(result):
        if is_plain(tensor) and not known_block(storage := storage_of(tensor)):
            number = block_in(storage, device, place).number
            if not is_sure:
                under_way.guessed.add(number)
            written.append(tensor)
    if traits.fills and (reads or written):
        changed = [(t, block := block_of(t), block.region(t)) for t in written]
        if skipped:
            shapes_only.mark_blank(block for _, block, _ in changed)
        _follow(traits, reads, changed)
        _write_down(traits, args, kwargs, reads, changed, place)
    return result


def _follow(traits: Traits, reads: list[Use], writes: list[Use]) -> None:
    graphs = capture.now.graphs
    values = [graphs.gradient] if graphs.gradient else []
    if not graphs.running and traits.name in _COPIES:
        values = [v for _, block, region in reads for v in values_to_follow(block, region)]
    elif not graphs.running and traits.name in _SCALINGS:
        if traits.name.endswith("_") and not any(tensor.dim() for tensor, _, _ in reads):
            return
        if not traits.name.endswith("_") and len(whole := [u for u in reads if u[0].dim()]) == 1:
            values = values_under(*whole[0][1:])
    for _, block, region in writes:
        if values or block.values:
            overwrite(block, region, values)


def _write_down(
    traits: Traits,
    args: Any,
    kwargs: dict[str, Any],
    reads: list[Use],
    writes: list[Use],
    place: Place | None,
) -> None:
    writer, name = capture.now.writer, traits.name
    waits = holds_the_host(name, traits.depends_on_values, args, kwargs)
    on_host = [use for use in (*reads, *writes) if use[1].device == CPU]
    if 0 < len(on_host) < len(reads) + len(writes):
        staged = [use for use in reads if use[1].device == CPU]
        if traits.on_one_device and any(t.dim() and t.numel() for t, _, _ in on_host):
            writer.gap(f"{name} gets tensors of both host and GPU, which CUDA refuses", place)
        if name in ("_to_copy", "copy_"):
            waits = not kwargs.get("non_blocking", len(args) > 2 and args[2])
            host = on_host[0][1]
            host.pinned |= name == "_to_copy" and not staged and not waits
            waits |= not staged and not host.pinned
            staged = [] if waits or host.pinned else staged
        if staged:  # the host hands these over as it launches the kernel
            writer.compute(name, _regions(staged), [], thread.stream, place)
            reads = [use for use in reads if use[1].device != CPU]
    if waits:
        name = "item()" if name == "_local_scalar_dense" else name
        name = "a blocking copy" if name in ("_to_copy", "copy_") else name
        writer.copy_with_host(name, _regions(reads), _regions(writes), thread.stream, place)
        after_host_wait()
    else:
        writer.compute(name, _regions(reads), _regions(writes), thread.stream, place)


def _regions(uses: Iterable[Use]) -> list[Region]:
    return [region for _, _, region in uses]


def read_on_host(name: str, tensor: Tensor) -> None:
    """For `tolist` and the like, which read a tensor's memory with no operator."""
    if thread.watched and is_plain(tensor):
        block = block_of(tensor)
        region = block.region(tensor)
        capture.now.writer.copy_with_host(name, [region], [], thread.stream, here())
        deliver_to(block, region)
        after_host_wait()
        if block.blank:
            shapes_only.clear(tensor)
