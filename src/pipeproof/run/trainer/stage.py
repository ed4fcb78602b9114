"""One stage's forward and backward, for any number of micro-batches at a time."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_unflatten

from pipeproof.core.errors import InputError
from pipeproof.run.model.building import Sample
from pipeproof.run.model.choices import Choices
from pipeproof.run.model.functions import made_by, name_of
from pipeproof.run.model.loading import users_code
from pipeproof.run.model.pipeline import Route
from pipeproof.run.model.randomness import DrawKeys, KeyedDraws
from pipeproof.run.model.sites import visiting
from pipeproof.run.model.trace import Call, Value, Weight, tensors_in
from pipeproof.run.trainer.activations import ActivationMeter, Kept
from pipeproof.run.trainer.backward import Gradients, SplitBackward, gradients_of
from pipeproof.run.trainer.part import Part
from pipeproof.run.trainer.strides import writable_copy
from pipeproof.run.trainer.tensor_parallel import local_part, shared_by


@dataclass
class _Pass:
    """A micro-batch between its forward and the end of its backward."""

    sample: Sample
    route: Route
    inputs: Sequence[Kept]
    outputs: Sequence[Tensor] | None  # None until they are recomputed
    split: SplitBackward | None = None

    @property
    def leaves(self) -> list[Tensor]:
        return [kept.tensor for kept in self.inputs if kept.tensor.requires_grad]


class Stage:
    """A backward that has no forward to go back over gives None, as a faulty schedule deserves."""

    def __init__(self, index: int, part: Part, meter: ActivationMeter, recompute: bool) -> None:
        self.index = index
        self.picks: dict[int, Sequence[Tensor]] = {}  # by micro-batch, over all replicas
        self._part, self._meter, self._recompute = part, meter, recompute
        names = part.pipeline.parameters[index]
        self._weights = {name: part.model.get_parameter(name) for name in names}
        self._trained = {name: p for name, p in self._weights.items() if p.requires_grad}
        self._passes: dict[int, _Pass] = {}

    def forget(self) -> None:
        self._passes.clear()
        self.picks = {}

    def forward(
        self,
        microbatch: int,
        sample: Sample,
        route: Route,
        inputs: Sequence[Tensor],
        keys: DrawKeys,
    ) -> list[Tensor]:
        leaves = [
            tensor.detach().requires_grad_(value.needs_gradient)
            for tensor, value in zip(inputs, route.stages[self.index].inputs, strict=True)
        ]
        owner = self.index, microbatch
        held = leaves or tensors_in(sample.batch)  # the first stage's inputs are the batch
        begun = _Pass(sample, route, [self._meter.keep(owner, tensor) for tensor in held], None)
        outputs = self.outputs(microbatch, sample, route, leaves, keys)
        self._passes[microbatch] = replace(begun, outputs=None if self._recompute else outputs)
        return [local_part(output.detach()) for output in outputs]

    def outputs(
        self,
        microbatch: int,
        sample: Sample,
        route: Route,
        inputs: Sequence[Tensor],
        keys: DrawKeys,
    ) -> list[Tensor]:
        """The forward itself, whose graph reaches back to `inputs`."""
        choices = Choices()
        with choices if route.chooses else nullcontext():
            outputs = self._run(microbatch, sample, route, inputs, keys, not self._recompute)
        self.picks[keys.microbatch] = [local_part(indices) for indices in choices.made]
        return outputs

    def backward(
        self, microbatch: int, seeds: Sequence[Tensor], keys: DrawKeys
    ) -> tuple[list[Tensor], dict[str, Tensor]] | None:
        begun = self._passes.pop(microbatch, None)
        if begun is None:
            return None
        roots, seeds = self._roots(microbatch, begun, seeds, keys)
        leaves = begun.leaves
        found = gradients_of(roots, seeds, [*leaves, *self._trained.values()])
        return _filled(found[: len(leaves)], leaves), self._named(found[len(leaves) :])

    def backward_inputs(
        self, microbatch: int, seeds: Sequence[Tensor], keys: DrawKeys
    ) -> list[Tensor] | None:
        begun = self._passes.get(microbatch)
        if begun is None:
            return None
        roots, seeds = self._roots(microbatch, begun, seeds, keys)
        begun.split = SplitBackward(roots, seeds, begun.leaves, list(self._trained.values()))
        return _filled(begun.split.input_half(), begun.leaves)

    def backward_weights(self, microbatch: int) -> dict[str, Tensor] | None:
        begun = self._passes.get(microbatch)
        if begun is None or begun.split is None:
            return None
        del self._passes[microbatch]
        return self._named(begun.split.weight_half())

    def _roots(
        self, microbatch: int, begun: _Pass, seeds: Sequence[Tensor], keys: DrawKeys
    ) -> tuple[list[Tensor], list[Tensor]]:
        # torch.utils.checkpoint would redo the forward for each call of autograd, and W makes many.
        inputs = [kept.tensor for kept in begun.inputs]
        outputs = begun.outputs or self._run(
            microbatch, begun.sample, begun.route, inputs, keys, with_gradient=True
        )
        values = begun.route.stages[self.index].outputs
        seeded = [x for x, v in zip(outputs, values, strict=True) if v.needs_gradient]
        pairs = [(x, seed) for x, seed in zip(seeded, seeds, strict=True) if x.requires_grad]
        return [x for x, _ in pairs], [seed.to(x.dtype) for x, seed in pairs]

    def _named(self, gradients: Gradients) -> dict[str, Tensor]:
        pairs = zip(self._trained, gradients, strict=True)
        found = {name: local_part(gradient) for name, gradient in pairs if gradient is not None}
        for name in found:
            for hook in self._part.hooks[name]:
                with users_code(f"the hook on {name}"), torch.no_grad():
                    changed = hook(found[name])
                found[name] = found[name] if changed is None else changed
        return found

    def _run(
        self,
        microbatch: int,
        sample: Sample,
        route: Route,
        inputs: Sequence[Tensor],
        keys: DrawKeys,
        with_gradient: bool,
    ) -> list[Tensor]:
        precision = self._part.precision
        code = route.stages[self.index]
        batch = tensors_in(sample.on(precision))
        values = {value.number: x for value, x in zip(route.batch, batch, strict=True)}
        # Copies, because a layer may write to its input.
        values |= {v.number: writable_copy(x) for v, x in zip(code.inputs, inputs, strict=False)}
        first = code.calls[0].first_draw
        whole_shapes = route.draws if self._part.pipeline.tensor_plan.ranks > 1 else ()
        draws = KeyedDraws(replace(keys, first_layer=first, whole_shapes=whole_shapes))
        with (
            users_code(f"stage {self.index}'s forward"),
            # Around all calls, so that they share the weights that autocast has cast.
            torch.autocast(precision.device.type, enabled=False),
            self._meter.watching((self.index, microbatch)),
            draws,
        ):
            for call in code.calls:
                with torch.set_grad_enabled(with_gradient and call.with_gradient):
                    values |= self._replay(call, values)
        outputs = [values[value.number] for value in code.outputs]
        self._require_as_traced(route, outputs, first + len(draws.shapes))
        return outputs

    def _require_as_traced(self, route: Route, outputs: Sequence[Tensor], next_draw: int) -> None:
        """The next stage knows what to expect from a trace with the first weights."""
        for output, value in zip(outputs, route.stages[self.index].outputs, strict=True):
            if (shape := tuple(output.shape)) != value.shape:
                raise InputError(
                    f"stage {self.index} hands on a tensor of shape {list(shape)}, where the trace "
                    f"has {list(value.shape)}; pad it, or cut the network elsewhere"
                )
        following = route.stages[self.index + 1 : self.index + 2]
        if any(code.calls[0].first_draw != next_draw for code in following):
            raise InputError(
                f"how often stage {self.index} draws random numbers depends on the weights, so "
                "later stages cannot draw the plain network's; draw for every branch"
            )

    def _replay(self, call: Call, values: Mapping[int, Tensor]) -> dict[int, Tensor]:
        def filled(argument: object) -> object:
            if isinstance(argument, Weight):
                return self._weights[argument.name]
            return values[argument.number] if isinstance(argument, Value) else argument

        args, kwargs = tree_unflatten(map(filled, call.arguments), call.structure)
        device, cast = self._part.precision.device.type, call.autocast
        with torch.autocast(device, cast.dtype, True, cast.caches) if cast else nullcontext():
            if call.function is None:
                layer = self._part.model.get_submodule(call.scope)
                with visiting(call, layer, partial(shared_by, self._part.tp_mesh)) as caught:
                    made = tensors_in(layer(*args, **kwargs))
                made += [caught[site] for site in call.stored if site in caught]
            elif (name := name_of(call.function)) == "register_hook" and not args[0].requires_grad:
                made = [args[0]]  # in a forward that will be done again
            else:
                made = made_by(name, args, call.function(*args, **kwargs))
        if len(made) != len(call.made):
            raise InputError(
                f"how many tensors {call.scope or 'the network or its loss'} makes depends on the "
                "weights, so it cannot be cut; return the same ones every time"
            )
        return {value.number: tensor for value, tensor in zip(call.made, made, strict=True)}


def _filled(gradients: Gradients, leaves: Sequence[Tensor]) -> list[Tensor]:
    return [
        torch.zeros_like(leaf) if gradient is None else local_part(gradient)
        for gradient, leaf in zip(gradients, leaves, strict=True)
    ]
