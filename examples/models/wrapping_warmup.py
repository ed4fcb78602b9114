"""1F1B with a warm-up that wraps round at 64: safe on small clusters only."""

from pipeproof.model import warmup_model


def warmup(pp, rank):
    return (pp - rank - 1) % 64 + 1


model = warmup_model("wrapping-warmup", warmup)
