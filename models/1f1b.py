"""One forward, one backward: a rank runs ahead by its distance from the end of the pipeline."""

from pipeproof.model import warmup_model


def warmup(pp, rank):
    return pp - rank


model = warmup_model("1f1b", warmup)
