"""Tasks as users write them, right and wrong."""

import warnings
from dataclasses import replace
from itertools import count

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pipeproof.task import END, Colwise, Even, Rowwise, Task, TensorParallel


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


def logs_its_loss():
    def loss(model, x):
        result = model(x).mean()
        print(result.item())
        return result

    return replace(branching(), loss=loss)


def divides_by_its_loss():
    def loss(model, x):
        result = model(x).square().mean()
        return result / result.item()

    return replace(branching(), loss=loss)


def changes_shape():
    def batch(step, microbatch):
        return torch.randn(6 + microbatch + step, 5), 1 + microbatch

    return replace(branching(), batch=batch, loss=lambda m, b: m(b[0]).square().mean() * b[1])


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


def picks_rows_by_its_weights():
    def build():
        return nn.Linear(5, 5), Apply(lambda x: x[x[:, 0] > 0]), nn.Linear(5, 5)

    return _layers(build, lambda *_: torch.randn(64, 5), 1)


def checkpointed():
    return _between(lambda x: checkpoint(nn.functional.dropout, x, use_reentrant=False))


def picks_rows():
    return _between(lambda x: x[x[:, 0] > 0])


def draws_at_times():
    return _between(lambda x: nn.functional.dropout(x) if x.min() < 0 else x)


class Block(nn.Module):
    """A norm over each head, a tag on a weight, and a gate that is used between the two layers."""

    def __init__(self):
        super().__init__()
        self.up, self.head_norm, self.down = nn.Linear(8, 16), nn.RMSNorm(4), nn.Linear(16, 8)
        self.gate = nn.Linear(8, 1)
        self.up.weight.multiplier = 0.5

    def forward(self, x):
        heads = self.up(x).relu_().unflatten(-1, (-1, 4))
        gate = self.gate(x).sigmoid()
        mixed = self.head_norm(heads.float()).flatten(-2) * self.up.weight.multiplier
        return x + self.finish(mixed, gate)

    def finish(self, mixed, gate):
        return self.down(mixed) * gate


class GatesItsHeads(Block):
    def finish(self, mixed, gate):
        return self.down(mixed * gate)


class WritesHeadsIntoItsGate(Block):
    def finish(self, mixed, gate):
        return self.down(gate.repeat(1, 1, mixed.size(-1)).mul_(mixed))


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * (1 + weight)

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient * (1 + weight), (gradient * x).sum_to_size(weight.shape)


class HasAFusedNorm(Block):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(1))

    def finish(self, mixed, gate):
        return super().finish(Scale.apply(mixed, self.gain), gate)


class MixesPositions(Block):
    def forward(self, x):
        return super().forward(x).cumsum(1)


class Counts(Block):
    """Each forward pass differs from the one before."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class Routes(Block):
    """The two best scores are equal but for their rounding, and the experts are far apart."""

    def __init__(self):
        super().__init__()
        self.experts = nn.Parameter(torch.randn(3, 8))

    def forward(self, x):
        y = super().forward(x)
        scores = torch.stack([(y + 1).sum(-1) - 8, y.sum(-1), y.sum(-1) - 9], -1) + 50
        return y * self.experts[scores.topk(1).indices[..., 0]]


def blocks(block=Block, change=lambda model: None):
    def model():
        made = nn.Sequential(nn.Linear(8, 8), nn.Sequential(block(), block()), nn.Linear(8, 2))
        change(made)
        return made

    plan = {"1.*.up": Colwise(), "1.*.down": Rowwise(), "1.*.absent": Colwise()}
    return Task(
        model=model,
        batch=lambda step, microbatch: torch.randn(2, 16, 8),
        loss=lambda model, x: model(x).float().square().mean(),
        split=Even("1"),
        tensor_parallel=TensorParallel(plan, sequence=("0", "2")),
    )


def gates_its_heads():
    return blocks(GatesItsHeads)


def writes_heads_into_its_gate():
    return blocks(WritesHeadsIntoItsGate)


def has_a_fused_norm():
    return blocks(HasAFusedNorm)


def has_backward_hooks():
    def change(model):
        for block in model[1]:
            block.register_full_backward_hook(lambda _, found, given: (found[0] / 2,))

    return blocks(change=change)


def mixes_positions():
    return blocks(MixesPositions)


def counts():
    return blocks(Counts)


def routes():
    return blocks(Routes)


def autocast():
    def loss(model, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return model(x).float().square().mean()

    return replace(blocks(), loss=loss)


def _hooked(register):
    return blocks(change=lambda model: [register(p) for p in model.parameters()])


def halves_gradients():
    return _hooked(lambda p: p.register_hook(lambda gradient: gradient / 2))


def normalises_gradients():
    return _hooked(lambda p: p.register_hook(lambda gradient: gradient / gradient.norm()))


def spoils_gradients():
    return _hooked(lambda p: p.register_hook(lambda gradient: gradient * torch.nan))


def spoils_gradients_of_a_checkpoint():
    return replace(spoils_gradients(), weights=lambda name, shape: torch.randn(shape))


def halves_accumulated_gradients():
    def halve(parameter):
        parameter.grad /= 2

    return _hooked(lambda p: p.register_post_accumulate_grad_hook(halve))


def shares_a_list():
    def change(model):
        seen = []
        model[1][0].register_forward_hook(lambda _, given, y: seen.append(y.detach().mean()))
        model[1][1].register_forward_hook(lambda _, given, y: y + seen[-1])

    return blocks(change=change)


def keeps_its_outputs():
    def change(model):
        kept = []
        model[2].register_forward_hook(lambda _, given, y: kept.append(y))

    return blocks(change=change)


def weight_norm_from_a_checkpoint():
    def change(model):
        with warnings.catch_warnings(action="ignore"):  # this older form keeps a graph
            nn.utils.weight_norm(model[0])

    return replace(blocks(change=change), weights=lambda name, shape: torch.randn(shape) / 4)


def builds_once():
    model = blocks().model()
    return replace(blocks(), model=lambda: model)


class Offsets(nn.Module):
    """The middle stage hands on a tensor that depends on a weight, and not on its input."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(5, 5) for _ in range(3))
        self.offset = nn.Parameter(torch.ones(5))

    def forward(self, x):
        x = self.layers[0](x)
        offset = self.offset.exp()
        return self.layers[2](self.layers[1](x)) + offset


def hands_on_a_weight():
    return Task(
        model=Offsets,
        batch=lambda step, microbatch: torch.randn(6, 5),
        loss=lambda model, x: model(x).square().mean(),
        split={"layers.0": END, "layers.1": END},
    )


def frozen_first_stage():
    return blocks(change=lambda model: [m.requires_grad_(False) for m in (model[0], model[1][0])])
