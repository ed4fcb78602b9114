"""One stage's forward and backward, for any number of micro-batches at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_unflatten

from pipeproof.core.errors import InputError
from pipeproof.run.model.building import Precision, Sample
from pipeproof.run.model.loading import users_code
from pipeproof.run.model.pipeline import Pipeline
from pipeproof.run.model.randomness import DrawKeys, KeyedDraws
from pipeproof.run.model.trace import Call, Value, Weight, tensors_in
from pipeproof.run.trainer.activations import ActivationMeter, Kept
from pipeproof.run.trainer.backward import Gradients, SplitBackward, gradients_of
from pipeproof.run.trainer.strides import writable_copy
from pipeproof.run.trainer.tensor_parallel import local_part


@dataclass
class _Pass:
    """A micro-batch between its forward and the end of its backward."""

    sample: Sample
    inputs: Sequence[Kept]
    outputs: Sequence[Tensor] | None  # None until they are recomputed
    split: SplitBackward | None = None

    @property
    def leaves(self) -> list[Tensor]:
        return [kept.tensor for kept in self.inputs if kept.tensor.requires_grad]


class Stage:
    """A backward that has no forward to go back over gives None, as a faulty schedule deserves."""

    def __init__(
        self,
        index: int,
        pipeline: Pipeline,
        model: nn.Module,
        precision: Precision,
        meter: ActivationMeter,
        recompute: bool,
    ) -> None:
        self.index = index
        self.code = pipeline.stages[index]
        self._batch = pipeline.batch
        self._whole_shapes = pipeline.draws if pipeline.tensor_plan.ranks > 1 else ()
        self._next = pipeline.stages[index + 1 : index + 2]
        self._precision, self._meter = precision, meter
        self._recompute = recompute
        self._layers = {name: model.get_submodule(name) for name in self.code.layers}
        self._weights = {name: model.get_parameter(name) for name in self.code.parameters}
        self._trained = {name: p for name, p in self._weights.items() if p.requires_grad}
        self._passes: dict[int, _Pass] = {}

    def forget(self) -> None:
        self._passes.clear()

    def forward(
        self, microbatch: int, sample: Sample, inputs: Sequence[Tensor], keys: DrawKeys
    ) -> list[Tensor]:
        leaves = [
            tensor.detach().requires_grad_(value.needs_gradient)
            for tensor, value in zip(inputs, self.code.inputs, strict=True)
        ]
        owner = self.index, microbatch
        held = leaves or tensors_in(sample.batch)  # the first stage's inputs are the batch
        begun = _Pass(sample, [self._meter.keep(owner, tensor) for tensor in held], None)
        outputs = self._run(microbatch, begun, keys, with_gradient=not self._recompute)
        self._passes[microbatch] = replace(begun, outputs=None if self._recompute else outputs)
        return [local_part(output.detach()) for output in outputs]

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
        outputs = begun.outputs or self._run(microbatch, begun, keys, with_gradient=True)
        seeded = [x for x, v in zip(outputs, self.code.outputs, strict=True) if v.needs_gradient]
        pairs = [(x, seed) for x, seed in zip(seeded, seeds, strict=True) if x.requires_grad]
        return [x for x, _ in pairs], [seed.to(x.dtype) for x, seed in pairs]

    def _named(self, gradients: Gradients) -> dict[str, Tensor]:
        pairs = zip(self._trained, gradients, strict=True)
        return {name: local_part(gradient) for name, gradient in pairs if gradient is not None}

    def _run(
        self, microbatch: int, begun: _Pass, keys: DrawKeys, with_gradient: bool
    ) -> list[Tensor]:
        batch = tensors_in(begun.sample.on(self._precision))
        values = {value.number: x for value, x in zip(self._batch, batch, strict=True)}
        # Copies, because a layer may write to its input.
        inputs = zip(self.code.inputs, begun.inputs, strict=False)
        values |= {value.number: writable_copy(kept.tensor) for value, kept in inputs}
        first = self.code.calls[0].first_draw
        draws = KeyedDraws(replace(keys, first_layer=first, whole_shapes=self._whole_shapes))
        with (
            users_code(f"stage {self.index}'s forward"),
            self._precision.autocast(),
            self._meter.watching((self.index, microbatch)),
            draws,
        ):
            for call in self.code.calls:
                with torch.set_grad_enabled(with_gradient and call.with_gradient):
                    values |= self._replay(call, values)
        outputs = [values[value.number] for value in self.code.outputs]
        self._require_as_traced(outputs, first + len(draws.shapes))
        return outputs

    def _require_as_traced(self, outputs: Sequence[Tensor], next_draw: int) -> None:
        """The next stage was told what to expect from the first batch alone."""
        for output, value in zip(outputs, self.code.outputs, strict=True):
            if (shape := tuple(local_part(output).shape)) != value.shape:
                raise InputError(
                    f"stage {self.index} hands on a tensor of shape {list(shape)} for one batch "
                    f"and {list(value.shape)} for another; pad it, or cut the model elsewhere"
                )
        if any(stage.calls[0].first_draw != next_draw for stage in self._next):
            raise InputError(
                f"how often stage {self.index} draws random numbers depends on the values in a "
                "batch, so later stages cannot draw the plain model's; draw for every branch"
            )

    def _replay(self, call: Call, values: Mapping[int, Tensor]) -> dict[int, Tensor]:
        def filled(argument: object) -> object:
            if isinstance(argument, Weight):
                return self._weights[argument.name]
            return values[argument.number] if isinstance(argument, Value) else argument

        args, kwargs = tree_unflatten(map(filled, call.arguments), call.structure)
        result = (call.function or self._layers[call.scope])(*args, **kwargs)
        made = tensors_in(args[0] if result is None and call.function else result)
        if len(made) != len(call.results) or (call.answer is not None and result != call.answer):
            raise InputError(
                f"the code of {call.scope or 'the model or its loss'} depends on the values in a "
                "batch, so it cannot be cut once for all batches; move that code into a module "
                "that has no cut inside, or keep the value a tensor"
            )
        return {value.number: tensor for value, tensor in zip(call.results, made, strict=True)}


def _filled(gradients: Gradients, leaves: Sequence[Tensor]) -> list[Tensor]:
    return [
        torch.zeros_like(leaf) if gradient is None else local_part(gradient)
        for gradient, leaf in zip(gradients, leaves, strict=True)
    ]
