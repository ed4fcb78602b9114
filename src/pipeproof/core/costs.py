"""Times and sizes that a user may give. Each is one value for all stages, or one for each."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from numbers import Real

import numpy as np

from pipeproof.core.columns import Floats
from pipeproof.core.errors import InputError


@dataclass(frozen=True)
class Costs:
    forward_time: tuple[float, ...] = (1.0,)
    backward_time: tuple[float, ...] = (2.0,)  # a whole backward, or I and W together
    weight_time: tuple[float, ...] | None = None  # W's part of it; half by default
    optimizer_time: tuple[float, ...] = (0.0,)
    transfer_time: tuple[float, ...] = (0.0,)  # between a stage and the next, either way
    activation_bytes: tuple[int, ...] | None = None  # kept for one micro-batch's backward
    message_bytes: tuple[int, ...] | None = None  # between a stage and the next, either way

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            if (given := getattr(self, name)) is None:
                continue
            values = tuple(given) if isinstance(given, Iterable) else (given,)
            if not (values and all(map(_is_cost, values))):
                raise InputError(f"{_flag(name)} takes finite numbers that are not negative")
            plain = int if name.endswith("bytes") else float
            object.__setattr__(self, name, tuple(map(plain, values)))

    @property
    def asks_for_details(self) -> bool:
        """Whether anything was given that only step times or buffers make use of."""
        return replace(self, activation_bytes=None) != Costs()

    def require_stages(self, stages: int) -> None:
        for field in fields(self):
            self.by_stage(field.name, stages)

    def by_stage(self, name: str, stages: int) -> Floats:
        """One of the fields, with a value for every stage."""
        values = getattr(self, name)
        if values is None:
            half_backward = name == "weight_time"
            return self.by_stage("backward_time", stages) / 2 if half_backward else np.zeros(stages)
        between_stages = name in ("transfer_time", "message_bytes")
        if between_stages and len(values) == stages - 1 > 1:
            values = (*values, 0)
        if len(values) not in (1, stages):
            raise InputError(
                f"{_flag(name)} has {len(values)} values, but the schedule has {stages} stages; "
                "give one value, or one for each stage"
            )
        return np.broadcast_to(np.array(values, np.float64), stages)


def _is_cost(value: object) -> bool:
    return isinstance(value, Real) and not value < 0 and value < 2**53


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
