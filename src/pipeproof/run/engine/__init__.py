"""Executes any Program on torch.distributed, whatever its operations compute."""
