"""Puts tensors "on the GPU", and has them say so."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import CPU, put, thread, wrap
from pipeproof.sources.recorder.watch.backward import keep_values
from pipeproof.sources.recorder.watch.placement import FACTORIES, working_on
from pipeproof.sources.recorder.watch.storages import block_of, device_of, is_plain, plain_parts

_Base: Any = torch._C.TensorBase
_Device = torch.device
_HOST = torch.device("cpu")
_LIKES = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_NEWS = ("empty", "empty_strided", "zeros", "ones", "full")
_LEGACY_TYPES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Long",
    "Int",
    "Short",
    "Char",
    "Byte",
    "Bool",
)


def _index(device: Any) -> int | None:
    """A GPU's index, or CPU. None for any other device."""
    if isinstance(device, int):
        return device
    named = _Device(device)
    if named.type == "cuda":
        return capture.now.gpu if named.index is None else named.index
    return CPU if named.type == "cpu" else None


def _default_device() -> Any:
    modes = _get_current_function_mode_stack() if torch._C._len_torch_function_stack() else ()  # type: ignore[no-untyped-call]
    return next((m.device for m in reversed(modes) if isinstance(m, DeviceContext)), None)


def _placed(index: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    thread.placing = index
    try:
        return function(*args, **kwargs)
    finally:
        thread.placing = None


def _pinned(tensor: Tensor, pinned: bool = True) -> Tensor:
    for part in plain_parts(tensor) if pinned and thread.watched else ():
        block_of(part).pinned = True
    return tensor


def _make(original: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("device") is None:
        out = kwargs.get("out")
        kwargs["device"] = _default_device() or _HOST if out is None else out.device
    return _make_like(original, *args, **kwargs)


def _make_like(original: Any, *args: Any, **kwargs: Any) -> Any:
    # Under a torch function mode a call comes through its wrapper twice.
    if thread.placing is not None:
        return original(*args, **kwargs)
    pinned = bool(kwargs.pop("pin_memory", False))
    if kwargs.get("device") is None or (index := _index(kwargs["device"])) is None:
        return _pinned(original(*args, **kwargs), pinned)
    return _pinned(_placed(index, original, *args, **kwargs | {"device": _HOST}), pinned)


def _from_data(original: Any, *args: Any, **kwargs: Any) -> Any:
    """On a GPU these make the tensor on the CPU too, and then copy it."""
    if thread.placing is not None:
        return original(*args, **kwargs)
    device = kwargs.pop("device", None)
    if original.__name__ == "as_tensor" and len(args) == 3:
        *leading, device = args
        args = tuple(leading)
    source = args[0] if args else kwargs.get("data")
    if device is None and original.__name__ != "new_tensor":
        device = _default_device()
    if device is None:
        device = source.device if isinstance(source, Tensor) else _HOST
    pinned = bool(kwargs.pop("pin_memory", False))
    if _index(device) is None:
        return original(*args, **kwargs, device=device)
    wants_gradient = kwargs.pop("requires_grad", False)
    copies_a_tensor = isinstance(source, Tensor) and original.__name__ != "new_tensor"
    first = device_of(source) if copies_a_tensor and source is not None else CPU
    made = _pinned(_placed(first, original, *args, **kwargs, device=_HOST), pinned).to(device)
    return made.requires_grad_() if wants_gradient else made


def _new(original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """It takes sizes, or data that goes through the host."""
    with working_on(_gpu_of(tensor)):
        made = original(tensor, *args)
    return made.to(kwargs.get("device") or tensor.device)


def _to(original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if thread.placing is not None:
        return original(tensor, *args, **kwargs)
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    positional = bool(args) and isinstance(args[0], str | int | _Device)
    device = args[0] if positional else kwargs.get("device")
    if device is None or (index := _index(device)) is None:
        return original(tensor, *args, **kwargs)
    args, kwargs = (
        ((_HOST, *args[1:]), kwargs) if positional else (args, kwargs | {"device": _HOST})
    )
    if thread.watched and index != device_of(tensor):
        tensor, args, kwargs = _leaving(tensor), args[:3], kwargs | {"copy": True}
    return _placed(index, original, tensor, *args, **kwargs)


def _copy(original: Any, tensor: Tensor, other: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(other, Tensor) and other.requires_grad and _gpu_of(other) != _gpu_of(tensor):
        other = _leaving(other)
    return original(tensor, other, *args, **kwargs)


def _leaving(tensor: Tensor) -> Tensor:
    """The gradient of a copy to another device comes back by a blocking copy."""
    if not (tensor.requires_grad and torch.is_grad_enabled() and is_plain(tensor)):
        return tensor
    alias, home = tensor.view_as(tensor), tensor.device
    alias.register_hook(lambda grad: None if grad is None else grad.to(home))  # type: ignore[no-untyped-call]
    return alias


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return tensor.to("cuda" if device is None else device, non_blocking=non_blocking, **kwargs)


def _type(original: Any, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        name = original(tensor)
        return name.replace("torch.", "torch.cuda.") if _gpu_of(tensor) != CPU else name
    if isinstance(dtype, torch.dtype):
        return original(tensor, dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    kind = getattr(torch, name.rpartition(".")[2])
    return tensor.to("cuda" if ".cuda." in name else _HOST, getattr(kind, "dtype", None))


def _gpu_of(tensor: Tensor) -> int:
    return device_of(tensor) if thread.watched else CPU


def _device(tensor: Tensor) -> Any:
    index = _gpu_of(tensor)
    return _Base.device.__get__(tensor) if index == CPU else _Device("cuda", index)


def _set_data(tensor: Tensor, data: Tensor) -> None:
    if thread.watched:
        keep_values(tensor)
    thread.forcing = True
    try:
        _Base.data.__set__(tensor, data)
    finally:
        thread.forcing = False


def _record_stream(tensor: Tensor, stream: Any) -> None:
    for part in plain_parts(tensor):
        capture.now.writer.record_stream(block_of(part).number, stream.stream_id)


def _wrapper_subclass(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Autograd aborts the process at a tensor that is really on a GPU."""
    if kwargs.get("device") is not None and _index(kwargs["device"]) is not None:
        kwargs["device"] = _HOST
    return original(*args, **kwargs)


def _grouped(original: Any, lists: Any, *args: Any, **kwargs: Any) -> Any:
    groups = original(lists, *args, **kwargs)
    return {
        (next((t.device for t in group[0][0] if t is not None), device), dtype): group
        for (device, dtype), group in groups.items()
    }


def _parse_to(original: Any, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    if args and type(args[0]) is int:
        args = (_Device("cuda", args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = _Device("cuda", kwargs["device"])
    return original(*args, **kwargs)


class _LegacyType(type):
    """Such as `torch.cuda.FloatTensor`."""

    dtype: torch.dtype
    is_cuda = True

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        if args and all(isinstance(size, int) for size in args):
            return torch.empty(args, dtype=cls.dtype, device="cuda")
        if args and isinstance(args[0], torch.Size):
            return torch.empty(args[0], dtype=cls.dtype, device="cuda")
        return torch.tensor(args[0] if args else [], dtype=cls.dtype, device="cuda")

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.is_cuda and instance.dtype == cls.dtype


def install() -> None:
    for name in FACTORIES:
        wrap(torch, name, _make)
    for name in _LIKES:
        wrap(torch, f"{name}_like", _make_like)
    for name in _NEWS:
        wrap(Tensor, f"new_{name}", _make_like)
    for name in ("tensor", "as_tensor", "asarray"):
        wrap(torch, name, _from_data)
    wrap(Tensor, "new_tensor", _from_data)
    wrap(Tensor, "new", _new)
    wrap(Tensor, "to", _to)
    wrap(Tensor, "type", _type)
    wrap(Tensor, "copy_", _copy)
    wrap(torch._C, "_group_tensors_by_device_and_dtype", _grouped)
    wrap(torch._C._nn, "_parse_to", _parse_to)
    put(
        Tensor,
        cuda=_cuda,
        type_as=lambda tensor, other: tensor.to(other),
        cpu=lambda tensor, **kwargs: tensor.to(_HOST, **kwargs),
        device=property(_device),
        is_cuda=property(lambda tensor: _gpu_of(tensor) != CPU),
        is_cpu=property(lambda tensor: _gpu_of(tensor) == CPU and _Base.is_cpu.__get__(tensor)),
        get_device=_gpu_of,
        data=property(_Base.data.__get__, _set_data),
        record_stream=_record_stream,
        pin_memory=lambda tensor, device=None: (
            tensor if tensor.is_pinned() else _pinned(tensor.clone())
        ),
        is_pinned=lambda tensor, device=None: any(block_of(p).pinned for p in plain_parts(tensor)),
        _make_wrapper_subclass=staticmethod(
            partial(_wrapper_subclass, _Base._make_wrapper_subclass)
        ),
    )
    for name in (f"{kind}Tensor" for kind in _LEGACY_TYPES):
        facts = {"dtype": getattr(torch, name).dtype, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, _LegacyType(name, (), facts))
