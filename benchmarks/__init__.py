"""Measurements. Each module prints what it measured beside its target."""
