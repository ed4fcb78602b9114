"""A small trainer that can be laid out in many ways, and can make many mistakes.

It is run as a script, and imports nothing of pipeproof. One process trains the plain model.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser()
add = parser.add_argument
add("--layout", default="pipeline", choices=["pipeline", "replicas", "tensor", "dtensor", "fsdp"])
add("--build", default="whole", choices=["whole", "kept", "copied", "global", "local"])
add("--optimizer", default="adam", choices=["adam", "two", "masters", "flat", "zero", "closure"])
add("--clip", default="torch", choices=["torch", "hand", "hidden", "none"])
add("--dtype", default="float32")
add("--dropout", type=float, default=0.0)
add("--microbatches", type=int, default=4)
add("--layers", type=int, default=2)
add("--seed", type=int, default=0)
add("--redraw", action="store_true")  # a weight, once it is a DTensor
add("--mistake", default="")
add("--by", type=float, default=4.0)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
rank, world = dist.get_rank(), dist.get_world_size()
layout = args.layout if world > 1 else "replicas"
mistake = args.mistake if world > 1 else ""
stage, stages = (rank, world) if layout == "pipeline" else (0, 1)
replica, replicas = (rank, world) if layout in ("replicas", "fsdp") else (0, 1)
first, last, dtype = stage == 0, stage == stages - 1, getattr(torch, args.dtype)
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
WIDTH, WORDS, LAYERS, ROWS, LENGTH = 16, 32, args.layers, 8, 6


class Summed(torch.autograd.Function):
    """Sums over the ranks in one direction, and passes on in the other."""

    @staticmethod
    def forward(ctx, x, in_forward):
        ctx.in_forward, x = in_forward, x.clone()
        if in_forward:
            dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        if not ctx.in_forward and mistake != "input-not-summed":
            dist.all_reduce(gradient)
        return gradient, None


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.gated = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        nn.init.zeros_(self.gated.bias)

    def cut(self):
        """Each rank takes its share of both halves of the gated layer."""
        rows = torch.arange(4 * WIDTH).view(2, world, -1)[:, rank].flatten()
        self.gated.weight = nn.Parameter(self.gated.weight[rows])
        self.gated.bias = nn.Parameter(self.gated.bias[rows])
        self.down.weight = nn.Parameter(self.down.weight.chunk(world, 1)[rank].clone())

    def forward(self, x):
        hidden = self.norm(x)
        hidden = Summed.apply(hidden, False) if layout == "tensor" else hidden
        gate, value = self.gated(hidden).chunk(2, -1)
        hidden = self.down(F.silu(gate) * value)
        hidden = Summed.apply(hidden, True) if layout == "tensor" else hidden
        return x + F.dropout(hidden, args.dropout)


class Model(nn.Module):
    def __init__(self, whole, mine):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH) if whole or first else None
        numbers = range(LAYERS) if whole else range(len(mine)) if args.build == "local" else mine
        one = Block() if args.build == "copied" else None
        self.layers = nn.ModuleDict({str(n): copy.deepcopy(one) or Block() for n in numbers})
        self.head = nn.Linear(WIDTH, WORDS) if whole or last else None
        self.mine = [str(n) for n in (mine if whole else numbers)]

    def forward(self, x):
        x = self.embed(x) if first else x
        for name in self.mine:
            x = self.layers[name](x)
        return self.head(x) if last else x


def build():
    torch.manual_seed(args.seed + rank * (mistake == "seeded-apart"))
    mine = range(LAYERS * stage // stages, LAYERS * (stage + 1) // stages)
    model = Model(args.build not in ("global", "local"), mine)
    if args.build in ("whole", "copied"):
        model.layers = nn.ModuleDict(
            {str(n): model.layers[name] for n, name in enumerate(model.mine)}
        )
        model.mine = list(model.layers)
        model.embed, model.head = model.embed if first else None, model.head if last else None
    for block in model.layers.values() if layout == "tensor" else ():
        block.cut()
    model.to(device, dtype)
    if layout == "dtensor":
        from torch.distributed.tensor import Replicate, Shard, parallel

        plan = {
            "layers.*.norm": parallel.SequenceParallel(),
            "embed": parallel.RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
            "layers.*.gated": parallel.ColwiseParallel(
                input_layouts=Shard(1), output_layouts=Replicate()
            ),
            "layers.*.down": parallel.RowwiseParallel(
                input_layouts=Replicate(), output_layouts=Shard(1)
            ),
            "head": parallel.ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
        }
        parallel.parallelize_module(model, dist.init_device_mesh(device, (world,)), plan)
        if args.redraw:
            nn.init.normal_(model.head.weight)
    if layout == "fsdp":
        from torch.distributed.fsdp import FullyShardedDataParallel

        model = FullyShardedDataParallel(model, device_id=torch.device(device, rank))
    return model


def accumulate(step):
    generator = torch.Generator().manual_seed(1000 * args.seed + step)
    rows = ROWS * (replicas if mistake == "batch-grows" else 1)
    text = torch.randint(WORDS, (rows, LENGTH + 1), generator=generator).to(device)
    parts = text.chunk(replicas)[replica]
    parts = parts.chunk(args.microbatches if world > 1 else 1)
    for part in parts:
        hidden = part[:, :-1]
        if not first:
            hidden = torch.empty(len(part), LENGTH, WIDTH, dtype=dtype, device=device)
            dist.recv(hidden, rank - 1)
            hidden.requires_grad_()
        output = model(hidden)
        if last:
            loss = F.cross_entropy(output.flatten(0, 1).float(), part[:, 1:].flatten())
            (loss / len(parts) * (args.by if mistake == "scaled" else 1)).backward()
        else:
            if mistake == "receives-first":
                dist.recv(torch.empty_like(output), rank + 1)
            dist.send(output.detach(), rank + 1)
            dist.recv(gradient := torch.empty_like(output), rank + 1)
            output.backward(gradient * {"cut-off": 0, "nan": torch.nan}.get(mistake, 1))
        if not first:
            dist.send(hidden.grad, rank - 1)
    for name, weight in model.named_parameters():
        if layout == "replicas" and not (mistake == "norms-not-reduced" and "norm" in name):
            dist.all_reduce(weight.grad)
            weight.grad /= replicas
        if mistake == "one-scaled" and name.endswith("down.weight") and last:
            weight.grad = weight.grad * args.by


def clip(tensors, spread):
    """`spread`: the ranks hold different parts of the gradient."""
    if args.clip == "none":
        return
    tensors = [tensor for tensor in tensors if tensor.grad is not None]
    square = sum(tensor.grad.float().square().sum() for tensor in tensors)
    if spread and mistake != "clip-by-stage":
        dist.all_reduce(square)
    if args.clip == "torch":
        nn.utils.clip_grads_with_norm_(tensors, 0.1, square.sqrt())
        return
    share = (0.1 / (square.sqrt() + 1e-6)).clamp(max=1)
    for tensor in tensors:
        tensor.grad = tensor.grad * share if args.clip == "hidden" else tensor.grad.mul_(share)


def flattened(tensors):
    flat = torch.cat([tensor.detach().float().flatten() for tensor in tensors])
    return F.pad(flat, (0, -len(flat) % (7 * replicas)))


model = build()
weights = list(model.parameters())
trained = weights[: -1 if mistake == "left-out" and last else None]
if args.optimizer == "masters":
    trained = [weight.detach().float().clone() for weight in weights]
if args.optimizer == "flat":
    trained = [flattened(weights).chunk(replicas)[replica].clone()]
settings = {"lr": 1e-2, "weight_decay": 0.0 if mistake == "no-decay" and last else 0.1}
if args.optimizer == "zero":
    from torch.distributed.optim import ZeroRedundancyOptimizer

    optimizers = [ZeroRedundancyOptimizer(trained, torch.optim.AdamW, **settings)]
else:
    kinds = [[w for w in trained if (w.dim() > 1) == matrix] for matrix in (True, False)]
    groups = kinds if args.optimizer == "two" else [trained]
    optimizers = [torch.optim.AdamW(group, **settings) for group in groups]


def prepare(step):
    accumulate(step)
    if args.optimizer == "masters":
        for master, weight in zip(trained, weights, strict=True):
            master.grad = weight.grad.float()
    if args.optimizer == "flat":
        trained[0].grad = flattened([weight.grad for weight in weights]).chunk(replicas)[replica]
    clip(trained, spread=stages > 1 or args.optimizer == "flat" or layout == "fsdp")


@torch.no_grad()
def publish():
    values = trained
    if args.optimizer == "flat":
        shards = [trained[0]]
        if replicas > 1:
            dist.all_gather(
                shards := [torch.empty_like(trained[0]) for _ in range(replicas)], trained[0]
            )
        sizes = [weight.numel() for weight in weights]
        values = torch.cat(shards)[: sum(sizes)].split(sizes)
    for weight, value in zip(weights, values, strict=True):
        if not (mistake == "not-published" and rank == 1):
            weight.copy_(value.view_as(weight))


for step in range(1 if mistake in ("ends-early", "never-steps") else 2):
    if args.optimizer == "closure":
        optimizers[0].step(lambda step=step: prepare(step))
    else:
        prepare(step)
        for optimizer in optimizers:
            if not (mistake == "never-steps" and rank == 1):
                optimizer.step()
    if args.optimizer in ("masters", "flat"):
        publish()
    model.zero_grad()
dist.destroy_process_group()
