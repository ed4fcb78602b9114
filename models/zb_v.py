"""Zero bubble on a V: chunk 0 goes down the ranks, chunk 1 comes back, every backward is split.

A round has six slots: F, I and W of chunk 0, then F, I and W of chunk 1.
"""

from pipeproof.model import slot_model


def forward(pp, rank, chunk, microbatch):
    if chunk == 1:
        return 6 * (microbatch - pp) + 3
    if microbatch < 2 * pp - rank - 1:  # the warm-up
        return 6 * (microbatch - 3 * pp + 2 * rank + 2)
    return 6 * (microbatch - 2 * pp + rank + 1)


def backward(pp, rank, chunk, microbatch):
    return 6 * microbatch + 1 if chunk == 0 else 6 * (microbatch - pp + rank) + 4


def weight(pp, microbatches, rank, chunk, microbatch):
    """Right after its I, until the cool-down puts it off. A short step is laid out as a longer."""
    left = max(microbatches, 2 * pp - 1) - microbatch
    if left > (pp if chunk == 0 else rank):
        return backward(pp, rank, chunk, microbatch) + 1
    if chunk == 1:
        return 6 * (microbatch + rank) + 5
    return 6 * (microbatch + (rank if left > rank else 2 * rank)) + 2


def peak(pp, microbatches, rank):
    return min(2 * pp, 2 * microbatches, microbatches + rank + 1)


model = slot_model(
    "zb-v", forward=forward, backward=backward, weight=weight, layout="v", chunks=2, peak=peak
)
