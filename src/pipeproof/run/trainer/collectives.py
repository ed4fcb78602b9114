"""torch.distributed's collectives, with roots counted within the group."""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp

# The first names are torch 2.13's, which warns about the second.
_gather_into = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_scatter_into = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def all_reduce(tensor: Tensor, group: ProcessGroup, op: Any = ReduceOp.SUM) -> Tensor:
    dist.all_reduce(tensor, op, group)
    return tensor


def reduce(tensor: Tensor, root: int, group: ProcessGroup, op: Any) -> Tensor:
    dist.reduce(tensor, op=op, group=group, group_dst=root)
    return tensor


def reduce_scatter(whole: Tensor, group: ProcessGroup, op: Any) -> Tensor:
    shard = whole.new_empty(len(whole) // group.size())
    _scatter_into(shard, whole, op, group)
    return shard


def all_gather(whole: Tensor, shard: Tensor, group: ProcessGroup) -> None:
    _gather_into(whole, shard, group)


def broadcast(tensor: Tensor, root: int, group: ProcessGroup) -> None:
    dist.broadcast(tensor, group=group, group_src=root)
