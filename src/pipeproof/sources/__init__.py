"""Readers that turn a subject into a Model, a Plan or a Program."""
