"""The most that any rank holds, as it goes through its order of compute."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pipeproof.check.result import Buffers
from pipeproof.core.actions import COMPUTE, Kind
from pipeproof.core.calls import Role
from pipeproof.core.columns import NONE
from pipeproof.core.program import Program
from pipeproof.sizing.stages import StageBytes


@dataclass(frozen=True)
class Messages:
    """How long the runtime holds what a rank receives and sends."""

    buffers: Buffers | None  # the most that can be in transit
    keeps_received: bool = False  # it has a buffer for every micro-batch, in both directions
    keeps_sent: bool = False  # until the end of the step


def rank_peaks(
    program: Program, stages: Sequence[StageBytes], microbatches: int, messages: Messages
) -> list[dict[str, int]]:
    """For each rank, what its peak is made of."""
    actions, computes = program.actions, program.actions.are(*COMPUTE)
    owners = np.full(len(stages), NONE)
    owners[actions.stage[computes]] = program.rank[computes]
    peaks = []
    for rank, (begin, end) in enumerate(pairwise(program.rank_start.tolist())):
        rows = begin + np.flatnonzero(computes[begin:end])
        order = list(zip(actions.kind[rows].tolist(), actions.stage[rows].tolist(), strict=True))
        own = {n: stages[n] for n in np.flatnonzero(owners == rank).tolist()}
        activations, buffers, gradients = max(_moments(order, own, messages), key=sum)
        parts: Counter[str] = Counter()
        for stage in own.values():
            parts.update(stage.static)
        parts[Role.GRADIENTS.value] += gradients
        parts[Role.ACTIVATIONS.value] += activations
        parts[Role.BUFFERS.value] += buffers + _standing(rank, own, microbatches, messages)
        peaks.append({name: size for name, size in parts.items() if size})
    return peaks


def _standing(
    rank: int, stages: Mapping[int, StageBytes], microbatches: int, messages: Messages
) -> int:
    """The buffers that are counted at every moment."""
    held = microbatches * sum(stage.batch for stage in stages.values())
    sending, receiving = 0, 0
    if (worst := messages.buffers) and worst.send_bytes and worst.recv_bytes:
        sending, receiving = worst.send_bytes[rank], worst.recv_bytes[rank]
    if messages.keeps_received:
        receiving = microbatches * sum(stage.received + stage.sent for stage in stages.values())
    return held + receiving + (0 if messages.keeps_sent else sending)


def _moments(
    order: Sequence[tuple[int, int]], stages: Mapping[int, StageBytes], messages: Messages
) -> Iterator[tuple[int, int, int]]:
    """Activations, messages and extra gradients, at the peak of each action and of the update."""
    activations = buffers = 0
    unsummed: dict[int, int] = {}
    for kind, number in order:
        stage = stages[number]
        if kind == Kind.W:
            unsummed[number] = stage.unsummed
        gradients = sum(unsummed.values())
        if kind in (Kind.I, Kind.B):
            unsummed.pop(number, None)
        # What is handed over within a rank lies in the neighbour's buffer, and is not sent.
        back = stage.received * (number - 1 not in stages)
        onward = stage.sent * (number + 1 not in stages)
        input_held = stage.received * (not messages.keeps_received)
        gradient_held = stage.sent * (not messages.keeps_received)
        if kind == Kind.F:
            yield activations + input_held + max(stage.forward_peak, stage.kept), buffers, gradients
            activations += input_held + stage.kept
        elif kind == Kind.I:
            yield activations + gradient_held + stage.inputs_peak, buffers, gradients
            activations += gradient_held + stage.kept_for_weights
            buffers += back * messages.keeps_received  # it stays as the `grad` of its buffer
        else:
            peak = stage.backward_peak if kind == Kind.B else stage.weights_peak
            yield activations + peak, buffers, gradients
            activations -= input_held + stage.kept
            buffers += onward * messages.keeps_sent
            if kind == Kind.W:
                activations -= gradient_held + stage.kept_for_weights
            else:
                buffers += back * messages.keeps_sent
    yield activations + sum(stage.update_peak for stage in stages.values()), buffers, 0
