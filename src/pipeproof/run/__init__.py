"""The reference executor, on torch.distributed."""
