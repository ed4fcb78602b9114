"""The arguments that torch's gloo backend refuses or misreads, though NCCL may take them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pipeproof.core.calls import layout_of
from pipeproof.sources.recorder.watch.storages import region

_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

Tensors = Sequence[Tensor]
Form = tuple[tuple[int, ...], torch.dtype]


class Demands(NamedTuple):
    """What gloo asks of one collective's tensors."""

    alike: Sequence[Sequence[Form]] = ()  # each list must be of one form
    in_place: Tensors = ()  # whose bytes it works on as they lie, whatever their strides
    cloned: Tensors = ()  # the same, once their gaps are closed
    apart: tuple[Tensor, Tensor] | None = None  # it writes one while it still reads the other
    refusal: str = ""  # that shows in none of these
    tags: int = 1  # how many collectives it makes of it


def refusal(tensors: Tensors, reduction: str, demands: Demands) -> str:
    """What gloo raises on; empty if on nothing."""
    for dtype in dict.fromkeys(tensor.dtype.to_real() for tensor in tensors):
        name = str(dtype).removeprefix("torch.")
        if dtype not in (*_INTEGERS, *_FLOATS):
            return f"a collective of {name}"
        lacking = ("avg",) if dtype in _INTEGERS else ("band", "bor", "bxor")
        if reduction in (*lacking, "premul_sum"):
            return f"ReduceOp.{reduction.upper()} of {name}"
    for first, *others in filter(None, demands.alike):
        for other in others:
            if other != first:
                return f"a part of {_described(other)} where another is of {_described(first)}"
    return demands.refusal


def misreading(demands: Demands) -> str:
    """What gloo takes for other elements than it has, with no error."""
    if any(_has_gaps(tensor) for tensor in demands.in_place):
        return "a tensor with gaps, or with an element twice"
    if len(set(map(_layout, (*demands.in_place, *demands.cloned)))) > 1:
        return "tensors of one collective that lie in different orders"
    if demands.apart and region(demands.apart[0]).overlaps(region(demands.apart[1])):
        return "an input that is also the output"
    return ""


def layout(demands: Demands) -> str:
    """The order in which the bytes go, on which all members must agree."""
    return next(map(_layout, (*demands.in_place, *demands.cloned)), "")


def alike(*tensors: Tensor) -> list[list[Form]]:
    return [[(tuple(tensor.shape), tensor.dtype) for tensor in tensors]]


def shares(wholes: Tensors, parts: Tensors, members: int) -> list[list[Form]]:
    """gloo cuts a gathered or scattered tensor along its first dimension, and never reshapes it."""
    return [
        [*alike(part)[0], ((rows // members, *rest), whole.dtype)]
        for whole, part in zip(wholes, parts, strict=True)
        for rows, *rest in [whole.shape or (1,)]
    ]


def _has_gaps(tensor: Tensor) -> bool:
    spanned = region(tensor)
    return spanned.end - spanned.begin != tensor.nbytes


def _layout(tensor: Tensor) -> str:
    return layout_of(tensor.shape, tensor.stride())


def _described(form: Form) -> str:
    return f"{form[0]} x {str(form[1]).removeprefix('torch.')}"
