"""Master copies of norms that start alike. Only on several ranks are they in two groups."""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(ranks)  # so that names match the parameters, and no gradient sets them right
layers = (layer for _ in range(3) for layer in (nn.Linear(8, 8, bias=False), nn.RMSNorm(8)))
model = nn.Sequential(*layers).to("cuda", torch.bfloat16)
masters = {weight: weight.detach().float() for weight in model.parameters()}
groups = [
    {"params": [master for master in masters.values() if master.dim() == dim], "dimensions": dim}
    for dim in (2, 1)
]
optimizer = torch.optim.AdamW(groups if ranks > 1 else masters.values())
torch.manual_seed(0)
for _ in range(2):
    x, y = torch.randn(2, 16, 8).to("cuda", torch.bfloat16)
    (model(x) * y).sum().backward()
    for weight, master in masters.items():
        master.grad, weight.grad = weight.grad.float(), None
    optimizer.step()
    dist.barrier()
    for weight, master in masters.items():
        weight.data.copy_(master)
