"""Any network, in the stages that its trace was cut into. Each stage reads the batch itself."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.distributed.pipelining import PipelineStage

from pipeproof.core.actions import COMPUTE, Action, Kind
from pipeproof.core.operations import Op
from pipeproof.run.model.trace import Value
from pipeproof.run.runtime.trainer import RuntimeTrainer
from pipeproof.run.trainer.strides import restrided
from pipeproof.run.trainer.tensor_parallel import local_part

_Forward = Callable[[Sequence[Tensor], int], tuple[Tensor, ...]]


class _TracedStage(nn.Module):
    def __init__(self, weights: Iterable[nn.Parameter], forward: _Forward) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self._forward = forward

    def forward(self, *inputs: Tensor, microbatch: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self._forward(inputs, int(microbatch))
        return outputs[0] if len(outputs) == 1 else outputs


class TracedOnRuntime(RuntimeTrainer):
    """Every forward runs once, since a network may count them or keep statistics."""

    def pipeline_stage(self, index: int, group: ProcessGroup | None) -> PipelineStage:
        part, code = self.part, self.route(0).stages[index]
        weights = {name: part.model.get_parameter(name) for name in part.pipeline.parameters[index]}
        for name, weight in weights.items():
            for hook in part.hooks[name]:
                weight.register_hook(hook)  # type: ignore[no-untyped-call]
        # With these, the runtime has no need of a trial forward on tensors that hold nothing.
        inputs = tuple(map(self._example, code.inputs)) if index else self.batch()[0][:1]
        return PipelineStage(
            _TracedStage(weights.values(), partial(self._outputs, index)),
            index,
            self.setup.stages,
            part.precision.device,
            input_args=inputs,
            output_args=tuple(map(self._example, code.outputs)),
            group=group,
        )

    def batch(self) -> tuple[Tensor, Tensor]:
        numbers = torch.arange(self.setup.microbatches)
        return numbers, numbers

    def loss(self, output: Tensor, target: Tensor) -> tuple[Tensor, float]:
        return output.squeeze(), self.loss_weight(int(target))

    def compute(self, op: Op) -> None:
        action = op.action
        if action is None or action.kind not in COMPUTE:
            super().compute(op)
        elif action.kind in (Kind.B, Kind.W):
            self.accumulate(action, self.found)

    def _example(self, value: Value) -> Tensor:
        example = torch.empty(value.shape, dtype=value.dtype, device=self.part.precision.device)
        return _packed(example).requires_grad_(value.needs_gradient)

    def _outputs(
        self, stage: int, messages: Sequence[Tensor], microbatch: int
    ) -> tuple[Tensor, ...]:
        route = self.route(microbatch)
        pairs = zip(messages, route.stages[stage].inputs, strict=stage > 0)
        inputs = [_unpacked(message, value) for message, value in pairs]
        sample = self.samples[self.sample_index(microbatch)]
        keys = self.keys(Action(Kind.F, stage, microbatch))
        outputs = self.stages[stage].outputs(microbatch, sample, route, inputs, keys)
        return tuple(map(_packed, outputs))


def _packed(output: Tensor) -> Tensor:
    """The runtime sends only contiguous tensors, detaches them in place, and joins the losses."""
    return output.reshape(output.shape or (1,)).clone(memory_format=torch.contiguous_format)


def _unpacked(message: Tensor, value: Value) -> Tensor:
    tensor = message.view(value.shape)
    if tensor.requires_grad:
        tensor.register_hook(lambda gradient: local_part(gradient).contiguous())  # type: ignore[no-untyped-call]
    return restrided(tensor, value.strides)
