"""Faults planted on purpose, to show that the comparison can fail."""
