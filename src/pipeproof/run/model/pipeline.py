"""A model cut into stages: what each one calls, holds, receives and sends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from torch import nn

from pipeproof.core.errors import InputError
from pipeproof.core.seeds import require_distinct_keys
from pipeproof.lower.parallel.layout import Bucket, Layout, StageLayout
from pipeproof.run.model.building import Precision, sample
from pipeproof.run.model.loading import users_code
from pipeproof.run.model.randomness import Shape
from pipeproof.run.model.split import cuts_of, opened_by, stage_starts
from pipeproof.run.model.task import Task
from pipeproof.run.model.tensor_plan import (
    SEQUENCE_DIM,
    TensorPlan,
    TensorTraffic,
    resolve,
    traffic_of,
)
from pipeproof.run.model.trace import Call, Trace, Value, trace
from pipeproof.run.setup import Setup


@dataclass(frozen=True)
class StageCode:
    calls: Sequence[Call]
    inputs: Sequence[Value]  # in the shapes that one tensor-parallel rank has
    outputs: Sequence[Value]  # of the last stage, the loss
    parameters: Sequence[str]

    @property
    def layers(self) -> list[str]:
        return [call.scope for call in self.calls if call.function is None]


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[StageCode]
    batch: Sequence[Value]  # every stage reads the batch itself
    draws: Sequence[Shape]
    tensor_plan: TensorPlan
    buckets: Mapping[Bucket, Sequence[str]]  # the parameters that are trained
    partial: frozenset[str]
    layout: Layout


def cut_into_stages(task: Task, model: nn.Module, setup: Setup, precision: Precision) -> Pipeline:
    training = setup.training
    cuts = cuts_of(task.split, model, setup.stages)
    plan = resolve(task.tensor_parallel, model, setup.modes)
    batch = sample(task, training.seed, 0, 0).on(precision)
    with users_code("the first forward pass"), precision.autocast():
        traced = trace(task, model, batch, opened_by(cuts), training.dropout)
    require_distinct_keys(training.steps, setup.samples, len(traced.draws))
    starts = stage_starts(cuts, traced.calls, setup.stages)
    traffic = traffic_of(plan, traced.calls)
    spans = list(pairwise([*starts, len(traced.calls)]))
    borders = [_crossing(traced, start, traffic, plan.ranks) for start in starts]
    stages = [
        StageCode(traced.calls[start:end], inputs, outputs, _used(model, traced.calls[start:end]))
        for (start, end), inputs, outputs in zip(
            spans, borders, [*borders[1:], [traced.loss]], strict=True
        )
    ]
    buckets = _buckets(model, stages, traffic)
    layouts = [
        StageLayout(
            tuple(layer for layers in traffic.layers[start:end] for layer in layers),
            returns_gradient=any(value.needs_gradient for value in stage.inputs),
        )
        for (start, end), stage in zip(spans, stages, strict=True)
    ]
    layout = Layout(tuple(layouts), tuple(buckets), setup.loss_scale is not None)
    partial = frozenset(traffic.partial)
    return Pipeline(stages, traced.batch, traced.draws, plan, buckets, partial, layout)


def _crossing(traced: Trace, start: int, traffic: TensorTraffic, tp: int) -> list[Value]:
    """What is made before a call and used from it on, however many stages later."""
    if start and traffic.unfinished[start - 1]:
        raise InputError(
            f"a stage ends between {traffic.unfinished[start - 1]} and the Rowwise layer that "
            "belongs to it; with --tp, keep the two in one stage"
        )
    needed = {traced.loss, *(value for call in traced.calls[start:] for value in call.inputs)}
    made = [value for call in traced.calls[:start] for value in call.results if value in needed]
    return [_part_of(v, tp) if v.number in traffic.cut_values else v for v in made]


def _part_of(value: Value, tp: int) -> Value:
    shape = [n // tp if dim == SEQUENCE_DIM else n for dim, n in enumerate(value.shape)]
    return replace(value, shape=tuple(shape))


def _used(model: nn.Module, calls: Sequence[Call]) -> list[str]:
    used = {event.name for call in calls for event in call.events if event.what == "use"}
    layers = [model.get_submodule(call.scope) for call in calls if call.function is None]
    held = {parameter for layer in layers for parameter in layer.parameters()}
    return [name for name, p in model.named_parameters() if name in used or p in held]


def _buckets(
    model: nn.Module, stages: Sequence[StageCode], traffic: TensorTraffic
) -> dict[Bucket, list[str]]:
    users: dict[str, list[int]] = {}
    for index, stage in enumerate(stages):
        for name in stage.parameters:
            if model.get_parameter(name).requires_grad:
                users.setdefault(name, []).append(index)
    groups: dict[tuple[int, ...], list[str]] = {}
    for name, indices in users.items():
        groups.setdefault(tuple(indices), []).append(name)
    return {
        Bucket(indices, partial=not traffic.partial.isdisjoint(names)): names
        for indices, names in sorted(groups.items())
    }
