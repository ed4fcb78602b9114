"""Breadth first over several stages on a rank: all forwards, then all backwards in reverse."""

from pipeproof.model import slot_model


def forward(chunk, microbatch):
    return 0, chunk, microbatch


def backward(chunk, microbatch):
    return 1, -chunk, -microbatch


def peak(chunks, microbatches):
    return chunks * microbatches


model = slot_model("looped-bfs", forward=forward, backward=backward, chunks=None, peak=peak)
