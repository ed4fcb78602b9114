"""Where a run's arithmetic differs from the reference's, and how much rounding that explains."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import median

import torch
from torch import Tensor

from pipeproof.run.compare.reference import Pass, Tensors
from pipeproof.run.model.optimizer import sum_of_squares

# Two correct computations each lie about one noise from the exact result, so up to two apart.
# The rest is margin: small for a tensor's norm, which averages many roundings, and larger for a
# single number.
TENSOR_MARGIN = 5
NUMBER_MARGIN = 8
FEW_LOSSES = 12
FEW_NUMBERS = 16


@dataclass(frozen=True)
class Arithmetic:
    """The reasons why bitwise equality cannot be had. With none, it is demanded."""

    forward: Sequence[str] = ()  # these reach every loss and gradient
    backward: Sequence[str] = ()  # these reach every gradient
    summation: Sequence[str] = ()  # these reach only the last sum of each gradient
    tied: Collection[str] = ()  # parameters whose gradient several stages contribute to

    @property
    def bitwise(self) -> bool:
        return not (self.needs_twin or self.summation)

    @property
    def needs_twin(self) -> bool:
        return bool(self.forward or self.backward or self.tied)

    def measured_by_twin(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.forward or self.backward or name in self.tied]

    def gradient_causes(self) -> list[str]:
        tied = [f"{', '.join(self.tied)} is tied, and each stage sums its share first"]
        return [*self.forward, *self.backward, *self.summation, *tied * bool(self.tied)]


def twin_dtype(dtype: torch.dtype) -> torch.dtype:
    """A type so much finer that its own rounding does not count."""
    return torch.float64 if dtype == torch.float32 else torch.float32


def norm(tensor: Tensor) -> float:
    return sqrt(sum_of_squares([tensor]))


def gradient_tolerances(
    arithmetic: Arithmetic, gradients: Tensors, own: Pass, scale: float, twin: Pass | None
) -> dict[str, float]:
    """For each parameter, the norm of the difference that rounding can explain."""
    noise = dict.fromkeys(gradients, 0.0)
    if twin:
        reached = {name: gradients[name] for name in arithmetic.measured_by_twin(gradients)}
        noise |= _pooled({name: norm(g - twin.mean(name)) for name, g in reached.items()}, reached)
    if arithmetic.summation:
        for name, gradient in gradients.items():
            exact = own.mean(name, torch.float64) / scale
            terms = sum(norm(part[name]) for part in own.by_replica) / len(own.by_replica) / scale
            one_rounding = terms * _roundoff(torch.float32)
            noise[name] = max(noise[name], norm(gradient - exact), one_rounding)
    return {name: TENSOR_MARGIN * value for name, value in noise.items()}


def excess_noise(gradients: Tensors, twin: Pass, dtype: torch.dtype) -> float | None:
    """The gradients' relative noise, if it takes more than half of the type's digits.

    That is no rounding, and a tolerance derived from it would let faults pass.
    """
    reached = twin.by_replica[0]
    pairs = [(norm(gradients[name] - twin.mean(name)), norm(twin.mean(name))) for name in reached]
    overall = hypot(*(noise for noise, _ in pairs)), hypot(*(size for _, size in pairs))
    typical = median([noise / size for noise, size in pairs if size] or [0.0])
    noise = max(typical, overall[0] / overall[1] if overall[1] else 0.0)
    return None if noise <= sqrt(torch.finfo(dtype).eps) else noise


def loss_tolerance(losses: Sequence[float], twins: Sequence[float], dtype: torch.dtype) -> float:
    """The difference that rounding can explain in any of these losses."""
    largest = max(map(abs, losses))
    noise = max(abs(loss - twin) for loss, twin in zip(losses, twins, strict=True))
    measured = NUMBER_MARGIN * max(noise, largest * _roundoff(torch.float32))
    # A few losses can all happen to round well, so then one rounding in `dtype` is allowed.
    return measured if len(losses) >= FEW_LOSSES else max(measured, largest * _roundoff(dtype))


def _pooled(noise: Mapping[str, float], gradients: Tensors) -> dict[str, float]:
    """No parameter is held to less than the typical noise just because it rounded well."""
    norms = {name: norm(gradient) for name, gradient in gradients.items()}
    typical = median([noise[name] / size for name, size in norms.items() if size] or [0.0])
    for_each_number = max(noise[name] / max(g.numel(), 1) ** 0.5 for name, g in gradients.items())
    return {
        name: max(
            noise[name],
            typical * norms[name],
            for_each_number * g.numel() ** 0.5 if g.numel() < FEW_NUMBERS else 0.0,
        )
        for name, g in gradients.items()
    }


def _roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2
