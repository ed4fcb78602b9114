"""Passes that add dependencies to a graph program."""
