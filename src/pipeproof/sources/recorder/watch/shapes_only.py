"""Skips the kernels of large tensors. Their results have the right shapes, in untouched memory."""

from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeproof.sources.recorder.watch.storages import Block, block_of, is_plain, storage_of

LARGE = 2**16  # elements

_CANNOT = object()
_results: dict[Hashable, Any] = {}


class _Shape(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype


class _Given(NamedTuple):
    """A result that is one of the arguments."""

    position: int


class _Within(NamedTuple):
    """A result in an argument's memory, though the schema has no alias, as FSDP's copy-in gives."""

    position: int
    shape: _Shape
    offset: int


def means_nothing(tensor: Tensor) -> bool:
    return tensor.numel() >= LARGE and (
        tensor.is_floating_point() or tensor.is_complex() or block_of(tensor).blank
    )


def attempt(
    func: Any, args: Any, kwargs: dict[str, Any], given: Sequence[Tensor]
) -> tuple[Any, bool]:
    """The result and True if the kernel is skipped. `given` are the tensors that it would use."""
    large = any(map(means_nothing, given))
    if large or _may_grow(func, args, given):
        tensors: list[Tensor] = []
        key = (func, _described(args, tensors), _described(tuple(kwargs.items()), tensors))
        device = kwargs.get("device")
        if device.type == "meta" if device else not all(map(is_plain, tensors)):
            return None, False  # its result has no memory anyway
        if key not in _results:
            _results[key] = _on_meta(func, args, kwargs, tensors)
        shapes = _results[key]
        if shapes is not _CANNOT and (large or _has_large_floats(shapes)):
            return _made(shapes, tensors, func), True
    for tensor in given:
        if block_of(tensor).blank and block_of(tensor).size > tensor.nbytes:
            clear(tensor)
    return None, False


def mark_blank(blocks: Iterable[Block]) -> None:
    for block in blocks:
        block.blank |= block.size >= LARGE


def clear(tensor: Tensor) -> None:
    """A small part of a blank tensor is about to be used, and must not hold stray bytes."""
    if tensor.numel() < LARGE and 0 not in tensor.stride():
        with torch._C._DisableTorchDispatch():
            tensor.data.zero_()


def _may_grow(func: Any, args: Any, given: Sequence[Tensor]) -> bool:
    """Whether small arguments could have a large result, as those of a factory or a product do."""
    sizes = [prod(a) for a in args if isinstance(a, list) and all(type(n) is int for n in a)]
    sizes += [a.numel() for a in args if isinstance(a, Tensor) and not given]
    return max([prod(tensor.numel() for tensor in given), *sizes]) >= LARGE and not (
        func.overloadpacket.__name__.startswith("_foreach")
    )


def _described(value: Any, tensors: list[Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors.append(value)
        return _Shape(tuple(value.shape), value.stride(), value.dtype)
    if isinstance(value, list | tuple):
        return tuple(_described(item, tensors) for item in value)
    if isinstance(value, float | torch.Generator):
        return type(value) if tensors else repr(value)  # only a factory's shape may depend on it
    return type(value), value


def _on_meta(func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
    twins = [
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta") for t in tensors
    ]
    in_order = iter(twins)
    sizes = [t.shape for t in tensors]  # a closure that calls itself would keep the tensors alive

    def twin(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [twin(item) for item in value]
        return next(in_order) if isinstance(value, Tensor) else value

    def shape(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [shape(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        same = next((index for index, other in enumerate(twins) if other is value), None)
        if same is not None:
            if value.shape != sizes[same]:
                raise NotImplementedError  # an `out` that is resized
            return _Given(same)
        made = _Shape(tuple(value.shape), value.stride(), value.dtype)
        for index, other in enumerate(twins):
            if storage_of(other) is storage_of(value):
                if value.dtype != other.dtype:
                    raise NotImplementedError
                return _Within(index, made, int(value.storage_offset()))
        return made

    positional, named = twin(args), {name: twin(value) for name, value in kwargs.items()}
    if any(argument.name == "device" for argument in func._schema.arguments):
        named["device"] = torch.device("meta")
    try:
        return shape(func(*positional, **named))
    except Exception:  # its shapes depend on values, or it is wrong: the real kernel will say
        return _CANNOT


def _has_large_floats(shapes: Any) -> bool:
    if isinstance(shapes, _Shape):
        return shapes.dtype.is_floating_point and prod(shapes.size) >= LARGE
    return isinstance(shapes, list) and any(map(_has_large_floats, shapes))


def _made(shapes: Any, tensors: list[Tensor], func: Any) -> Any:
    if isinstance(shapes, _Given):
        return tensors[shapes.position]
    if isinstance(shapes, _Within):
        base, (size, stride, _) = tensors[shapes.position], shapes.shape
        return base.as_strided(size, stride, base.storage_offset() + shapes.offset)
    if isinstance(shapes, list):
        made = [_made(shape, tensors, func) for shape in shapes]
        return tuple(made) if len(func._schema.returns) > 1 else made
    if not isinstance(shapes, _Shape):
        return shapes
    tensor = torch.empty_strided(shapes.size, shapes.stride, dtype=shapes.dtype, device="cpu")
    if tensor.numel() < LARGE:
        # Values on which training goes on: a finite loss and norm, index 0, and no alarm raised.
        tensor.fill_(shapes.dtype.is_floating_point or func.overloadpacket.__name__ == "all")
    return tensor
