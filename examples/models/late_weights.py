"""1F1B with a split backward, and every weight gradient put off to the end of the step."""

from pipeproof.model import slot_model


def forward(microbatch):
    return 0, 2 * microbatch


def backward(pp, rank, microbatch):
    return 0, 2 * (microbatch + pp - rank) - 1


def weight(microbatch):
    return 1, microbatch


model = slot_model("late-weights", forward=forward, backward=backward, weight=weight)
