"""A task's Profile, from one forward and backward on shapes alone."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from pipeproof.core.columns import Ints
from pipeproof.core.errors import InputError
from pipeproof.core.modes import Modes
from pipeproof.processes.loader import users_code
from pipeproof.run.model.building import DTYPES, Precision, sample
from pipeproof.run.model.loading import load_task
from pipeproof.run.model.split import Cut, cuts_of, parse_split, within
from pipeproof.run.model.task import Batch, Even, SplitPoint, Task
from pipeproof.run.model.trace import tensors_in
from pipeproof.run.training import Training
from pipeproof.sizing.measure.hollow_model import hollow_model
from pipeproof.sizing.measure.hugging_face import config_task
from pipeproof.sizing.measure.kernels import as_on_a_gpu
from pipeproof.sizing.measure.meter import Life, Meter
from pipeproof.sizing.measure.values import Readers, ShapesOnly, Values, mark
from pipeproof.sizing.options import Sizing
from pipeproof.sizing.profile import ModelSummary, Profile, Unmeasurable, Weight

MOST_BATCHES = 64  # of each step, whose shapes are compared
STEPS = 2


def measure(sizing: Sizing, modes: Modes, microbatches: int) -> Profile | Unmeasurable:
    """`microbatches` is of all replicas together."""
    try:
        return profile_of(partial(_task, sizing, modes), sizing.model or "", modes, microbatches)
    except Unmeasurable as reason:
        return reason


def profile_of(load: Callable[[], Task], name: str, modes: Modes, microbatches: int) -> Profile:
    notes: dict[str, None] = {}
    with as_on_a_gpu(notes):  # also while loading, for an autocast that is a decorator
        return _profile(load(), name, modes, microbatches, notes)


def _task(sizing: Sizing, modes: Modes) -> Task:
    if sizing.is_config:
        os.environ["HF_HUB_OFFLINE"] = "1"
        task = config_task(sizing, modes.tp)
    else:
        task = load_task(Training(model=sizing.model), 1, Path.cwd())
    return replace(task, split=parse_split(sizing.split)) if sizing.split else task


def _profile(
    task: Task, name: str, modes: Modes, microbatches: int, notes: dict[str, None]
) -> Profile:
    precision = Precision(torch.device("cpu"), DTYPES[modes.amp])
    model, parameters = hollow_model(task, modes, notes)
    batch, doubts = _largest_batch(task, microbatches)
    if modes.amp:
        batch = tree_map_only(Tensor, precision.copy, batch)
    layers = _layer_count(task, model)
    cuts = cuts_of(task.split, model, layers or 1)

    meter = Meter()
    tensors = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    lives = {n: meter.add_weight(t, isinstance(t, nn.Parameter)) for n, t in tensors.items()}
    for tensor in tensors_in(batch):
        mark(tensor, Values.VARYING)
        meter.add_batch(tensor)
    mode = ShapesOnly(meter.watch)
    with _timing_layers(model, meter) as calls, mode:
        _train(task, model, batch, precision, mode, meter)
    starts = _starts(cuts, calls, meter.forward_end or 0)
    ends = meter.backward_ends(starts)
    ends[0] = meter.tick
    doubts += [
        f"At {place}, the network looks at values of its batch or at a random number; with others "
        "it may need more."
        for place in mode.looks[:1]
    ]
    kinds = {str(parameter.dtype).removeprefix("torch.") for parameter in model.parameters()}
    shapes = " and ".join(str(list(tensor.shape)) for tensor in tensors_in(batch))
    return Profile(
        ModelSummary(name, parameters, layers, shapes, tuple(sorted(kinds))),
        starts,
        ends,
        np.array(meter.work, float),
        meter.storages(),
        meter.weight_uses(),
        dict(_weights(tensors, lives, starts)),
        meter.checkpoints,
        tuple(notes),
        tuple(doubts),
    )


def _train(
    task: Task, model: nn.Module, batch: Batch, precision: Precision, mode: ShapesOnly, meter: Meter
) -> None:
    outputs: list[object] = []  # which a runtime holds until their backward is done
    model.register_forward_hook(lambda _model, _args, output: outputs.append(output))
    for parameter in filter(lambda p: p.requires_grad, model.parameters()):
        # A step's gradients are counted with the weights; this one is only added to them.
        parameter.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None))  # type: ignore[no-untyped-call]
    with users_code("the forward pass"), precision.autocast(), Readers(mode):
        loss = task.loss(model, batch)
    if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
        raise InputError("the task's `loss` must return one number that depends on the network")
    meter.end_forward()
    with users_code("the backward pass"):
        loss.backward()  # type: ignore[no-untyped-call]


def _largest_batch(task: Task, microbatches: int) -> tuple[Batch, list[str]]:
    sizes: dict[tuple[object, ...], tuple[int, int, int]] = {}
    for step in range(STEPS):
        for number in range(min(microbatches, MOST_BATCHES)):
            tensors = tensors_in(sample(task, 0, step, number).batch)
            form = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
            sizes[form] = (sum(tensor.nbytes for tensor in tensors), step, number)
    _, step, number = max(sizes.values())
    doubt = (
        f"Batches differ in shape. The figures are for batch({step}, {number}), the largest of "
        "those that were drawn; give the task batches of the largest shape that can occur."
    )
    # A copy, since a slice would count as its whole data set.
    batch = tree_map_only(Tensor, Tensor.clone, sample(task, 0, step, number).batch)
    return batch, [doubt] * (len(sizes) > 1)


def _layer_count(task: Task, model: nn.Module) -> int | None:
    if not isinstance(task.split, Even):
        return None
    layers = dict(model.named_modules()).get(task.split.prefix, nn.Module())
    return len(list(layers.children()))


@contextmanager
def _timing_layers(model: nn.Module, meter: Meter) -> Iterator[dict[str, list[int]]]:
    """By module, the ticks at which the forward entered and left it."""
    calls: dict[str, list[int]] = {}

    def note(name: str, *_call: object) -> None:
        if meter.forward_end is None:
            calls.setdefault(name, []).append(meter.tick)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(note, name), prepend=True))
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        yield calls


def _starts(cuts: Iterable[Cut], calls: Mapping[str, Sequence[int]], end: int) -> Ints:
    ticks = []
    for cut in cuts:
        inside = [tick for name, own in calls.items() if within(name, cut.layer) for tick in own]
        if not inside:
            raise InputError(f"the split names {cut.layer}, which the network never calls")
        ticks.append(min(inside) if cut.point == SplitPoint.BEGINNING else max(inside))
    return np.array([0, *sorted(ticks), end])


def _weights(
    tensors: Mapping[str, Tensor], lives: Mapping[str, Life], starts: Ints
) -> Iterator[tuple[str, Weight]]:
    """One that this batch did not use, such as an idle expert, goes with the one listed before."""
    parts = frozenset([0])
    for name, tensor in tensors.items():
        if reads := lives[name].reads:
            parts = frozenset((starts.searchsorted(reads, side="right") - 1).tolist())
        yield name, Weight(tensor.numel(), tensor.itemsize, tensor.requires_grad, parts)
