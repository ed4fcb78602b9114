"""Trains a small model from a schedule CSV with PyTorch's own runtime, and without a pipeline.

Nothing here imports pipeproof: the CSV is all that PyTorch gets from it.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime

WIDTH, ROWS, STEPS = 8, 2, 3
loss_fn = nn.functional.mse_loss


@dataclass(frozen=True)
class Job:
    csv: str
    csv_format: str
    stages: list[list[int]]  # of each rank
    microbatches: int

    @property
    def stage_count(self):
        return sum(map(len, self.stages))


def layer_of(stage):
    torch.manual_seed(stage)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh()).double()


def batch_of(step, microbatches):
    """Every sample differs, so that a swapped message changes the numbers."""
    generator = torch.Generator().manual_seed(1000 + step)
    return torch.randn(2, microbatches * ROWS, WIDTH, generator=generator, dtype=torch.float64)


def train(layers, microbatches, forward_and_backward):
    """Returns each step's losses and gradients, and the final weights, by name."""
    named = {
        f"{s}.{name}": p for s, layer in layers.items() for name, p in layer.named_parameters()
    }
    optimizer = torch.optim.SGD(named.values(), lr=0.1, momentum=0.9)
    seen = {}
    for step in range(STEPS):
        optimizer.zero_grad()
        if losses := forward_and_backward(*batch_of(step, microbatches)):
            seen[f"step {step} losses"] = torch.stack(losses).detach()
        seen |= {f"step {step} gradient {name}": p.grad.clone() for name, p in named.items()}
        optimizer.step()
    return seen | {f"weight {name}": p.detach() for name, p in named.items()}


def train_plain(job):
    layers = {stage: layer_of(stage) for stage in range(job.stage_count)}
    model = nn.Sequential(*layers.values())

    def forward_and_backward(inputs, targets):
        outputs = model(inputs)
        loss_fn(outputs, targets).backward()
        return list(map(loss_fn, outputs.split(ROWS), targets.split(ROWS)))

    return train(layers, job.microbatches, forward_and_backward)


def train_rank(job, rank):
    layers = {stage: layer_of(stage) for stage in job.stages[rank]}
    cpu = torch.device("cpu")
    stages = [PipelineStage(layer, stage, job.stage_count, cpu) for stage, layer in layers.items()]
    schedule = _PipelineScheduleRuntime(stages, job.microbatches, loss_fn=loss_fn)
    schedule._load_csv(job.csv, format=job.csv_format)

    def forward_and_backward(inputs, targets):
        losses = []
        last = {"target": targets, "losses": losses} if job.stage_count - 1 in layers else {}
        schedule.step(*([inputs] if 0 in layers else []), **last)
        return losses

    return train(layers, job.microbatches, forward_and_backward)


def _worker(rank, ranks, jobs, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), ranks)
    patience = timedelta(seconds=180)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=patience)
    torch.save({name: train_rank(job, rank) for name, job in jobs.items()}, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


def train_pipelined(jobs, ranks, folder):
    """One set of processes does all the jobs. Returns, by job, what all the ranks saw."""
    (folder / "jobs.json").write_text(json.dumps({name: vars(job) for name, job in jobs.items()}))
    done = subprocess.run([sys.executable, __file__, str(ranks), folder], capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    by_rank = [torch.load(folder / f"{rank}.pt") for rank in range(ranks)]
    return {job: {k: v for seen in by_rank for k, v in seen[job].items()} for job in jobs}


def _main(ranks, folder):
    """A fresh process that has imported torch and computed nothing can fork its ranks quickly."""
    import torch._dynamo  # which the first optimizer would import on every rank

    jobs = {
        name: Job(**job) for name, job in json.loads((folder / "jobs.json").read_text()).items()
    }
    torch.multiprocessing.start_processes(
        _worker, (ranks, jobs, folder), ranks, start_method="fork"
    )


if __name__ == "__main__":
    _main(int(sys.argv[1]), Path(sys.argv[2]))
