"""Stages from a model that was measured."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from pipeproof.core.calls import Role
from pipeproof.core.columns import Flags, Ints
from pipeproof.core.costs import Costs
from pipeproof.core.errors import InputError, Refused
from pipeproof.core.findings import Fault
from pipeproof.core.modes import Modes
from pipeproof.sizing.given import costs_of_stages
from pipeproof.sizing.options import flag_of
from pipeproof.sizing.profile import NEVER, Profile, Weight
from pipeproof.sizing.stages import StageBytes, Stages, whole_layers

FP32 = 4
MOMENTS = 2  # of AdamW


def require_unmeasured(costs: Costs) -> None:
    for name in ("backward_time", "weight_time", "activation_bytes", "message_bytes"):
        if getattr(costs, name) != getattr(Costs(), name):
            raise InputError(f"{flag_of(name)} cannot apply, since --model is measured")
    if len(costs.forward_time) > 1:
        raise InputError("with --model, --forward-time takes one value: that of a mean share")


def measured_stages(profile: Profile, costs: Costs, modes: Modes, pp: int, count: int) -> Stages:
    """Raises Refused where the model cannot be cut into so many."""
    layers = profile.summary.layers
    if layers is None and count != profile.parts:
        message = f"it has {count} stages, and the network's split makes {profile.parts}"
        raise Refused(Fault("refused", message))
    lengths = whole_layers(profile.parts, count)
    spans = list(pairwise([0, *accumulate(lengths)]))
    sizes = tuple(_stage_bytes(profile, modes, *span) for span in spans)
    whole = profile.work[: profile.forward_starts[-1]].sum()
    times = np.array([_work(profile, *span) for span in spans]) * costs.forward_time[0] * pp / whole
    forward, backward, weight = map(tuple, times.T.tolist())
    own = replace(
        costs_of_stages(costs, pp, lengths),
        forward_time=forward,
        backward_time=backward,
        weight_time=weight,
        message_bytes=tuple(stage.sent for stage in sizes),
    )
    return Stages(own, lengths if layers else None, sizes, modes.recompute or profile.checkpoints)


def _work(profile: Profile, first: int, end: int) -> tuple[float, float, float]:
    """A weight's gradient takes as long as applying the weight did."""
    begin, stop = profile.forward_starts[[first, end]]
    uses = profile.weight_uses.forward
    backward = profile.work[profile.backward_ends[end] : profile.backward_ends[first]].sum()
    weight = profile.work[uses[(begin <= uses) & (uses < stop)]].sum()
    return profile.work[begin:stop].sum(), backward, min(weight, backward)


@dataclass(frozen=True)
class _Ticks:
    """When a stretch of the model runs forward, and when backward."""

    begin: int
    stop: int
    backward_begin: int
    backward_stop: int


def _stage_bytes(profile: Profile, modes: Modes, first: int, end: int) -> StageBytes:
    """Of the parts from `first` until before `end`."""
    ticks = _Ticks(*profile.forward_starts[[first, end]], *profile.backward_ends[[end, first]])
    stage, checkpointed = _activations(profile, ticks)
    if modes.recompute and end == profile.parts:
        stage = _recomputed_before_the_loss(profile, ticks, stage)
    elif modes.recompute:
        stage = _recomputed(stage, checkpointed)
    weights = [w for w in profile.weights.values() if not w.parts.isdisjoint(range(first, end))]
    gradients = [w.elements * w.itemsize for w in weights if w.trained]
    state = _state(weights, modes)
    stage = replace(
        stage,
        static=state.static,
        update_peak=state.update_peak,
        weights_peak=max([*gradients, stage.weights_peak]),
    )
    if not first:  # no gradient goes back, so the whole of a split backward is left to W
        return replace(stage, kept_for_weights=0, inputs_peak=0, weights_peak=stage.backward_peak)
    # FSDP adds gradients up in a hook of the backward, which only I reaches.
    return replace(stage, unsummed=sum(gradients)) if modes.amp and modes.sharding == 3 else stage


