"""A job for GPUs: train.py LOOP CHANGED_CODE. On one rank it trains with no framework."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from conformance.loops.catalogue import LOOPS
from conformance.loops.drivers import DRIVERS, plain
from conformance.loops.network import batch_of, blocks_of
from conformance.loops.planting import plant

STEPS = 3


def training(loop, changed, device):
    """Yields this rank's parameters after each step, with the gradients still in them."""
    blocks, rank = blocks_of(loop, device), dist.get_rank()
    if dist.get_world_size() == 1:
        step, replicas = plain(loop, blocks, device), 1
    else:
        plant(changed)
        blocks = [blocks[stage] for stage in loop.stages_of(rank)]
        step, replicas = DRIVERS[loop.framework](loop, blocks, device), loop.dp
    parameters = [parameter for block in blocks for parameter in block.parameters()]
    optimizer = torch.optim.SGD(parameters, lr=0.1)
    for number in range(STEPS):
        step(*(each.chunk(replicas)[rank // loop.pp] for each in batch_of(loop, number, device)))
        optimizer.step()
        yield parameters
        optimizer.zero_grad()


if __name__ == "__main__":
    gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl")
    for _ in training(LOOPS[sys.argv[1]], Path(sys.argv[2]).read_bytes(), gpu):
        pass
