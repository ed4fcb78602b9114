"""Trains a loop on real gloo processes. Of pipeproof it uses only the way to start them."""

import os
import resource
import sys
import time
from datetime import timedelta
from functools import cache, partial
from itertools import chain
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import torch
import torch.distributed as dist

from conformance.loops.catalogue import FRAMEWORKS, Loop
from conformance.loops.late_wire import LateWire
from conformance.loops.planting import UNCHANGED
from conformance.loops.train import training
from pipeproof.processes.child_main import ANSWER
from pipeproof.processes.children import Children
from pipeproof.sources.recorder import team

# Imported once, and not by each rank. The recorder's ranks fork from the same server.
PRELOAD = (
    *team.PRELOAD,
    __name__,
    "pipeproof.run.observe.observer",
    "torch.distributed.pipelining",
    "megatron.core.pipeline_parallel.schedules",
)
HASH_SEED = 0
SAME = ("bitwise", "within rounding")
_PATIENCE = 60  # seconds that a rank waits for another
_MOST_BYTES = 3 * 2**30  # on a rank: a mutant may fill a list without end
_ROUNDING = 1e-5  # of a tensor's norm


class Failed(Exception):
    """A rank raised, died or waited in vain."""


def compared(loop: Loop, changed: bytes, patience: float = _PATIENCE) -> str:
    """One of SAME, or how the gradients and weights of all steps differ from the loop's own."""
    try:
        ranks = on_each_rank(loop, trained, changed, patience)
    except Failed as failure:
        return f"fails: {failure}"
    pairs = list(zip(chain(*ranks), chain(*_unmutated(loop)), strict=True))
    if any(own is None for own, _ in pairs):
        return "differs: a gradient is missing"
    if all(np.array_equal(own, right) for own, right in pairs):
        return "bitwise"
    error = np.max([np.linalg.norm(own - right) / np.linalg.norm(right) for own, right in pairs])
    return "within rounding" if error < _ROUNDING else f"differs: by {error:.2g}"


@cache
def _unmutated(loop: Loop) -> list[list[np.ndarray]]:
    return on_each_rank(loop, trained, UNCHANGED)


def trained(loop: Loop, changed: bytes, wire: LateWire) -> list[np.ndarray | None]:
    dumped = [
        None if tensor is None else tensor.detach().double().numpy()
        for parameters in training(loop, changed, torch.device("cpu"))
        for parameter in parameters
        for tensor in (parameter, parameter.grad)
    ]
    wire.synchronize()
    return dumped


def on_each_rank(loop: Loop, work, changed: bytes, patience: float = _PATIENCE) -> list:
    """The ranks' answers to `work(loop, changed, wire)`."""
    with TemporaryDirectory() as folder, TemporaryFile() as log, Children() as children:
        start = partial(children.start, PRELOAD, hash_seed=HASH_SEED, output=log.fileno())
        ranks, answers = [start() for _ in range(loop.ranks)], {}
        for rank, child in enumerate(ranks):
            child.ask(_rank, work, loop, changed, rank, folder, patience)
        end = time.monotonic() + patience + _PATIENCE
        while len(answers) < len(ranks):
            if time.monotonic() > end:
                raise Failed("it does not end")
            if message := children.hear():
                if message.topic != ANSWER:
                    raise Failed(str(message.content)[:300])
                answers[message.child] = message.content
        return [answers[child] for child in ranks]


def _rank(work, loop: Loop, changed: bytes, rank: int, folder: str, patience: float):
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if checkout := FRAMEWORKS[loop.framework].checkout:
        sys.path.insert(0, str(checkout))
        sys.dont_write_bytecode = True
    torch._C._set_deterministic_algorithms(True)  # `empty` then gives NaN
    store = dist.FileStore(f"{folder}/store", loop.ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=loop.ranks)
    wire = LateWire(timedelta(seconds=patience))
    torch.cuda.synchronize, torch.cuda.current_device = wire.synchronize, lambda: "cpu"
    for name in ("empty", "zeros"):
        setattr(torch, name, partial(_on_the_cpu, getattr(torch, name)))
    return work(loop, changed, wire)


def _on_the_cpu(factory, *args, device=None, **kwargs):
    return factory(*args, device=None if device == "cuda" else device, **kwargs)
