"""What an operator's schema and tags say of it."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch._C import DispatchKey

_ONLY_METADATA = ("_unsafe_view", "is_same_size", "is_pinned", "_has_compatible_shallow_copy_type")
# Their kernels call back into Python, where the operators and collectives must be seen.
_OPENED = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")
_ON_ONE_DEVICE = {
    *("mm", "addmm", "bmm", "baddbmm", "convolution", "embedding", "native_layer_norm"),
    *("cat", "stack", "gather", "index_select", "nll_loss_forward", "mse_loss"),
}
_FUSED = ("flex_attention", "flex_attention_backward")


@dataclass(frozen=True, slots=True)
class Traits:
    name: str
    arguments: tuple[tuple[int, str, bool], ...]  # those that take tensors, and if they are written
    is_view: bool = False
    reads: bool = True  # the values of its arguments, and not just their shapes
    fills: bool = True
    is_random: bool = False
    depends_on_values: bool = False  # its result is a number, or has a shape that values decide
    on_one_device: bool = False  # a GPU refuses it a tensor of the host, but for a single number
    inner: Any = None  # the kernel to call, if it is made of operators that must be seen


@cache
def traits_of(func: Any) -> Traits | None:
    """None for a higher-order operator that may hide anything."""
    if not isinstance(func, torch._ops.OpOverload):
        if func.name() in _FUSED:
            return Traits(func.name(), tuple((index, "", False) for index in range(7)))
        inner = func.py_kernels.get(DispatchKey.CUDA)  # as for DTensor's random numbers
        return Traits(func.name(), (), inner=inner) if inner else None
    name, tags = func.overloadpacket.__name__, func.tags
    return Traits(
        name,
        tuple(
            (index, argument.name, bool(argument.alias_info and argument.alias_info.is_write))
            for index, argument in enumerate(func._schema.arguments)
            if "Tensor" in str(argument.type)
        ),
        is_view=func.is_view
        or torch.Tag.inplace_view in tags
        or name in _ONLY_METADATA
        or func.namespace in ("prim", "profiler"),
        reads=not (name.endswith("_like") or name.startswith("new_")),
        fills="empty" not in name,
        is_random=torch.Tag.nondeterministic_seeded in tags,
        depends_on_values=torch.Tag.data_dependent_output in tags
        or torch.Tag.dynamic_output_shape in tags,
        on_one_device=torch.Tag.pointwise in tags or name in _ON_ONE_DEVICE,
        inner=_inner_kernel(func),
    )


def _inner_kernel(func: Any) -> Any:
    def has(key: DispatchKey) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key))

    if not torch._C._dispatch_has_kernel(func.name()):
        return None
    if has(DispatchKey.CompositeImplicitAutograd) and not has(DispatchKey.CPU):
        return partial(func._op_dk, DispatchKey.CompositeImplicitAutograd)  # under inference_mode
    if func.namespace in _OPENED or func.name() in torch._library.custom_ops.OPDEFS:
        only_cuda = has(DispatchKey.CUDA) and not has(DispatchKey.CPU)
        keys = torch._C.DispatchKeySet(DispatchKey.CUDA if only_cuda else DispatchKey.CPU)
        return partial(func.redispatch, keys)
    return None
