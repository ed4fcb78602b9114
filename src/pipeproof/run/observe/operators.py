"""The operators of a reference: which draw random numbers, and what other rounding would do."""

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from traceback import extract_stack
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pipeproof.processes.loader import is_users
from pipeproof.run.observe.modules import Guard, Modules, in_backward
from pipeproof.run.observe.tensors import Unobservable

# Those that add many numbers, and whose result so depends on how the work is divided.
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv", "_grouped_mm"}
_SUMS = ("sum", "mean", "convolution", "attention", "softmax", "_norm", "embedding_dense_backward")
_MASKS = ("dropout", "bernoulli")
# An fp32 product of n terms was measured to be off by up to sqrt(n) / 8 units in the last place.
_TERMS_FOR_ONE_UNIT = 64


class Operators(TorchDispatchMode):
    """With `shake`, each product and sum is moved at random by up to one unit in the last place.

    The unit is that of the result's type, or `shake` if the run computes in a coarser one.
    """

    supports_higher_order_operators = True

    def __init__(
        self, modules: Modules, guard: Guard, shake: float | None, in_step: Callable[[], bool]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._modules, self._guard, self._shake, self._in_step = modules, guard, shake, in_step
        with guard():
            self._generator = torch.Generator().manual_seed(0)

    def __torch_dispatch__(
        self,
        operator: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if any(issubclass(kind, DTensor) for kind in types):
            return NotImplemented
        is_nested = isinstance(operator, HigherOrderOperator)
        if is_nested and (kernel := operator.py_kernels.get(DispatchKey.CUDA)):
            with self:  # as for DTensor's random numbers, whose draws must be seen
                return kernel(*args, **(kwargs or {}))
        result = operator(*args, **(kwargs or {}))
        name = operator.name() if is_nested else operator.overloadpacket.__name__
        if not is_nested and torch.Tag.nondeterministic_seeded in operator.tags:
            self._note_draw(operator, name, args, kwargs or {})
        if self._shake is not None and (name in _PRODUCTS or any(word in name for word in _SUMS)):
            self._move(name, args, result)
        return result

    def _note_draw(
        self, operator: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        given = dict(zip((a.name for a in operator._schema.arguments), args, strict=False))
        given |= kwargs
        if "attention" in name and not given.get("dropout_p"):
            return
        if self._in_step():
            with self._guard():
                raise Unobservable(f"has an optimizer that draws random numbers ({name})")
        elif self._modules.in_forward or any(word in name for word in (*_MASKS, "attention")):
            self._modules.drew(lambda: f"{name}{_users_line()}")

    def _move(self, name: str, args: Sequence[Any], result: object) -> None:
        inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
        # A sum that no gradient depends on may be a count, which must stay whole.
        if not (in_backward() or self._in_step() or any(x.requires_grad for x in inputs)):
            return
        terms = inputs[-1].shape[max(inputs[-1].dim() - 2, 0)] if name in _PRODUCTS else 1
        coarser = 0.0 if self._in_step() else self._shake or 0.0
        with self._guard():
            for output in tree_leaves(result):
                if type(output) is not Tensor or not output.is_floating_point() or output.is_meta:
                    continue
                wide = torch.promote_types(output.dtype, torch.float32)
                summing = torch.finfo(wide).eps * sqrt(terms / _TERMS_FOR_ONE_UNIT)
                unit = max(torch.finfo(output.dtype).eps, summing, coarser)
                move = torch.rand(output.shape, generator=self._generator, dtype=wide, device="cpu")
                move = (2 * move - 1).to(output.device) * unit
                output.copy_(torch.where(output.isfinite(), output + output * move, output))


def _users_line() -> str:
    frames = [frame for frame in extract_stack() if is_users(frame.filename)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
