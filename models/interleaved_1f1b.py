"""1F1B over several stages on a rank, with the micro-batches in groups of pp."""

from pipeproof.model import slot_model


def turn(pp, chunks, chunk, microbatch):
    """A group goes through all of a rank's chunks before the next group starts."""
    group, offset = divmod(microbatch, pp)
    return (group * chunks + chunk) * pp + offset


def warmup(pp, chunks, rank):
    return 2 * (pp - rank - 1) + (chunks - 1) * pp + 1


def forward(pp, chunks, chunk, microbatch):
    return 2 * turn(pp, chunks, chunk, microbatch)


def backward(pp, chunks, rank, chunk, microbatch):
    return 2 * (turn(pp, chunks, chunks - 1 - chunk, microbatch) + warmup(pp, chunks, rank)) - 1


def peak(pp, microbatches, chunks, rank):
    return min(warmup(pp, chunks, rank), chunks * microbatches)


def whole_groups(pp, microbatches):
    return microbatches % pp == 0


model = slot_model(
    "interleaved-1f1b",
    forward=forward,
    backward=backward,
    chunks=None,
    requires={"the micro-batches to be a multiple of pp": whole_groups},
    peak=peak,
)
