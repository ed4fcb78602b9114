"""One plain process: the whole model, its own forward, and one micro-batch after another."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from pipeproof.core.errors import InputError
from pipeproof.run.model.building import DTYPES, Precision, Sample, build
from pipeproof.run.model.choices import Choices
from pipeproof.run.model.finer import Finer
from pipeproof.run.model.loading import users_code
from pipeproof.run.model.optimizer import MasterAdamW, aligned, norm_of, squares_of
from pipeproof.run.model.randomness import DrawKeys, KeyedDraws
from pipeproof.run.model.task import Task
from pipeproof.run.setup import Setup

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Pass:
    losses: Sequence[float]
    by_replica: Sequence[Tensors]  # the gradients of each replica's micro-batches, added in order
    trained: frozenset[str] = frozenset()  # all parameters that got a gradient

    def mean(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        first, *others = (gradients[name].to(dtype) for gradients in self.by_replica)
        return sum(others, first) / len(self.by_replica) if others else first


class PlainModel:
    """The model as its task builds it, with its own forward, backward and hooks."""

    def __init__(self, task: Task, setup: Setup, precision: Precision) -> None:
        self._task, self._setup, self.precision = task, setup, precision
        built = build(task, setup.training.seed, precision)
        self._model, self.initial = built.model, built.initial
        self.parameters = dict(self._model.named_parameters())

    def load(self, values: Tensors) -> None:
        with torch.no_grad():
            for name, value in values.items():
                self.parameters[name].copy_(value)

    def run(
        self, step: int, samples: Sequence[Sample], names: Sequence[str], scale: float = 1.0
    ) -> Pass:
        setup, training = self._setup, self._setup.training
        wide = torch.promote_types(self.precision.dtype, torch.float32)
        by_replica = [
            {name: torch.zeros_like(self.parameters[name], dtype=wide) for name in names}
            for _ in range(setup.modes.dp)
        ]
        tokens, losses = sum(sample.count for sample in samples), []
        trained: set[str] = set()
        precision = self.precision
        finer = precision.dtype != DTYPES[setup.modes.amp]
        for index, sample in enumerate(samples):
            batch = sample.on(precision)
            with users_code(f"the plain network, in step {step} and micro-batch {index},"):
                with (
                    precision.autocast(),
                    Finer(precision.device, precision.dtype) if finer else nullcontext(),
                    Choices(sample.picks) if sample.picks else nullcontext(),
                    KeyedDraws(DrawKeys(training.seed, step, index, training.dropout)),
                ):
                    loss = self._task.loss(self._model, batch).to(wide)
                weighted = loss * (sample.count * setup.modes.dp / tokens)
                torch.autograd.backward(weighted * scale)
            trained |= {name for name, p in self.parameters.items() if p.grad is not None}
            losses.append(float(loss.detach()))
            for name, total in by_replica[index // setup.microbatches].items():
                if (gradient := self.parameters[name].grad) is not None:
                    total += gradient
            self._model.zero_grad()
        return Pass(losses, by_replica, frozenset(trained))


class Reference:
    """Trains a PlainModel: `backward`, and then `update`."""

    def __init__(
        self, task: Task, setup: Setup, names: Sequence[str], device: torch.device
    ) -> None:
        self._setup, self._names = setup, names
        self.model = PlainModel(task, setup, Precision(device, DTYPES[setup.modes.amp]))
        self._masters = {
            name: torch.zeros(aligned(self.model.parameters[name].numel()), device=device)
            for name in names
        }
        self.weights = {name: self._shaped(name, flat) for name, flat in self._masters.items()}
        for name, weight in self.weights.items():
            weight.copy_(self.model.initial(name))
        self.gradients: dict[str, Tensor] = {}
        training = setup.training
        self._optimizer = MasterAdamW(
            list(self._masters.values()), training.learning_rate, training.clip_norm
        )
        scale = setup.loss_scale
        self._scaler = GradScaler(device.type, init_scale=scale or 1.0, enabled=scale is not None)

    @property
    def scale(self) -> float:
        return self._scaler.get_scale()

    def backward(self, step: int, samples: Sequence[Sample]) -> Pass:
        """Leaves the step's unscaled gradients in `gradients`."""
        scale = float(self._scaler.scale(torch.ones((), device=self.model.precision.device)))
        found = self.model.run(step, samples, self._names, scale)
        if missed := found.trained - set(self._names):
            raise InputError(
                f"in step {step} the plain network trains {min(missed)}, which no stage was seen "
                "to use; use it in every forward pass, or inside a layer that has no cut in it"
            )
        for name, master in self._masters.items():
            master.grad = torch.zeros_like(master)
            self.gradients[name] = self._shaped(name, master.grad).copy_(found.mean(name))
        if step == self._setup.overflow_step:
            self.gradients[self._names[0]].fill_(torch.inf)
        self._scaler.unscale_(self._optimizer)  # type: ignore[arg-type]
        return found

    def update(self) -> float:
        """Steps on `gradients` unless they overflowed, and gives their norm."""
        norm = norm_of(squares_of(self.gradients.values(), self.model.precision.device))
        self._scaler.step(self._optimizer, norm)  # type: ignore[arg-type]
        self._scaler.update()
        self.model.load(self.weights)
        return float(norm)

    def _shaped(self, name: str, flat: Tensor) -> Tensor:
        like = self.model.parameters[name]
        return flat[: like.numel()].view(like.shape)
