"""Calls whose operators on the CPU do not show whether a GPU's values are read on the host."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import wrap
from pipeproof.sources.recorder.watch.operators import read_on_host
from pipeproof.sources.recorder.watch.storages import plain_parts

_READERS = {
    "tolist": "tolist()",
    "numpy": "numpy()",
    "__repr__": "printing a tensor",
    "_reduce_ex_internal": "saving a tensor",
}


def _reading(name: str, original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    for part in plain_parts(tensor):
        read_on_host(name, part)
    with capture.unwatched():
        return original(tensor, *args, **kwargs)


def _as_number(original: Any, tensor: Tensor) -> Any:
    """`torch.tensor([loss])` hides its operators while it reads the list."""
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
        return _reading("a tensor in a list", original, tensor)
    return original(tensor)


def _one_hot(original: Any, tensor: Tensor, num_classes: int = -1) -> Any:
    """Only on the CPU does it read the classes to check them."""
    if not tensor.is_cuda or num_classes < 1 or tensor.dtype != torch.int64:
        return original(tensor, num_classes)
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter_(-1, tensor.unsqueeze(-1), 1)


def install() -> None:
    for name, words in _READERS.items():
        wrap(Tensor, name, partial(_reading, words))
    for name in ("__float__", "__int__", "__index__", "__bool__"):
        wrap(Tensor, name, _as_number)
    wrap(functional, "one_hot", _one_hot)
