"""A model cut into stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeproof.core.costs import Costs
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Fault
from pipeproof.lower.parallel.layout import even_shares


@dataclass(frozen=True)
class StageBytes:
    """What one stage takes. A peak is counted above what the rank held when the action began."""

    static: Mapping[str, int] = field(default_factory=dict)  # held all the time, by what it is
    kept: int = 0  # for a micro-batch, from its F until its B or W
    kept_for_weights: int = 0  # on top of that, from its I until its W
    forward_peak: int = 0
    backward_peak: int = 0
    inputs_peak: int = 0  # of I
    weights_peak: int = 0  # of W
    unsummed: int = 0  # W's gradients, if they wait for the next I to be added to the fp32 sum
    update_peak: int = 0  # of the optimizer's step
    received: int = 0  # the message from the stage before
    sent: int = 0  # the message to the next stage, which is part of `kept`
    batch: int = 0  # a micro-batch's data, which is on the device for the whole step


@dataclass(frozen=True)
class Stages:
    costs: Costs  # by stage, as `check` takes them
    layers: tuple[int, ...] | None = None  # of each, where the model's are known
    bytes: tuple[StageBytes, ...] | None = None
    checkpoints: bool = False  # some of the forward is redone within a backward


def whole_layers(layers: int, stages: int) -> tuple[int, ...]:
    """Each stage's, as `run` shares them."""
    if stages > layers:
        raise Refused(Fault("refused", f"it has {stages} stages, and the network {layers} layers"))
    return tuple(map(len, even_shares(layers, stages)))
