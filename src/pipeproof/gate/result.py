"""What `gate` answers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeproof.commands.points import Change, Outcome, Point
from pipeproof.core.coverage import left_by_any
from pipeproof.core.findings import Basis, Fault, Place, Size, Verdict
from pipeproof.core.theorem import Theorem
from pipeproof.gate.spec import Property
from pipeproof.run.result import InjectionResult, RunResult


@dataclass(frozen=True)
class Finding:
    """What the judges found about a property, whatever the spec expected. The cache holds these."""

    outcome: Outcome
    message: str  # one line, free of paths and of measured figures
    basis: Basis | None = None  # None where nothing was judged
    faults: tuple[Fault, ...] = ()  # those of the smallest size that fails
    smallest: Size | None = None
    comms: str | None = None  # as judged, with the subject's defaults filled in
    machine: str | None = None
    release: str | None = None  # of the framework whose code was the subject
    points: tuple[Point, ...] = ()  # the map of sizes; under a proof, one sample size
    theorems: tuple[Theorem, ...] = ()
    runs: tuple[RunResult, ...] = ()  # one for each size
    injected: InjectionResult | None = None
    added: int | None = None  # dependencies that a repair added
    notes: tuple[str, ...] = ()
    accepts: tuple[str, ...] = ()  # under a proof, the formulas that an accepted size meets
    not_checked: tuple[str, ...] = ()
    peak: str | None = None  # the exact peak of activations, where it was proved for all sizes
    terms: Mapping[str, str | int | bool] = field(default_factory=dict)  # see `commands.terms`
    place: Place | None = None  # in a script's own files: of its fault, or its optimizer's step
    peak_places: tuple[Place | None, ...] = ()  # the line that holds most, on each of its ranks

    @property
    def undecided(self) -> bool:
        return "unknown" in (self.outcome, *(point.outcome for point in self.points))


@dataclass(frozen=True)
class ClaimResult:
    """One claim, for one subject, comms style and machine."""

    name: str  # unique within its spec, and unchanged when lines move
    place: Place  # of the claim in its spec
    subject: str  # as the spec writes it; empty for a theorem
    property: Property
    known_failure: bool  # the spec says `fails`
    statement: str  # the property in words, with its bound and sizes
    verdict: Verdict  # `ok` when the finding is what the spec says and nothing got worse
    message: str  # one line: what was found, and what moved
    finding: Finding
    about: str = ""
    spec_about: str = ""
    settings: tuple[str, ...] = ()  # other than comms and machine, such as `order=any`
    subject_place: Place | None = None  # where in the subject to look, if the claim failed
    changes: tuple[Change, ...] = ()  # against the baseline
    cached: bool = False
    seconds: float = 0.0


@dataclass(frozen=True)
class GateResult:
    verdict: Verdict
    faults: tuple[Fault, ...]  # behind the claims that failed; known failures are not here
    claims: tuple[ClaimResult, ...]
    problems: tuple[str, ...] = ()  # why the gate fails as a whole, such as a deleted claim
    notes: tuple[str, ...] = ()
    written: tuple[str, ...] = ()  # the baselines and reports that changed
    not_checked: tuple[str, ...] = ()


def not_checked_by(results: Sequence[ClaimResult]) -> tuple[str, ...]:
    """Claims on one subject make up for each other, as one on its numbers does for a proof."""
    by_subject: dict[tuple[str, str], list[set[str]]] = {}
    for result in results:
        if result.subject and not result.known_failure:
            named = os.path.dirname(result.place.file), result.subject  # noqa: PTH120
            by_subject.setdefault(named, []).append(set(result.finding.not_checked))
    claimable = {"numbers", "hangs", "pairing", "activations"}
    return left_by_any(
        (set.union(*left) - claimable) | set.intersection(*left) for left in by_subject.values()
    )
