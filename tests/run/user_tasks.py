"""Tasks as users write them, right and wrong."""

from dataclasses import replace
from itertools import count

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pipeproof.task import END, Colwise, Rowwise, Task, TensorParallel


class Branching(nn.Module):
    """A skip over a whole stage, a bare parameter, a frozen layer, noise and writes in place."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Linear(5, 7), nn.Linear(7, 7), nn.Linear(7, 1)
        self.norm = nn.BatchNorm1d(7)
        self.frozen = nn.Linear(7, 7).requires_grad_(False)
        self.unused = nn.Linear(1, 1)
        self.gain = nn.Parameter(torch.ones(7))

    def forward(self, x):
        skip = self.first(x)
        best = skip.argmax(1, keepdim=True)
        y = self.second(skip + 0.1 * torch.randn_like(skip))
        y.relu_()
        y = self.frozen(self.norm(y)) * self.gain
        y[:, 0] = 0
        return self.third(y + skip.gather(1, best))


def branching():
    print("this must not reach standard output")
    return Task(
        model=Branching,
        batch=lambda step, microbatch: torch.randn(6, 5),
        loss=lambda model, x: (model(x) - x.sum(1, keepdim=True)).square().mean(),
        split={"second": END},
    )


def reads_a_value():
    return replace(branching(), loss=lambda model, x: model(x).mean() / x.abs().sum().item())


def changes_shape():
    return replace(branching(), batch=lambda step, microbatch: torch.randn(6 + microbatch, 5))


def never_repeats():
    calls = count()
    return replace(branching(), batch=lambda *_: torch.full((6, 5), float(next(calls))))


def raises():
    return replace(branching(), loss=lambda model, x: 1 / 0)


def no_number():
    return replace(branching(), loss=lambda model, x: model(x))


def no_tokens():
    return replace(branching(), count=lambda batch: 0)


def no_task():
    return Branching()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def own_backward():
    return replace(branching(), loss=lambda model, x: Reversed.apply(model(x)).mean())


class Leaking(nn.Linear):
    def forward(self, x):
        self.penalty = x.square().mean()
        return super().forward(x)


def leaks():
    def model():
        made = Branching()
        made.second = Leaking(7, 7)
        return made

    return replace(branching(), model=model, loss=lambda m, x: m(x).mean() + m.second.penalty)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def _layers(build, batch, last_of_first_stage, **more):
    return Task(
        model=lambda: nn.Sequential(*build()),
        batch=batch,
        loss=lambda model, x: model(x).square().mean(),
        split={str(last_of_first_stage): END},
        **more,
    )


def _images(*layers):
    return _layers(lambda: [make() for make in layers], lambda *_: torch.randn(6, 3, 8, 8), 1)


def transposed():
    return _images(
        lambda: nn.Conv2d(3, 16, 2, 2),
        lambda: Apply(lambda x: x.flatten(2).transpose(1, 2)),
        lambda: nn.Linear(16, 16),
    )


def channels_last():
    return _images(
        lambda: Apply(lambda x: x.to(memory_format=torch.channels_last)),
        lambda: nn.Conv2d(3, 8, 3),
        lambda: nn.Conv2d(8, 8, 3),
    )


def _noisy(activation, noise):
    def build():
        pair = nn.Linear(16, 64), Apply(activation), nn.Linear(64, 16)
        return nn.Linear(16, 16), *pair, Apply(noise), nn.Linear(16, 16), nn.Linear(16, 16)

    plan = TensorParallel({"1": Colwise(), "3": Rowwise()}, sequence=("0", "5"))
    return _layers(build, lambda *_: torch.randn(4, 8, 16), 4, tensor_parallel=plan)


def noisy():
    return _noisy(torch.tanh, lambda x: x + torch.randn_like(x))


def noisy_with_a_wrong_plan():
    return _noisy(lambda x: x.softmax(-1), lambda x: x + torch.randn_like(x))


def noisy_by_type():
    return _noisy(torch.tanh, lambda x: x + torch.normal(0, 1, x.shape[-1:], dtype=x.dtype))


def _between(function):
    def batch(step, microbatch):
        return torch.arange(30.0).view(6, 5) - 10 * microbatch

    return _layers(lambda: [Apply(function), nn.Linear(5, 5), nn.Linear(5, 5)], batch, 1)


def checkpointed():
    return _between(lambda x: checkpoint(nn.functional.dropout, x, use_reentrant=False))


def picks_rows():
    return _between(lambda x: x[x[:, 0] > 0])


def draws_at_times():
    return _between(lambda x: nn.functional.dropout(x) if x.min() < 0 else x)
