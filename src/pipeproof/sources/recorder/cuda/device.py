"""The rest of `torch.cuda` and `torch.accelerator`: a machine of GPUs like the H100."""

from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed.rpc

from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import answering, not_emulated, put, wrap

_Real: Any = torch.device
_MEMORY = 80 * 2**30
_PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 (emulated)",
    major=9,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    is_integrated=0,
    is_multi_gpu_board=0,
    L2_cache_size=50 * 2**20,
    gcnArchName="",
    uuid="emulated",
)
_DO_NOTHING = (
    *("ipc_collect", "reset_peak_memory_stats", "reset_accumulated_memory_stats"),
    *("reset_max_memory_allocated", "reset_max_memory_cached", "set_per_process_memory_fraction"),
    *("_record_memory_history", "_set_allocator_settings", "set_sync_debug_mode", "_sleep"),
)
_NOT_EMULATED = (
    *("CUDAGraph", "graph", "make_graphed_callables", "graph_pool_handle", "cudart", "MemPool"),
    *("ExternalStream", "get_stream_from_external", "caching_allocator_alloc"),
)


class _Kind(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Real)


class device(metaclass=_Kind):
    """A bare number names a GPU, which torch's own class knows only where there is one."""

    __module__ = "torch"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        numbered = len(args) == 1 and isinstance(args[0], int)
        return _Real("cuda", args[0]) if numbered else _Real(*args, **kwargs)


def _set_device(named: Any) -> int:
    """Returns the index before."""
    named = getattr(named, "idx", named)  # of a `torch.cuda.device`
    index = named if isinstance(named, int) else _Real(named).index
    before = capture.now.gpu
    if index is not None and index >= capture.now.gpus:
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}")
    if index is not None and index >= 0:
        capture.now.gpu = index
    return before


def _statistics(*_args: object, **_kwargs: object) -> dict[str, int]:
    return defaultdict(int)


def _install_devices() -> None:
    def current() -> int:
        return capture.now.gpu

    def choose(device: Any) -> None:
        _set_device(device)

    put(
        torch.cuda,
        _initialized=True,  # without it, `checkpoint` does not keep the GPU's generator
        _lazy_init=answering(),
        _is_in_bad_fork=answering(False),
        _is_compiled=answering(True),
        is_available=lambda: capture.now.gpus > 0,
        device_count=lambda: capture.now.gpus,
        current_device=current,
        set_device=choose,
        _exchange_device=_set_device,
        _maybe_exchange_device=_set_device,
        get_device_properties=answering(_PROPERTIES),
        get_arch_list=answering(["sm_90"]),
        can_device_access_peer=answering(True),
        is_current_stream_capturing=answering(False),
    )
    put(torch.cuda.random, _lazy_init=answering(), current_device=current)
    put(torch.cuda.random, device_count=torch.cuda.device_count)
    put(torch.cuda.graphs, is_current_stream_capturing=answering(False))
    put(torch.cuda.nccl, version=answering((2, 28, 9)))
    put(torch.cuda.nvtx, range_push=answering(0), range_pop=answering(0), mark=answering())
    put(torch.cuda.nvtx, range_start=answering(0), range_end=answering())
    put(torch.cuda.profiler, start=answering(), stop=answering(), profile=nullcontext)
    put(
        torch._C,
        _get_accelerator=lambda *_: _Real("cuda" if capture.now.gpus else "cpu"),
        _accelerator_getAccelerator=lambda: _Real("cuda") if capture.now.gpus else None,
        _accelerator_getDeviceIndex=current,
        _accelerator_setDeviceIndex=choose,
        _accelerator_exchangeDevice=_set_device,
        _accelerator_maybeExchangeDevice=_set_device,
        _accelerator_isAllocatorInitialized=answering(False),
    )
    put(torch, device=device)
    put(torch.version, cuda="12.8")
    torch.get_device_module.cache_clear()


def _install_memory() -> None:
    for module in (torch.cuda, torch.cuda.memory):
        put(module, **dict.fromkeys(_DO_NOTHING, answering()))
        put(module, memory_stats=_statistics, memory_summary=answering(""))
        put(module, mem_get_info=answering((_MEMORY, _MEMORY)))
    for module in (torch.accelerator, torch.accelerator.memory):
        put(module, memory_stats=_statistics, get_memory_info=answering((_MEMORY, _MEMORY)))
        put(module, reset_peak_memory_stats=answering(), reset_accumulated_memory_stats=answering())


def _install_autocast() -> None:
    """The GPU's autocast is the CPU's, since that is where the operators run."""

    def enter(original: Any, self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        original(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)
        if device_type == "cuda" and (args[0] if args else kwargs.get("dtype")) is None:
            self.fast_dtype = torch.get_autocast_dtype("cuda")

    def ask(original: Any, device_type: str = "cuda") -> Any:
        return original("cpu" if device_type == "cuda" else device_type)

    def dtype(original: Any, device_type: str) -> Any:
        enabled = device_type == "cuda" and torch.is_autocast_enabled("cpu")
        return original("cpu" if enabled else device_type)

    wrap(torch.autocast, "__init__", enter)
    wrap(torch, "is_autocast_enabled", ask)
    wrap(torch, "get_autocast_dtype", dtype)
    put(torch, get_autocast_gpu_dtype=lambda: torch.get_autocast_dtype("cuda"))


def _uncompiled(model: Any = None, **_options: object) -> Any:
    return _uncompiled if model is None else model


def _on_the_cpu(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Tracing runs nothing, and autograd would abort at a fake tensor that is on a GPU."""
    with capture.unwatched():
        return original(*args, **kwargs)


def _refuse(what: str, *_args: object, **_kwargs: object) -> None:
    not_emulated(what)


def install() -> None:
    _install_devices()
    _install_memory()
    _install_autocast()
    put(torch, compile=_uncompiled)
    put(torch.nn.Module, compile=answering())
    torch.jit._state.disable()
    wrap(torch.export, "export", _on_the_cpu)
    # Code may ask for a kernel of attention that only a GPU has.
    put(torch._C, _set_sdp_use_math=answering(), _set_sdp_use_flash=answering())
    for name in _NOT_EMULATED:
        refusal = staticmethod(partial(_refuse, f"torch.cuda.{name}"))
        setattr(torch.cuda, name, type(name, (), {"__new__": refusal}))
    put(torch.distributed.rpc, init_rpc=partial(_refuse, "torch.distributed.rpc"))
