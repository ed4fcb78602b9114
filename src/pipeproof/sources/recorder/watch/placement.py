"""Where a tensor lies that is made with no device named and no tensor given.

To torch's C++ everything is on the CPU, so it names no GPU when it makes a tensor for its work.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Reducer

from pipeproof.sources.recorder.capture import CPU, wrap
from pipeproof.sources.recorder.watch.storages import block_of, device_of, move

# Python's calls of these are wrapped, and always name their device.
FACTORIES = (
    *("empty", "empty_strided", "empty_permuted", "zeros", "ones", "full", "eye", "arange"),
    *("linspace", "logspace", "rand", "randn", "randint", "randperm", "scalar_tensor"),
    *("tril_indices", "triu_indices"),
)


class _Call(threading.local):
    """The call from Python into C++ that is under way."""

    site: object = None
    is_new = True
    device: int | None = None  # where its arguments are known to be
    last_device = CPU  # of the last operator, in this call or an earlier one

    def __init__(self) -> None:
        self.guessed: set[int] = set()  # the blocks that it made, until they meet an argument


call = _Call()


def called_from(frame: FrameType) -> None:
    site = frame.f_code, frame.f_lasti
    call.is_new = site != call.site
    if call.is_new:
        call.site = site
        call.guessed.clear()


@contextmanager
def working_on(device: int | None) -> Iterator[None]:
    before, call.device = call.device, device
    try:
        yield
    finally:
        call.device = before


def guess(operator: str) -> int:
    if call.device is not None:
        return call.device
    # `torch.Tensor(3)` and `torch.FloatTensor(3)` come as `empty`, and cannot be wrapped.
    from_python = call.is_new and (operator == "empty" or operator not in FACTORIES)
    return CPU if from_python else call.last_device


def settle(arguments: Iterable[Tensor]) -> bool:
    """Moves the guessed ones to the others. False if there are no others to go by."""
    guessed, devices = [], []
    for tensor in arguments:
        if block_of(tensor).number in call.guessed:
            guessed.append(tensor)
        elif tensor.dim() or device_of(tensor) != CPU:  # a single number may come from the host
            devices.append(device_of(tensor))
    for tensor in guessed if devices else ():
        call.guessed.discard(block_of(tensor).number)
        move(tensor, max(devices))
    return bool(devices) or not guessed


def install() -> None:
    """DDP's C++ makes its buckets and messages from nothing."""
    devices: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def verify(original: Any, group: Any, parameters: Any, *args: Any) -> Any:
        with working_on(device_of(parameters[0])):
            return original(group, parameters, *args)

    def build(original: Any, reducer: Any, parameters: Any, *args: Any, **kwargs: Any) -> None:
        with working_on(device := device_of(parameters[0])):
            original(reducer, parameters, *args, **kwargs)
        devices[reducer] = device

    def rebuild(original: Any, reducer: Any) -> Any:
        with working_on(devices[reducer]):
            return original(reducer)

    wrap(dist, "_verify_params_across_processes", verify)
    wrap(Reducer, "__init__", build)
    wrap(Reducer, "_rebuild_buckets", rebuild)
