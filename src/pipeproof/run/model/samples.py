"""The micro-batches of one step."""

from torch.utils._pytree import tree_leaves

from pipeproof.core.errors import InputError
from pipeproof.run.model.building import Sample, sample
from pipeproof.run.model.task import Task
from pipeproof.run.model.trace import tensors_in
from pipeproof.run.setup import Setup


def samples_of(task: Task, setup: Setup, step: int) -> list[Sample]:
    """Replica after replica. Every rank needs them all, to know its share of the tokens."""
    seed = setup.training.seed
    first = sample(task, seed, 0, 0)
    if setup.identical_samples:
        return [first] * setup.samples
    samples = [sample(task, seed, step, index) for index in range(setup.samples)]
    for index, other in enumerate(samples):
        if _shapes(other) != _shapes(first):
            raise InputError(
                f"batch({step}, {index}) holds {_shapes(other)}, but batch(0, 0) holds "
                f"{_shapes(first)}; stages exchange fixed shapes, so pad every batch alike"
            )
    return samples


def require_repeatable(task: Task, setup: Setup) -> None:
    once, again = (tensors_in(sample(task, setup.training.seed, 0, 0).batch) for _ in range(2))
    if len(once) != len(again) or not all(
        a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
        for a, b in zip(once, again, strict=True)
    ):
        raise InputError(
            "batch(0, 0) gave two different batches; every rank calls it, so it must depend only "
            "on the step and the micro-batch"
        )


def _shapes(sample: Sample) -> str:
    return ", ".join(
        "None" if leaf is None else f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
        for leaf in tree_leaves(sample.batch)
    )
