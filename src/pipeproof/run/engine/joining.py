"""Picks the backend and the device, and joins the other ranks."""

import os
import socket

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from pipeproof.core.errors import InputError
from pipeproof.run.engine.execution import Backend, Platform
from pipeproof.run.engine.groups import NO_TIMEOUT, Groups
from pipeproof.run.engine.nccl_link import NCCL_ENVIRONMENT
from pipeproof.run.engine.rank import Rank
from pipeproof.run.engine.watch import Vitals

# NCCL refuses two ranks on one GPU unless each seems to be a host of its own.
SHARED_GPU_ENVIRONMENT = {
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
}


def join(
    store: Store,
    index: int,
    size: int,
    local_index: int,
    backend: Backend | None,
    vitals: Vitals,
) -> Rank:
    on_gpu = backend != "gloo" and _has_gpu()
    if backend == "nccl" and not on_gpu:
        raise InputError("the nccl backend needs a CUDA device and a build of torch with NCCL")
    device = torch.device("cpu")
    if on_gpu:
        device = torch.device("cuda", local_index % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        name = "nccl" if on_gpu else "gloo"
        dist.init_process_group(name, store=store, rank=index, world_size=size, timeout=NO_TIMEOUT)
    groups = Groups(index, "nccl" if on_gpu else "gloo")
    platform = _share_gpus(groups, index, device) if on_gpu else Platform("gloo")
    return Rank(index, size, device, platform, groups, vitals)


def _has_gpu() -> bool:
    if not dist.is_nccl_available():
        return False
    for name, value in NCCL_ENVIRONMENT.items():  # CUDA reads some at its first call, just below
        os.environ.setdefault(name, value)
    return torch.cuda.is_available()


def _share_gpus(groups: Groups, index: int, device: torch.device) -> Platform:
    """Runs before NCCL's first communicator, which is when it reads its environment."""
    properties = torch.cuda.get_device_properties(device)
    gpus = groups.gather((str(properties.uuid), properties.name))
    if len(set(gpus)) < len(gpus):
        os.environ.update(SHARED_GPU_ENVIRONMENT, NCCL_HOSTID=f"{socket.gethostname()}-{index}")
    names = " and ".join(sorted({name for _, name in gpus}))
    return Platform("nccl", names, tuple(torch.cuda.nccl.version()[:3]))  # type: ignore[no-untyped-call]