def _activations(profile: Profile, ticks: _Ticks) -> tuple[StageBytes, int]:
    """Also what a checkpoint would keep of them. Inputs and outputs are held throughout."""
    storages, uses = profile.storages, profile.weight_uses
    size, born, freed = storages.size, storages.born, storages.freed
    begin, stop, backward_begin, backward_stop = astuple(ticks)

    def total(chosen: Flags) -> int:
        return int(size[chosen].sum())

    batch = (born < 0) & (storages.last_read >= begin)
    inputs = (born >= 0) & (born < begin) & (storages.last_read >= begin)
    made = (begin <= born) & (born < stop)
    outputs = (born < stop) & (storages.last_read >= stop) & storages.learnt
    remade = total(inputs & ~storages.learnt)
    kept = made & (outputs | (freed >= profile.forward_starts[-1]))
    passing = (backward_begin <= born) & (born < backward_stop)
    used = (begin <= uses.forward) & (uses.forward < stop)

    peak = partial(_peak, size, born)
    lasting = np.where(outputs, NEVER, freed)
    held = remade + total(kept)
    forward_peak = remade + peak(np.where(kept, NEVER, np.minimum(freed, stop)), made)
    backward_peak = peak(np.maximum(lasting, backward_begin), kept | passing) - total(kept)
    for_weights = uses.size[used]
    inputs_peak = _peak(
        np.concatenate([size[passing], for_weights]),
        np.concatenate([born[passing], uses.backward[used]]),
        np.concatenate([freed[passing], np.full(len(for_weights), NEVER)]),
    )
    # W starts from the weights' operators, so the loss's part of the graph goes with I.
    behind = kept & ~outputs & (born >= uses.forward[used].max(initial=begin))
    early = (freed <= uses.reached[used].min(initial=NEVER)) | (freed >= len(profile.work))
    stage = StageBytes(
        {},
        kept=held,
        kept_for_weights=int(for_weights.sum()) - total(behind & early),
        forward_peak=forward_peak,
        backward_peak=backward_peak,
        inputs_peak=inputs_peak,
        weights_peak=backward_peak * profile.checkpoints,
        received=total(inputs & storages.learnt),
        sent=total(outputs),
        batch=total(batch),
    )
    return stage, remade + total(outputs & made)


def _peak(size: Ints, born: Ints, freed: Ints, chosen: Flags | slice = slice(None)) -> int:
    ticks = np.concatenate([freed[chosen], born[chosen]])  # at one tick, the freeing comes first
    change = np.concatenate([-size[chosen], size[chosen]])
    return int(np.cumsum(change[np.argsort(ticks, kind="stable")]).max(initial=0))


def _recomputed(stage: StageBytes, kept: int) -> StageBytes:
    """The backward begins with the forward again, beside the little that was kept."""
    return replace(
        stage,
        kept=kept,
        kept_for_weights=stage.kept + stage.kept_for_weights,
        backward_peak=max(stage.forward_peak, stage.kept + stage.backward_peak),
        inputs_peak=max(stage.forward_peak, stage.kept + stage.inputs_peak),
    )


def _recomputed_before_the_loss(profile: Profile, ticks: _Ticks, whole: StageBytes) -> StageBytes:
    """Runtimes call the loss outside the stage's checkpoint. It begins after the last weight.

    The forward is redone up to that weight's operator, whose result the loss's gradient replaces.
    """
    uses = profile.weight_uses
    if not (uses.forward >= ticks.begin).any():
        return whole
    last = uses.forward.argmax()
    cut, back = uses.forward[last] + 1, uses.reached[last]
    layers, checkpointed = _activations(profile, replace(ticks, stop=cut, backward_begin=back))
    loss, _ = _activations(profile, replace(ticks, begin=cut, backward_stop=back))
    redone = _recomputed(layers, checkpointed)
    return replace(
        whole,
        kept=redone.kept + loss.kept,
        kept_for_weights=layers.kept - layers.sent + whole.kept_for_weights,
        forward_peak=max(layers.forward_peak, redone.kept + loss.forward_peak),
        backward_peak=max(loss.backward_peak, redone.backward_peak - loss.kept),
        inputs_peak=max(loss.backward_peak, redone.inputs_peak - loss.kept),
    )


def _state(weights: Sequence[Weight], modes: Modes) -> StageBytes:
    """A pipeline adds up whole gradients, and keeps weights gathered, over its micro-batches.

    So their shards come on top of them.
    """
    replicas = modes.dp if modes.sharding else 1

    def fine(weight: Weight) -> int:
        return FP32 if modes.amp else weight.itemsize

    trained = [weight for weight in weights if weight.trained]
    shard = sum(-(-weight.elements // replicas) * fine(weight) for weight in trained)
    # Under --amp, the master weights are the shard from which a stage's weights are gathered.
    at_rest = [w for w in weights if modes.sharding == 3 and not (modes.amp and w.trained)]
    static = {
        Role.WEIGHTS.value: sum(weight.elements * weight.itemsize for weight in weights)
        + sum(-(-weight.elements // replicas) * weight.itemsize for weight in at_rest),
        Role.GRADIENTS.value: sum(weight.elements * fine(weight) for weight in trained)
        + shard * (modes.sharding >= 2),
        Role.OPTIMIZER.value: (MOMENTS + bool(modes.amp)) * shard,
    }
    # PyTorch's AdamW takes the roots of all second moments at once.
    return StageBytes(static, update_peak=shard)
