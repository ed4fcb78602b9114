"""One statement put to the solver, in words, with how far it reaches."""

from dataclasses import dataclass

from pipeproof.core.findings import Basis, Fault, Verdict


@dataclass(frozen=True)
class Theorem:
    name: str
    statement: str
    verdict: Verdict  # `ok` means that the statement was established
    scope: str  # "all sizes", or the bound up to which it was established
    assumptions: tuple[str, ...] = ()
    basis: Basis = Basis.PROVED  # only for all sizes, or for all values within stated bounds
    obligations: int = 0
    evidence: tuple[str, ...] = ()  # such as the example that an existence claim was shown by
    faults: tuple[Fault, ...] = ()
