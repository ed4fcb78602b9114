"""Specs, their claims, and the baseline that they are held against."""
