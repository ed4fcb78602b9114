"""Tensor and sequence parallelism on one stage's mesh, through DTensor."""

from collections.abc import Collection
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from pipeproof.lower.parallel.layout import ParallelLayer
from pipeproof.run.model.tensor_plan import SEQUENCE_DIM, TensorPlan, is_conv1d

_WHOLE, _CUT = Replicate(), Shard(SEQUENCE_DIM)


def parallelize(
    model: nn.Module, plan: TensorPlan, layers: Collection[ParallelLayer], mesh: DeviceMesh
) -> None:
    """Applies the styles to these layers. Their parameters are left on the meta device."""
    for layer in {layer.name + layer.role: layer for layer in layers}.values():
        outside = _CUT if layer.cut_sequence else _WHOLE
        module = model.get_submodule(layer.name)
        if layer.role == "scatter":
            module.register_forward_hook(partial(_scatter, mesh))
        elif layer.role == "gather":
            module.register_forward_pre_hook(partial(_gather, mesh))
        else:
            colwise = layer.role == "colwise"
            linear = _as_linear(module)
            model.set_submodule(layer.name, linear)
            style = (
                ColwiseParallel(input_layouts=outside)
                if colwise
                else RowwiseParallel(output_layouts=outside)
            )
            parallelize_module(linear, mesh, style, src_data_rank=None)
    for name, attribute in plan.divided:
        module = model.get_submodule(name)
        setattr(module, attribute, getattr(module, attribute) // plan.ranks)


def placed_like(parameter: Tensor, local: Tensor) -> Tensor:
    """`local` as this rank's part of the parameter, sharing its storage."""
    if not isinstance(parameter, DTensor):
        return local
    return DTensor.from_local(local, parameter.device_mesh, parameter.placements, run_check=False)


def local_part(tensor: Tensor) -> Tensor:
    """A plain tensor, once any collective that fills it has finished."""
    if isinstance(tensor, DTensor):
        assert not any(placement.is_partial() for placement in tensor.placements)
        tensor = tensor.to_local()
    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


def _as_linear(module: nn.Module) -> nn.Module:
    """Torch's styles know nn.Linear, and not GPT-2's transposed Conv1D."""
    if not is_conv1d(module):
        return module.to("meta")
    weight = module.get_parameter("weight")
    linear = nn.Linear(weight.shape[0], weight.shape[1], device="meta", dtype=weight.dtype)
    for name, parameter in linear.named_parameters():
        parameter.requires_grad_(module.get_parameter(name).requires_grad)
    return linear


def _scatter(mesh: DeviceMesh, module: nn.Module, args: Any, output: Tensor) -> Tensor:
    return _redistributed(output, mesh, _WHOLE, _CUT)


def _gather(mesh: DeviceMesh, module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (_redistributed(args[0], mesh, _CUT, _WHOLE), *args[1:])


def _redistributed(local: Tensor, mesh: DeviceMesh, before: Placement, after: Placement) -> Tensor:
    spread = DTensor.from_local(local, mesh, [before], run_check=False)
    return spread.redistribute(mesh, [after]).to_local()
