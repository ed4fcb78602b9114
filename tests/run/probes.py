"""Jobs that look inside a worker."""

from dataclasses import replace

import torch
from torch.distributed.distributed_c10d import (
    ProcessGroup,
    _resolve_process_group,
    get_process_group_ranks,
)
from torch.utils._python_dispatch import TorchDispatchMode

from pipeproof.run.job import trainer_for
from pipeproof.run.model.loading import load_task
from pipeproof.run.model.samples import samples_of
from pipeproof.run.trainer.tensor_parallel import local_part
from pipeproof.run.trainer.trainer import Trainer

KINDS = ("reduce_scatter", "all_reduce", "all_gather", "broadcast", "reduce")


class Collectives(TorchDispatchMode):
    """Notes every collective that reaches torch's dispatcher, with its ranks."""

    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(issubclass(kind, torch.distributed.tensor.DTensor) for kind in types):
            return NotImplemented  # so that the operations inside DTensor's are seen
        name = func.__name__.replace("allreduce", "all_reduce").replace("allgather", "all_gather")
        if "c10d" in func.namespace and not name.startswith(("wait", "_wrap")):
            boxed = [a for a in args if isinstance(a, torch.ScriptObject)]
            group = ProcessGroup.unbox(boxed[0]) if boxed else args[-1]
            group = _resolve_process_group(group) if isinstance(group, str) else group
            kind = next((kind for kind in KINDS if kind in name), name)
            self.log.append((kind, tuple(get_process_group_ranks(group))))
        return func(*args, **(kwargs or {}))


class Audited(Trainer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.log = []

    def compute(self, op):
        with Collectives(self.log):
            super().compute(op)
        self.log.append(str(op))

    def collective(self, op, group):
        with Collectives(self.log):
            super().collective(op, group)


class OldNccl(Audited):
    def __init__(self, part, setup, can_average):
        super().__init__(part, setup, False)


def _one_step(rank, job):
    setup = job.setup
    task = load_task(setup.training, setup.stages, setup.folder)
    trainer = trainer_for(rank, job, task)
    trainer.begin_step(0, samples_of(task, setup, 0))
    assert not rank.execute(job.program, trainer).faults
    return trainer


def issued(rank, job):
    return _one_step(rank, job).log


def holdings(rank, job):
    trainer = _one_step(rank, job)
    flats = list(trainer.part.buckets.values())
    parameters = {n: local_part(p.detach()) for n, p in trainer.part.model.named_parameters()}
    return {
        "parameters": {p.dtype for p in parameters.values()},
        "masters": {flat.master.dtype for flat in flats},
        "gradients": {flat.gradient().dtype for flat in flats},
        "master numbers": sum(len(flat.master) for flat in flats),
        "parameter bytes": sum(flat.working.untyped_storage().nbytes() for flat in flats),
        "built": {n: tuple(p.shape) for n, p in parameters.items() if any(p.stride())},
    }


def asked_for(rank, job):
    """The weights that a rank asks its task for."""
    setup, names = job.setup, []
    task = load_task(setup.training, setup.stages, setup.folder)

    def weights(name, shape):
        names.append(name)
        return task.weights(name, shape)

    trainer_for(rank, job, replace(task, weights=weights))
    return set(names)


def listed(program, rank):
    """What `issued` must find, according to a Program."""
    return [
        str(op) if op.op == "compute" else (op.kind.partition("(")[0], program.members_of(op.comm))
        for op in program.ops()[rank]
        if op.op in ("compute", "collective")
    ]
