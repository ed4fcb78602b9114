"""One forward pass, written down as a list of calls that can be cut into stages.

A layer with no cut inside it is one call, and runs its own code later on. Only the code between
such layers is recorded function by function.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves

from pipeproof.core.errors import InputError
from pipeproof.run.model.randomness import DrawKeys, FirstDraws, KeyedDraws, Shape
from pipeproof.run.model.task import Batch, Task

# These hand a tensor's value to Python, where a trace cannot follow it.
_READERS = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}
_CONSTANTS = (
    *(bool, int, float, complex, str, bytes, slice, range, type(None), type(...), Enum),
    *(torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format),
)


@dataclass(frozen=True)
class Value:
    """A tensor of the batch, or one that a call returned."""

    number: int
    shape: Shape
    dtype: torch.dtype
    needs_gradient: bool


@dataclass(frozen=True)
class Weight:
    name: str


@dataclass(frozen=True)
class Event:
    """A module was entered or left, or a parameter was used, at any depth."""

    what: Literal["enter", "leave", "use"]
    name: str
    shape: Shape = ()  # of a module's first argument, or of its result
    needs_gradient: bool = False


@dataclass
class Call:
    scope: str  # the layer that is called, or the one whose code makes the call
    function: Callable[..., Any] | None  # None calls the layer
    arguments: list[Any]  # Values, Weights and constants
    structure: TreeSpec
    first_draw: int
    with_gradient: bool
    events: list[Event] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    answer: object = None  # of a reader; a later batch must give the same

    @property
    def inputs(self) -> list[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]


@dataclass(frozen=True)
class Trace:
    batch: Sequence[Value]
    calls: Sequence[Call]
    loss: Value
    draws: Sequence[Shape]


def tensors_in(tree: object) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def trace(
    task: Task, model: nn.Module, batch: Batch, opened: Collection[str], dropout: float | None
) -> Trace:
    """`opened` names the modules whose own code is recorded, because a cut lies inside."""
    draws = FirstDraws(DrawKeys(0, 0, 0, dropout))
    tracer = _Tracer(model, opened, draws)
    inputs = [tracer.learn(tensor) for tensor in tensors_in(batch)]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), tracer.hooked(), draws, tracer:
        loss = task.loss(model, batch)
    for buffer, before in buffers:
        buffer.detach().copy_(before)
    if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
        raise InputError("the task's `loss` must return one number that depends on the model")
    return Trace(inputs, tracer.calls, tracer.argument(loss), draws.shapes)


class _Tracer(TorchFunctionMode):
    def __init__(self, model: nn.Module, opened: Collection[str], draws: KeyedDraws) -> None:
        super().__init__()
        self.model, self.opened, self.draws = model, opened, draws
        self.weights = {id(p): Weight(name) for name, p in model.named_parameters()}
        self.values: dict[int, Value] = {}
        self.nodes: dict[int, object] = {}  # what a tensor's gradient went to when it was seen
        self.hidden: dict[int, str] = {}  # tensors made inside a layer
        self.alive: list[Tensor] = []  # so that no id is used twice
        self.calls: list[Call] = []
        self.scopes = [""]
        self.depth = 0  # of modules, inside the layer that is being called
        self.busy = False

    @contextmanager
    def hooked(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                enter, leave = partial(self._enter, name), partial(self._leave, name)
                hooks.enter_context(
                    module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True)
                )
                hooks.enter_context(module.register_forward_hook(leave))
            yield

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if self.busy:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        given = tensors_in((args, kwargs))
        call = None if self.depth else self._call(self.scopes[-1], func, args, kwargs)
        result = func(*args, **kwargs)
        made = [args[0]] if name == "__setitem__" else tensors_in(result)
        if call and (made or name in _READERS):
            self.calls.append(call)
            call.results = [self.learn(tensor) for tensor in made]
            call.answer = None if made else result
        elif call is None:
            fresh = [tensor for tensor in made if not any(tensor is old for old in given)]
            self.alive += fresh
            self.hidden.update(dict.fromkeys(map(id, fresh), self.calls[-1].scope))
        if made or name in _READERS:
            used = [self.weights[id(t)].name for t in given if id(t) in self.weights]
            self.calls[-1].events += [Event("use", weight) for weight in used]
        return result

    def learn(self, tensor: Tensor) -> Value:
        self.alive.append(tensor)
        value = Value(len(self.alive), tuple(tensor.shape), tensor.dtype, tensor.requires_grad)
        self.values[id(tensor)], self.nodes[id(tensor)] = value, tensor.grad_fn
        return value

    def argument(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        known = self.weights.get(id(leaf)) or self.values.get(id(leaf))
        where = f"the code of {self.scopes[-1] or 'the model or its loss'}"
        if known is None and id(leaf) in self.hidden:
            raise InputError(
                f"{where} uses a tensor that {self.hidden[id(leaf)]} made but did not return, "
                "so it cannot be passed between stages"
            )
        node = leaf.grad_fn
        own_backward = isinstance(node, BackwardCFunction) and node is not self.nodes.get(id(leaf))
        if own_backward or (known is None and node is not None):
            raise InputError(
                f"{where} uses a tensor whose gradient cannot be followed, such as the result of "
                "an autograd.Function; call that inside a module"
            )
        return leaf if known is None else known

    def _call(self, scope: str, func: Callable[..., Any] | None, args: Any, kwargs: Any) -> Call:
        leaves, structure = tree_flatten((tuple(args), dict(kwargs)))
        arguments = [self.argument(leaf) for leaf in leaves]
        drawn = len(self.draws.shapes)
        return Call(scope, func, arguments, structure, drawn, torch.is_grad_enabled())

    def _enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        if not self.depth and name in self.opened:
            self.scopes.append(name)
            return
        with self._unrecorded():
            if not self.depth:
                _require_passable(name, tree_leaves((args, kwargs)))
                self.calls.append(self._call(name, None, args, kwargs))
            self.depth += 1
            self.calls[-1].events.append(_event("enter", name, args[0] if args else None))

    def _leave(self, name: str, module: nn.Module, args: Any, result: Any) -> None:
        if not self.depth:
            self.scopes.pop()
            return
        with self._unrecorded():
            self.depth -= 1
            self.calls[-1].events.append(_event("leave", name, result))
            if not self.depth:
                self.calls[-1].results = [self.learn(tensor) for tensor in tensors_in(result)]

    @contextmanager
    def _unrecorded(self) -> Iterator[None]:
        self.busy = True
        try:
            yield
        finally:
            self.busy = False


def _event(what: Literal["enter", "leave"], name: str, tensor: object) -> Event:
    if isinstance(tensor, Tensor):
        return Event(what, name, tuple(tensor.shape), tensor.requires_grad)
    return Event(what, name)


def _require_passable(layer: str, leaves: Sequence[object]) -> None:
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, *_CONSTANTS)) and not callable(leaf):
            raise InputError(
                f"{layer} is called with a {type(leaf).__name__}, which cannot be passed between "
                "stages; pass tensors and plain values (for a cache, set use_cache=False)"
            )
