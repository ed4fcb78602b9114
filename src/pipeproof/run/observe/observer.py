"""The observer of one rank. It writes down each call of an optimizer.

A step is counted for each tensor, so several optimizers make one step together. Of optimizers that
call each other, the innermost is observed, since it has the rate and the gradients that are used.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim import optimizer as hooks

from pipeproof.run.observe import tensors
from pipeproof.run.observe.clipping import Clips
from pipeproof.run.observe.modules import Modules, in_backward
from pipeproof.run.observe.notes import Lead, Note, Notebook, Slot, Update, Weight, WeightKey
from pipeproof.run.observe.operators import Operators
from pipeproof.run.observe.tensors import Unobservable, by_identity, overwrite, snapshot

# They choose a kernel, and not what it computes.
_NOT_SETTINGS = {"params", "param_names", "lr", "initial_lr", "foreach", "fused", "capturable"}

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Observer:
    """Without `leads` it changes no number."""

    notebook: Notebook
    steps: int
    is_reference: bool = False
    leads: Notebook | None = None  # the weights and gradients that a reference takes over
    wrappers: frozenset[str] = frozenset()  # optimizers that are known to call another
    shake: float | None = None  # see Operators
    unwatched: Callable[[], AbstractContextManager[object]] = nullcontext

    def install(self, rank: int) -> None:
        _Watch(self, rank).install()

    def result(self) -> None:
        """All is in the notebook already."""


@dataclass
class _Call:
    name: str
    step: int = 0
    note: Note | None = None
    trained: dict[int, Tensor] = field(default_factory=dict)
    wraps: bool = False


class _Watch:
    def __init__(self, observer: Observer, rank: int) -> None:
        self._observer, self._rank = observer, rank
        self._modules = Modules(self._guarded, self._before_forward)
        self._clips = Clips(self._guarded)
        self._optimizers = by_identity()
        self._slots = by_identity()  # each tensor's number
        self._updates: dict[int, int] = {}  # how many each has had
        self._weights: dict[WeightKey, Weight] = {}
        self._openings: dict[int, Note] = {}  # of steps that have no file yet
        self._begun = 0
        self._calls: list[_Call] = []
        self._files = count()
        self._is_led = self._is_past_first = self._is_troubled = self._is_done = False

    def install(self) -> None:
        self._modules.install()
        self._clips.install()
        hooks.register_optimizer_step_pre_hook(self._before_step)
        hooks.register_optimizer_step_post_hook(self._after_step)
        construct = Optimizer.__init__

        @wraps(construct)
        def constructed(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            construct(optimizer, *args, **kwargs)
            self._optimizers[optimizer] = None
            self._take_start()  # for a script that calls no module

        Optimizer.__init__ = constructed  # type: ignore[method-assign,assignment]
        if self._observer.is_reference:
            shake = self._observer.shake
            mode = Operators(self._modules, self._guarded, shake, lambda: bool(self._calls))
            mode.__enter__()  # type: ignore[no-untyped-call]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """What goes wrong here is no fault of the script, and must not look like one."""
        try:
            with self._observer.unwatched(), torch.no_grad():
                yield
        except Exception as error:
            own = isinstance(error, Unobservable)
            why = str(error) if own else f"could not be observed ({type(error).__name__}: {error})"
            if not self._is_troubled:
                self._observer.notebook.remark(self._rank, "trouble", f"rank {self._rank} {why}")
            self._is_troubled = True

    def _before_forward(self) -> None:
        self._is_past_first |= self._begun > 0 and not (self._calls or in_backward())
        if self._begun >= self._observer.steps and not self._calls:
            self._finish()
        elif not self._is_led and torch.is_grad_enabled():
            # Again, since a checkpoint may have been loaded after the optimizer was built.
            self._take_start()
            self._is_led = len(self._optimizers) > 0
        if not in_backward():
            self._clips.forget_scalings()

    def _take_start(self) -> None:
        if self._observer.leads and not self._begun:
            with self._guarded():
                start = self._lead(0).start
                for key, parameter in self._modules.parameters().items():
                    if key in start:
                        overwrite(parameter, start[key])

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Arguments | None:
        call = _Call(f"{type(optimizer).__qualname__} at depth {len(self._calls)}")
        for outer in self._calls:
            outer.wraps = True
        self._calls.append(call)
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._open(call, optimizer)
            return None

        def observed() -> object:
            calls, self._calls = self._calls, []
            loss = closure()
            self._calls = calls
            if not call.wraps:
                self._open(call, optimizer)
            return loss

        if len(args) > 1:
            return (args[0], observed, *args[2:]), kwargs
        return args, kwargs | {"closure": observed}

    def _open(self, call: _Call, optimizer: Optimizer) -> None:
        with self._guarded():
            if call.note is not None:
                raise Unobservable("has an optimizer that evaluates its closure more than once")
            # A fused optimizer is called also after an overflow, and skips the step by itself.
            if float(getattr(optimizer, "found_inf", None) or 0):
                return
            groups = [(p, group) for group in optimizer.param_groups for p in group["params"]]
            for parameter, _ in groups:
                if self._is_past_first and parameter not in self._slots:
                    raise Unobservable("gives an optimizer a new tensor after the first step")
                self._updates.setdefault(self._slots.setdefault(parameter, len(self._updates)), 0)
            call.trained = {self._slots[p]: p for p, _ in groups}
            call.step = max((self._updates[slot] for slot in call.trained), default=0)
            if call.step >= self._observer.steps:
                self._finish()
            if call.step >= self._observer.steps or not groups:
                return
            self._begin(call.step)
            scale = float(getattr(optimizer, "grad_scale", None) or 1)
            call.note = Note({self._slots[p]: self._update(p, g, scale) for p, g in groups})
            if call.step == 0:
                call.note.slots = self._described(call.trained)
            if call.name not in self._observer.wrappers:
                self._take_gradients(call, call.note, scale)

    def _begin(self, step: int) -> None:
        if step < self._begun:
            return
        self._begun = step + 1
        opening = self._openings[step] = Note(feed=self._modules.take_feed())
        if step == 0:
            self._weights = opening.weights = self._modules.weights(self._optimized())
        opening.start = {key: snapshot(tensor) for key, tensor in self._live_weights().items()}

    def _live_weights(self) -> dict[WeightKey, Tensor]:
        live = self._modules.parameters()
        return {key: live[key] for key in self._weights if key in live}

    def _optimized(self) -> list[Tensor]:
        groups = (group for each in list(self._optimizers) for group in each.param_groups)
        return [parameter for group in groups for parameter in group["params"]]

    def _described(self, trained: dict[int, Tensor]) -> dict[int, Slot]:
        live, shard = self._live_weights(), self._modules.shards()
        keys = {id(tensor): key for key, tensor in live.items()}
        masters = {id(getattr(tensor, "main_param", None)): key for key, tensor in live.items()}

        def shares(tensor: Tensor) -> dict[WeightKey, int]:
            if id(tensor) in keys:
                return {keys[id(tensor)]: 0}
            offsets = {key: tensors.offset_within(tensor, other) for key, other in live.items()}
            return {key: offset for key, offset in offsets.items() if offset is not None}

        return {
            slot: Slot(snapshot(tensor), shard(tensor), shares(tensor), masters.get(id(tensor)))
            for slot, tensor in trained.items()
        }

    def _update(self, parameter: Tensor, group: dict[str, Any], scale: float) -> Update:
        rate = None if group.get("lr") is None else float(group["lr"])
        settings = {
            name: str(value)
            for name, value in group.items()
            if name not in _NOT_SETTINGS and isinstance(value, int | float | tuple)
        }
        if parameter.grad is None:
            return Update(None, None, "unseen", rate, settings)
        gradient = tensors.gradient_of(parameter)
        unclipped, clipping = self._clips.before(parameter, gradient)
        summed = tensors.summed_over(parameter.grad, parameter)
        return Update(gradient / scale, unclipped, clipping, rate, settings, None, summed)

    def _take_gradients(self, call: _Call, note: Note, scale: float) -> None:
        lead = self._lead(call.step)
        for slot, parameter in call.trained.items():
            if slot in lead.start:
                overwrite(parameter, lead.start[slot])
            if slot in lead.gradients and parameter.grad is not None:
                ranks, share = note.updates[slot].summed_over or ((self._rank,), 1.0)
                own = lead.gradients[slot] * (scale / share / len(ranks))
                tensors.overwrite_gradient(parameter, own)

    def _after_step(self, _optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        call, notebook = self._calls.pop(), self._observer.notebook
        if call.wraps and call.step == 0:
            notebook.remark(self._rank, "wrapper", call.name)
        if call.note is not None and not call.wraps:
            with self._guarded():
                self._close(call, call.note)

    def _close(self, call: _Call, note: Note) -> None:
        lead = self._lead(call.step)
        for slot, parameter in call.trained.items():
            self._updates[slot] = call.step + 1
            self._clips.stepped(parameter)
            note.updates[slot] = replace(note.updates[slot], weights=snapshot(parameter))
            if slot in lead.weights:
                overwrite(parameter, lead.weights[slot])
        if opening := self._openings.pop(call.step, None):
            note = replace(opening, updates=note.updates, slots=note.slots)
        self._observer.notebook.write(self._rank, call.step, next(self._files), note)

    def _lead(self, step: int) -> Lead:
        leads = self._observer.leads
        return leads.lead(self._rank, step) if leads else Lead({}, {}, {})

    def _finish(self) -> None:
        """Only the start of another step shows that no optimizer is still to come in the last."""
        if not self._is_done:
            self._is_done = True
            self._observer.notebook.remark(self._rank, "done", "")
