"""Tasks as users write them, right and wrong."""

from dataclasses import replace
from itertools import count

import torch
from torch import nn

from pipeproof.task import END, Task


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
