"""1F1B with twice the warm-up, so that transfers can overlap with compute."""

from pipeproof.model import warmup_model


def warmup(pp, rank):
    return 2 * (pp - rank) - 1


def fills_the_warmup(pp, microbatches, rank):
    return microbatches >= warmup(pp, rank)


model = warmup_model(
    "eager-1f1b",
    warmup,
    requires={"at least 2 * (pp - rank) - 1 micro-batches": fills_the_warmup},
    peak=warmup,
)
