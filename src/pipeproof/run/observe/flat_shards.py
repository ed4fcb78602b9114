"""Under `use_orig_params`, FSDP1 leaves in each parameter the stretch of it that the rank holds."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist
from torch import nn

from pipeproof.run.observe.notes import Shard


def flat_shards(modules: Iterable[nn.Module]) -> dict[int, Shard]:
    """By the parameter's identity."""
    shards = {}
    for module in modules:
        handle: Any = vars(module).get("_handle")
        if not (getattr(handle, "_use_orig_params", False) and handle.uses_sharded_strategy):
            continue
        flat, ranks = handle.flat_param, tuple(dist.get_process_group_ranks(handle.process_group))
        for parameter, shape, part in zip(
            flat._params, flat._shapes, flat._shard_param_infos, strict=True
        ):
            if part.in_shard and parameter.shape == (part.numel_in_shard,):
                where = slice(part.intra_param_start_idx, part.intra_param_end_idx + 1)
                shards[id(parameter)] = Shard(tuple(shape), where, ranks)
    return shards
