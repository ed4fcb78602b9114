"""A message on the wire: its tensors, of any shapes and types, in one run of bytes."""

import math
from collections.abc import Iterator, Sequence

import torch

from pipeproof.run.engine.workload import TensorSpec

ALIGNMENT = 16  # bytes can be viewed as a wider type only at a multiple of its size


def layout_of(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(map(str, specs)) or "no tensors"


def empty_message(specs: Sequence[TensorSpec], device: torch.device) -> torch.Tensor:
    """Never of length 0, so that a message of no tensors is a transfer like any other."""
    length = sum(map(_room_for, specs))
    return torch.zeros(length or ALIGNMENT, dtype=torch.uint8, device=device)


def pack(tensors: Sequence[torch.Tensor], device: torch.device) -> torch.Tensor:
    specs = [TensorSpec.of(tensor) for tensor in tensors]
    message = empty_message(specs, device)
    for view, tensor in zip(_views(message, specs), tensors, strict=True):
        view.copy_(tensor.detach())
    return message


def unpack(message: torch.Tensor, specs: Sequence[TensorSpec]) -> list[torch.Tensor]:
    """Copies, aligned as a new tensor is: kernels may round differently at other addresses."""
    return [view.clone() for view in _views(message, specs)]


def _views(message: torch.Tensor, specs: Sequence[TensorSpec]) -> Iterator[torch.Tensor]:
    start = 0
    for spec in specs:
        yield message[start : start + _bytes_of(spec)].view(spec.dtype).view(spec.shape)
        start += _room_for(spec)


def _bytes_of(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def _room_for(spec: TensorSpec) -> int:
    return -(-_bytes_of(spec) // ALIGNMENT) * ALIGNMENT
