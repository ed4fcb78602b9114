"""One rank of a parallel training run."""
