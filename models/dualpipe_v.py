"""DualPipe folded into a V: each forward is paired with a backward of the rank's other chunk.

A round has five slots: F of chunk 0, B of chunk 1, a W, F of chunk 1, B of chunk 0.
"""

from pipeproof.model import slot_model


def forward(pp, rank, chunk, microbatch):
    if chunk == 1:
        return 5 * (microbatch - pp) + 3
    if microbatch < 2 * pp - rank - 1:  # the warm-up
        return 5 * (microbatch - 3 * pp + 2 * rank + 2)
    return 5 * (microbatch - 2 * pp + rank + 1)


def backward(pp, rank, chunk, microbatch):
    return 5 * microbatch + 4 if chunk == 0 else 5 * (microbatch - pp + rank + 1) + 1


def place_in_queue(pp, microbatches, rank, chunk, microbatch):
    """A rank's last pp backwards queue their weight gradients; for the others this is negative."""
    if chunk == 1:
        return 2 * (microbatch - microbatches) + rank + 1
    late = microbatch - microbatches + pp
    return min(2 * late - rank, late)


def split(pp, microbatches, rank, chunk, microbatch):
    in_warmup = chunk == 1 and microbatch < pp - rank - 1
    return in_warmup or place_in_queue(pp, microbatches, rank, chunk, microbatch) >= 0


def weight(pp, microbatches, rank, chunk, microbatch):
    place = place_in_queue(pp, microbatches, rank, chunk, microbatch)
    if place < 0:
        return backward(pp, rank, chunk, microbatch) + 1
    return 5 * (microbatches - pp + rank + 1 + place) + 2


model = slot_model(
    "dualpipe-v",
    forward=forward,
    backward=backward,
    weight=weight,
    split=split,
    layout="v",
    chunks=2,
    requires={"at least 2 * pp micro-batches": lambda pp, microbatches: microbatches >= 2 * pp},
    peak=lambda pp: 2 * pp + 1,
)
