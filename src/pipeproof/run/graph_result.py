"""What running a program file answers."""

from dataclasses import dataclass

from pipeproof.core.findings import Basis, Fault, Verdict


@dataclass(frozen=True)
class GraphRun:
    verdict: Verdict
    faults: tuple[Fault, ...]
    orders: int  # how many different launch orders were executed
    basis: Basis
    notes: tuple[str, ...] = ()
