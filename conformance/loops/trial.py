"""A mutant before both judges: pipeproof, and real gloo processes."""

from dataclasses import dataclass
from functools import cache

from conformance.loops import oracle
from conformance.loops.catalogue import Loop
from conformance.loops.judging import judged
from conformance.loops.mutations import Mutant
from conformance.loops.planting import UNCHANGED

_ALWAYS_RUN = ("ok", "unknown", "hazard")  # on gloo; of other faults, a third are
_SHORT_PATIENCE = 3  # seconds, where a hang is expected


@dataclass(frozen=True)
class Trial:
    name: str
    loop: str
    kind: str
    place: str
    change: str
    outcome: str  # see Verdict
    detail: str
    on_gloo: str  # see oracle.compared; empty if it was not asked

    @property
    def trains_the_same(self) -> bool:
        return self.on_gloo in oracle.SAME

    @property
    def escapes(self) -> bool:
        return self.outcome == "ok" and not self.trains_the_same

    @property
    def needs_reading(self) -> bool:
        """The judges disagree, or pipeproof does not decide."""
        agree = (self.outcome == "ok") == self.trains_the_same
        return self.outcome == "unknown" or not agree

    @property
    def finding(self) -> str:
        if self.outcome == "crashed":
            return "the script raises"
        words = {"ok": "passes", "unknown": "unknown", "numerics": "run: numerics"}
        said = words.get(self.outcome, f"check: {self.outcome}")
        return f"{said}; on gloo {self.on_gloo.partition(':')[0] or 'not run'}"

    def __str__(self) -> str:
        return (
            f"{self.name} {self.loop} {self.place}: {self.change}\n"
            f"  pipeproof: {self.outcome} {self.detail}\n  on gloo: {self.on_gloo}"
        )


@cache
def require_sound(loop: Loop) -> None:
    """A fault of the loop as it is would count for each of its mutants."""
    verdict = judged(loop, UNCHANGED)
    assert verdict.outcome == "ok", f"{loop.name} does not pass unmutated: {verdict}"


def tried(mutant: Mutant) -> Trial:
    loop, changed = mutant.loop, mutant.changed()
    verdict = judged(loop, changed)
    is_sampled = verdict.outcome in _ALWAYS_RUN or int(mutant.name, 16) % 3 == 0
    if verdict.outcome == "crashed" or not is_sampled:
        on_gloo = ""
    elif verdict.outcome in ("deadlock", "mispaired", "unknown"):
        on_gloo = oracle.compared(loop, changed, _SHORT_PATIENCE)
    else:
        on_gloo = oracle.compared(loop, changed)
    what = mutant.name, loop.name, mutant.kind, mutant.place, mutant.change
    return Trial(*what, verdict.outcome, verdict.detail, on_gloo)
