"""1F1B with a split backward: later ranks put off their weight gradients to fill the bubble."""

from pipeproof.model import slot_model


def forward(microbatch):
    return 3 * microbatch


def backward(pp, rank, microbatch):
    return 3 * (microbatch + pp - rank) - 2


def weight(pp, microbatch):
    return 3 * (microbatch + pp) - 1


def peak(pp, microbatches):
    return min(pp, microbatches)


model = slot_model("zb-h1", forward=forward, backward=backward, weight=weight, peak=peak)
