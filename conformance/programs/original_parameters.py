"""FSDP1 with `use_orig_params`. On two ranks, its cut falls within the norm's weight."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(8, 8), nn.RMSNorm(8), nn.Linear(8, 8)).cuda()
model = FullyShardedDataParallel(layers, use_orig_params=True)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    model(torch.randn(4, 8).chunk(ranks)[rank].cuda()).square().mean().backward()
    if rank == 1 and "--mistake" in sys.argv:
        layers[1].weight.grad *= 2
    optimizer.step()
    optimizer.zero_grad()
