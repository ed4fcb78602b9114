"""Training on PyTorch's own pipeline runtime, for `run torch:...`."""
