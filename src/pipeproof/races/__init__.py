"""Exact answers when a rank may launch its operations in more than one order."""
