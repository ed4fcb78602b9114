"""Runs the whole model on one micro-batch, and writes down its Trace."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge, Node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves

from pipeproof.core.errors import InputError
from pipeproof.run.model import functions
from pipeproof.run.model.building import Precision
from pipeproof.run.model.choices import CHOOSERS
from pipeproof.run.model.randomness import DrawKeys, FirstDraws
from pipeproof.run.model.sites import Sites, hooked
from pipeproof.run.model.task import Batch, Task
from pipeproof.run.model.trace import (
    PLAIN_VALUES,
    Autocast,
    Call,
    Event,
    Operand,
    Site,
    Trace,
    Value,
    Weight,
    tensors_in,
)

_ABSENT = object()

_State = list[tuple[dict[str, Any], dict[str, Any]]]  # a module's table, and a copy of it


@contextmanager
def tracing(
    task: Task,
    model: nn.Module,
    batch: Batch,
    opened: Collection[str],
    keys: DrawKeys,
    precision: Precision,
) -> Iterator[Trace]:
    """`opened` names the modules whose own code is recorded, because a cut lies inside.

    The autograd graph can be used within the block. After it, the layers are as they were.
    """
    draws = FirstDraws(keys)
    tracer = _Tracer(model, opened, draws)
    inputs = [tracer.learn(tensor) for tensor in tensors_in(batch)]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    hooks = hooked(model, "", tracer.enter, tracer.leave)
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        precision.autocast(),
        hooks,
        draws,
        tracer,
    ):
        loss = task.loss(model, batch)
    if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
        raise InputError("the task's `loss` must return one number that depends on the network")
    yield Trace(
        inputs,
        tracer.calls,
        tracer.argument(loss),
        loss,
        draws.shapes,
        tracer.edges,
        max(tracer.dtypes, key=lambda dtype: torch.finfo(dtype).eps),
        tracer.particular,
        tracer.chooses,
        list(tracer.unfollowed),
    )
    for buffer, before in buffers:
        buffer.detach().copy_(before)
    for table, key, old in reversed(tracer.changes):
        table[key] = old
        if old is _ABSENT:
            del table[key]


class _Tracer(TorchFunctionMode):
    def __init__(self, model: nn.Module, opened: Collection[str], draws: FirstDraws) -> None:
        super().__init__()
        self.model, self.opened, self.draws = model, opened, draws
        self.device = next(model.parameters()).device.type
        self.weights = {id(p): name for name, p in model.named_parameters()}
        self.values: dict[int, Value] = {}
        self.edges: dict[int, GradientEdge] = {}
        self.nodes: dict[int, Node | None] = {}  # what a tensor's gradient went to when it was seen
        self.unreturned: dict[int, tuple[Call, Site]] = {}  # tensors made inside a layer
        self.alive: dict[int, Tensor] = {}  # so that no id is used twice
        self.calls: list[Call] = []
        self.learnt = 0
        self.scopes = [""]
        self.sites = Sites()
        self.state: _State = []  # of the layer that is being called, from before the call
        self.changes: list[tuple[dict[str, Any], str, Any]] = []  # that layers made to themselves
        self.dtypes = {torch.float64}
        self.unfollowed: dict[str, None] = {}
        self.particular = self.chooses = self.busy = False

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
        name, inside = functions.name_of(func), bool(self.sites.modules)
        tensors = tensors_in((args, kwargs))
        given = self._operands(functions.whose_values_count(name, tensors))
        call = None if inside else self._call(self.scopes[-1], func, args, kwargs)
        viewed = [(x._base, x._version) for x in tensors[:1] if x._base is not None]
        result = func(*args, **kwargs)
        made = functions.made_by(name, args, result)
        self.particular |= functions.looks_at_values(name, args, tensors)
        self.chooses |= name in CHOOSERS and bool(tensors) and tensors[0].is_floating_point()
        if made:
            site = self.sites.next(name) if inside else None
            self.dtypes |= {x.dtype for x in made if x.requires_grad and x.is_floating_point()}
            if call:
                self.calls.append(call)
                call.results = [self.learn(tensor) for tensor in made]
            else:
                self._note_inner(name, made)
            # Writing to a view also reads and makes the tensor that it is of.
            bases = self._operands([x for x, version in viewed if x._version != version])
            local = functions.by_position(name, args, kwargs)
            results = self._operands(made) + bases
            self.calls[-1].events.append(Event("apply", name, given + bases, results, local, site))
            self._note_weights(tensors)
        elif inside and (name in functions.READERS or name in functions.SIZE_READERS):
            self.calls[-1].events.append(Event("apply", name, given))
            self._note_weights(tensors if name in functions.READERS else ())
        elif name in functions.READERS and tensors[0].is_floating_point():
            self.unfollowed[f"{self._where} turns a tensor into a Python value ({name})"] = None
        return result

    def learn(self, tensor: Tensor) -> Value:
        self.learnt += 1
        self.alive[id(tensor)] = tensor
        strides = tensor.stride() if tensor.layout == torch.strided else ()
        value = self.values[id(tensor)] = Value(
            self.learnt,
            id(tensor),
            tuple(tensor.shape),
            tensor.dtype,
            tensor.requires_grad,
            strides,
        )
        self.nodes[id(tensor)] = tensor.grad_fn
        if tensor.grad_fn:
            self.edges[value.number] = GradientEdge(tensor.grad_fn, tensor.output_nr)
        return value

    def argument(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if id(leaf) in self.weights:
            return Weight(self.weights[id(leaf)])
        if id(leaf) not in self.values and id(leaf) in self.unreturned:
            call, site = self.unreturned[id(leaf)]
            call.stored[site] = self.learn(leaf)
        known, node = self.values.get(id(leaf)), leaf.grad_fn
        own_backward = isinstance(node, BackwardCFunction) and node is not self.nodes.get(id(leaf))
        if own_backward or (known is None and node is not None):
            raise InputError(
                f"{self._where} uses a tensor whose gradient cannot be followed, such as the "
                "result of an autograd.Function or of a backward hook; keep those inside a "
                "module that has no cut in it"
            )
        return leaf if known is None else known

    def enter(self, name: str, args: Any, kwargs: Any) -> None:
        if not self.sites.modules and name in self.opened:
            self.scopes.append(name)
            return
        with self._unrecorded():
            if not self.sites.modules:
                _require_passable(name, tree_leaves((args, kwargs)))
                self.calls.append(self._call(name, None, args, kwargs))
                self.sites = Sites()
                parts = self.model.get_submodule(name).modules()
                tables = [t for part in parts for t in (vars(part), part._buffers)]
                self.state = [(table, dict(table)) for table in tables]
            self.sites.modules.append(name)
            given = self._operands(tensors_in((args, kwargs)))
            self.calls[-1].events.append(Event("enter", name, given))

    def leave(self, name: str, result: Any) -> None:
        if not self.sites.modules:
            self.scopes.pop()
            return
        with self._unrecorded():
            made = tensors_in(result)
            self.calls[-1].events.append(Event("leave", name, made=self._operands(made)))
            self._note_inner("", made)
            self.sites.modules.pop()
            if not self.sites.modules:
                self.calls[-1].results = [self.learn(tensor) for tensor in made]
                self.changes += [
                    (table, key, before.get(key, _ABSENT))
                    for table, before in self.state
                    for key, value in table.items()
                    if value is not before.get(key, _ABSENT)
                ]

    @property
    def _where(self) -> str:
        return f"the code of {self.scopes[-1] or 'the network or its loss'}"

    def _call(self, scope: str, func: Callable[..., Any] | None, args: Any, kwargs: Any) -> Call:
        leaves, structure = tree_flatten((tuple(args), dict(kwargs)))
        arguments = [self.argument(leaf) for leaf in leaves]
        autocast = None
        if torch.is_autocast_enabled(self.device):
            dtype = torch.get_autocast_dtype(self.device)
            autocast = Autocast(dtype, torch.is_autocast_cache_enabled())
        drawn = len(self.draws.shapes)
        return Call(scope, func, arguments, structure, drawn, torch.is_grad_enabled(), autocast)

    def _operands(self, tensors: Sequence[Tensor]) -> list[Operand]:
        self.alive.update((id(tensor), tensor) for tensor in tensors)
        # The forward of an autograd.Function turns this off, and its results get gradients later.
        pending = not torch._C._is_fwd_grad_enabled()
        return [
            Operand(
                id(x),
                tuple(x.shape),
                x.requires_grad or (pending and id(x) not in self.weights),
                self.weights.get(id(x), ""),
            )
            for x in tensors
        ]

    def _note_inner(self, function: str, made: Sequence[Tensor]) -> None:
        """A module's result is the surest site: how often a function is applied may vary."""
        for site, tensor in self.sites.of(function, made).items():
            call, earlier = self.unreturned.get(id(tensor), (self.calls[-1], None))
            if call is self.calls[-1] and (earlier is None or not function):
                self.unreturned[id(tensor)] = call, site

    def _note_weights(self, tensors: Sequence[Tensor]) -> None:
        self.calls[-1].weights.update(self.weights[id(x)] for x in tensors if id(x) in self.weights)

    @contextmanager
    def _unrecorded(self) -> Iterator[None]:
        self.busy = True
        try:
            yield
        finally:
            self.busy = False


def _require_passable(layer: str, leaves: Sequence[object]) -> None:
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, *PLAIN_VALUES)) and not callable(leaf):
            raise InputError(
                f"{layer} is called with a {type(leaf).__name__}, which cannot be passed between "
                "stages; pass tensors and plain values (for a cache, set use_cache=False)"
            )
