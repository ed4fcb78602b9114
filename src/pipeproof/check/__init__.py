"""Exact answers at one size, for operations launched in listed order."""
