"""What a reducing collective makes of its members' bytes, in rank order."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from pipeproof.sources.recorder.comms.delivery import Combine, tensor_from

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "avg": torch.add,
    "premul_sum": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


def reduction_name(options: Any) -> str:
    """A sum where the options name none."""
    operation = getattr(options, "reduceOp", options)
    name: str = getattr(getattr(operation, "op", operation), "name", "sum")
    return name.lower()


def reduction(options: Any, tensors: Sequence[Tensor]) -> Combine:
    name, operation = reduction_name(options), getattr(options, "reduceOp", options)
    factor = float(operation.__getstate__()[1]) if name == "premul_sum" else 1
    return partial(_reduced, name, factor, [(tensor.nbytes, tensor.dtype) for tensor in tensors])


def cut(data: bytes, sizes: Sequence[int]) -> list[bytes]:
    if len(data) != sum(sizes):
        raise ValueError("the members' sizes differ")
    return [data[begin:end] for begin, end in pairwise(accumulate(sizes, initial=0))]


def _reduced(
    name: str, factor: float, shapes: list[tuple[int, torch.dtype]], given: Sequence[bytes]
) -> list[bytes]:
    results = []
    pieces = (cut(data, [size for size, _ in shapes]) for data in given)
    for (_, dtype), parts in zip(shapes, zip(*pieces, strict=True), strict=True):
        values = [tensor_from(part, dtype) for part in parts]
        total = reduce(_REDUCTIONS[name], values if factor == 1 else [v * factor for v in values])
        if name == "avg":
            total = total.div(
                len(values), rounding_mode=None if dtype.is_floating_point else "trunc"
            )
        results.append(total.view(torch.uint8).numpy().tobytes() if total.numel() else b"")
    return results
