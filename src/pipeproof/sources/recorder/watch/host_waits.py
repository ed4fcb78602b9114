"""Which operators, on a GPU, hold the host until their stream has caught up."""

from typing import Any

import torch
from torch import Tensor

from pipeproof.sources.recorder.capture import CPU
from pipeproof.sources.recorder.watch.storages import device_of

_PUTS = ("index_put", "index_put_", "_index_put_impl_")
# These take their value as a number, and `normal` checks its deviations.
_READ_ARGUMENT = {
    **dict.fromkeys(("masked_fill", "masked_fill_"), 2),
    **dict.fromkeys(("index_fill", "index_fill_"), 3),
    "normal": 1,
}
# These wait for the status of their kernel.
_SOLVERS = {
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_eigvals", "_linalg_svd"),
    *("linalg_eig", "linalg_pinv"),
}


def holds_the_host(name: str, depends_on_values: bool, args: Any, kwargs: dict[str, Any]) -> bool:
    """Copies between devices are not judged here."""
    if name == "index" or name in _PUTS:
        return device_of(args[0]) != CPU and _indexing_waits(*args[1:4])
    if name in _READ_ARGUMENT:
        given = args[_READ_ARGUMENT[name] :]
        return bool(given) and isinstance(given[0], Tensor) and device_of(given[0]) != CPU
    if name == "repeat_interleave" and kwargs.get("output_size") is not None:
        return False
    return depends_on_values or name in _SOLVERS


def _indexing_waits(indices: Any, value: Tensor | None = None, adds: bool = False) -> bool:
    """A mask is counted on the host, and what lies on the host goes by a blocking copy."""
    indices = [index for index in indices if index is not None]
    masks = [index for index in indices if index.dtype in (torch.bool, torch.uint8)]
    if CPU in map(device_of, indices):
        return True
    if value is not None and device_of(value) == CPU:
        is_masked_fill = len(indices) == len(masks) == value.numel() == 1 and not adds
        return not is_masked_fill
    return bool(masks)
