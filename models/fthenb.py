"""Every forward, then every backward, as in GPipe."""

from pipeproof.model import warmup_model


def warmup(microbatches):
    return microbatches


model = warmup_model("fthenb", warmup)
