"""What is compared between a baseline and now, or between two subjects: one point for each size."""

from dataclasses import dataclass
from typing import Literal

from pipeproof.core.findings import Fault, FaultKind, Size, Verdict

Outcome = Literal["ok", "unknown"] | FaultKind


@dataclass(frozen=True)
class Point:
    size: Size | None  # None for a program, which has no size
    outcome: Outcome
    peak_activations: tuple[int, ...] | None = None  # for each rank
    peak_bytes: tuple[int, ...] | None = None  # for each rank
    bubble_share: float | None = None


@dataclass(frozen=True)
class Change:
    """One thing that moved, in words, such as `rank 0 peak 4 -> 7 at pp=4, microbatches=8`."""

    direction: Literal["worse", "better", "other"]
    message: str


def outcome_of(verdict: Verdict, faults: tuple[Fault, ...]) -> Outcome:
    if faults:
        return faults[0].kind
    return "ok" if verdict == "ok" else "unknown"
