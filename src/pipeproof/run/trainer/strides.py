"""Keeps a tensor's strides across a cut. Kernels add in another order on another layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeproof.run.engine.workload import TensorSpec

_MOST_SPREAD = 64  # a slice of a far larger tensor is not worth the gaps


def specs_with_strides(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    return [*specs, TensorSpec((1 + sum(len(spec.shape) for spec in specs),), torch.int64)]


def with_strides(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Messages are packed, so one more tensor holds the strides, after a 1 that says so."""
    return [*tensors, torch.tensor([1, *(n for tensor in tensors for n in tensor.stride())])]


def restrided(message: Sequence[Tensor]) -> list[Tensor]:
    """Undoes `with_strides`. Zeros that stand in for a lost message stay as they are."""
    *tensors, table = message
    came, *numbers = table.tolist()
    strides = iter(numbers)
    if came != 1:
        return tensors
    return [_laid_out(tensor, [next(strides) for _ in tensor.shape]) for tensor in tensors]


def writable_copy(tensor: Tensor) -> Tensor:
    """`clone` would close a slice's gaps. Nothing may write to an expanded tensor anyway."""
    return tensor if _repeated(tensor, tensor.stride()) else _laid_out(tensor, tensor.stride())


def _repeated(tensor: Tensor, strides: Sequence[int]) -> list[int]:
    return [dim for dim, stride in enumerate(strides) if not stride and tensor.shape[dim] > 1]


def _laid_out(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    span = sum((length - 1) * stride for length, stride in zip(tensor.shape, strides, strict=True))
    if min(strides, default=0) < 0 or not 0 <= span < _MOST_SPREAD * tensor.numel():
        return tensor.clone()
    distinct = tensor
    for dim in _repeated(tensor, strides):
        distinct = distinct.narrow(dim, 0, 1)
    copy = tensor.new_empty_strided(distinct.shape, strides).copy_(distinct)
    return copy if distinct is tensor else copy.expand(tensor.shape)
