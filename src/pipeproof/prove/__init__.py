"""Proofs for every size, with z3."""
