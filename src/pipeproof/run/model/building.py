"""Building the model and its data in the same way in every process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from pipeproof.core.errors import InputError
from pipeproof.core.modes import Amp
from pipeproof.core.seeds import mask_key, origin_of
from pipeproof.run.model.choices import Picks
from pipeproof.run.model.loading import users_code
from pipeproof.run.model.task import Batch, Task
from pipeproof.run.model.trace import PLAIN_VALUES

DTYPES: Mapping[Amp | None, torch.dtype] = {
    None: torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}

_built: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()


@dataclass(frozen=True)
class Precision:
    """Where parameters live, and in which type."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> AbstractContextManager[object]:
        """Under level O2 parameters are low already; this keeps losses and the like in fp32."""
        if self.dtype.itemsize > 2:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)

    def copy(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None, copy=True)


@dataclass(frozen=True)
class Built:
    model: nn.Module
    initial: Callable[[str], Tensor]  # a parameter's first value, before any rounding


def build(task: Task, seed: int, precision: Precision, *, hollow: bool = False) -> Built:
    """A hollow model has parameters of the right shapes that take no memory."""
    with _seeded(origin_of(seed)), users_code("building the network"):
        with _without_storage() if hollow or task.weights else nullcontext():
            model = task.model()
        if not isinstance(model, nn.Module):
            raise InputError(f"the task's `model` returned {type(model).__name__}, not a Module")
        if not model.training:  # as it comes from a checkpoint; else its parts keep their modes
            model.train()
    holders = [module for module in model.modules() if list(module.parameters(recurse=False))]
    if any(id(module) in _built for module in holders):
        raise InputError(
            "the task's `model` gave the same layers twice; the ranks and the reference each need "
            "their own, so build or copy them inside that function"
        )
    _built.update((id(module), module) for module in holders)
    own = dict(model.named_parameters())
    if not any(parameter.requires_grad for parameter in own.values()):
        raise InputError("the network has no parameter to train")
    if task.weights is None:
        values = {name: parameter.detach() for name, parameter in own.items()}
        initial = values.__getitem__
    else:
        initial = _checked_weights(task.weights, {n: tuple(p.shape) for n, p in own.items()})
    with users_code("giving the network its weights"):
        for name, parameter in own.items():
            value = hollow_like(parameter, precision) if hollow else precision.copy(initial(name))
            rebind(parameter, value)
    for module in model.modules():
        # Other buffers, such as rotary frequencies, must keep their digits.
        cast = precision.dtype == torch.float64 or isinstance(module, _NormBase)
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, precision.copy(buffer) if cast else buffer.to(precision.device))
    return Built(model, initial)


def hollow_like(tensor: Tensor, precision: Precision) -> Tensor:
    return precision.copy(torch.zeros((), dtype=tensor.dtype)).expand(tensor.shape)


class Hooks(NamedTuple):
    gradient: dict[int, Callable[[Tensor], Tensor | None]]
    accumulated: dict[int, Any]


def hooks_of(parameter: Tensor) -> Hooks:
    """torch's own tables, for which it has no public name."""
    return Hooks(parameter._backward_hooks or {}, parameter._post_accumulate_grad_hooks or {})


def rebind(parameter: nn.Parameter, value: Tensor) -> None:
    """Other storage for the very same object, which keeps its ties, attributes and hooks."""
    if type(value) is Tensor and not (parameter.is_meta or value.is_meta):
        parameter.data = value
        return
    fresh, hooks = nn.Parameter(value, parameter.requires_grad), hooks_of(parameter)
    if type(value) is Tensor:  # `swap_tensors` would refuse one that a weight norm has used
        torch._C._swap_tensor_impl(parameter, fresh)
    else:
        vars(fresh).update(vars(parameter))
        torch.utils.swap_tensors(parameter, fresh)  # type: ignore[no-untyped-call]
    # Setting a table installs it in the tensor that is now inside.
    if hooks.gradient:
        parameter._backward_hooks = hooks.gradient
    if hooks.accumulated:
        parameter._post_accumulate_grad_hooks = hooks.accumulated


@dataclass(frozen=True)
class Sample:
    batch: Batch
    count: float
    picks: Picks | None = None  # a run's, for the reference to follow

    def on(self, precision: Precision) -> Batch:
        """A copy, since a model may write to its inputs."""
        return tree_map_only(Tensor, precision.copy, self.batch)


def sample(task: Task, seed: int, step: int, microbatch: int) -> Sample:
    call = f"batch({step}, {microbatch})"
    with _seeded(mask_key(seed, step, microbatch, 0, "batch")), users_code(call):
        batch = task.batch(step, microbatch)
        count = float(task.count(batch))
    others = [leaf for leaf in tree_leaves(batch) if not isinstance(leaf, (Tensor, *PLAIN_VALUES))]
    if others:
        raise InputError(
            f"{call} holds a {type(others[0]).__name__}; a batch is tensors and plain values, "
            "alone or in tuples, lists and dicts"
        )
    if not (isfinite(count) and count > 0):
        raise InputError(f"{call} has a count of {count:g}; its mean loss would mean nothing")
    return Sample(batch, count)


def _checked_weights(
    weights: Callable[[str, tuple[int, ...]], Tensor], shapes: Mapping[str, tuple[int, ...]]
) -> Callable[[str], Tensor]:
    def initial(name: str) -> Tensor:
        with _seeded(origin_of(0, name)), users_code(f"weights({name!r})"):
            value = weights(name, shapes[name])
        if not isinstance(value, Tensor) or value.shape != shapes[name]:
            raise InputError(f"weights({name!r}) must be a tensor of shape {list(shapes[name])}")
        return value.detach()

    return initial


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _without_storage() -> Iterator[None]:
    """Parameters move to the meta device before they are initialised. Buffers stay real."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        if not parameter.is_meta:
            rebind(parameter, torch.empty_like(parameter, device="meta"))

    with register_module_parameter_registration_hook(to_meta):
        yield
