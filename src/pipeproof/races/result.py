"""What the search over launch orders answers."""

from dataclasses import dataclass

from pipeproof.core.findings import Fault, Verdict


@dataclass(frozen=True, order=True)
class Overtaking:
    """On one stream or communicator, `ahead` is launched before `behind`, which is listed first."""

    rank: int
    behind: int
    ahead: int


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    faults: tuple[Fault, ...] = ()
    notes: tuple[str, ...] = ()
    overtakings: tuple[Overtaking, ...] = ()  # that the witness needs; none if it is the listing
