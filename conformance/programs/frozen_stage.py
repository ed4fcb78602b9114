"""Fine-tuning under PyTorch's own pipelining: four stages, of which the first is frozen."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import get_schedule_class

WIDTH, STAGES, MICROBATCHES = 16, 4, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--schedule", default="Interleaved1F1B")
kind = get_schedule_class(parser.parse_args().schedule)
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()).to(device) for _ in range(STAGES)]
layers[0].requires_grad_(False)
stages = [PipelineStage(layers[n], n, STAGES, device) for n in range(rank, STAGES, ranks)]
schedule = kind(stages, MICROBATCHES, loss_fn=nn.MSELoss())
weights = [p for stage in stages for p in stage.submod.parameters() if p.requires_grad]
optimizer = torch.optim.AdamW(weights)

for _ in range(100):
    rows = torch.randn(2 * MICROBATCHES, WIDTH).to(device)
    schedule.step(*[rows] * (rank == 0), target=rows if rank == ranks - 1 else None)
    optimizer.step()
    optimizer.zero_grad()
