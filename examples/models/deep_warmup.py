"""1F1B with one extra forward in flight on every rank but the last."""

from pipeproof.model import warmup_model


def warmup(pp, rank):
    return 1 if rank == pp - 1 else pp - rank + 1


model = warmup_model("deep-warmup", warmup)
