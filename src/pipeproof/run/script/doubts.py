"""Departures that may be no fault of the run. They make the verdict `unknown`, and never `ok`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import hypot, isfinite

from pipeproof.run.compare.diagnosis import common_factor, factors_by_stage
from pipeproof.run.compare.evidence import Measurement
from pipeproof.run.match.matching import Matching
from pipeproof.run.observe.notes import Feed
from pipeproof.run.script.steps import Step

# A gradient that agrees this closely cannot have come from other weights, samples or masks.
_BEYOND_CHANCE = 1e-3
_OF_GRADIENTS = ("gradients", "clipped gradients")


@dataclass
class Doubts:
    matching: Matching
    same_ranks: bool  # the reference is another command on the run's ranks
    reasons: list[str] = field(default_factory=list)
    hides_scale: bool = False  # gradients were compared only after clipping
    can_go_on: bool = True  # the reference could take over the whole of the last step
    _same_forward: bool = False

    def sound(self, found: Sequence[Measurement], run: Step, right: Step) -> list[Measurement]:
        """Those of one step's measurements that say something about the run."""
        found = self._of_clipping(found, run, right)
        gradients = [m for m in found if m.quantity == "gradients"] or [
            m for m in found if m.quantity == "clipped gradients"
        ]
        departing = [m for m in gradients if not m.holds]
        self._same_forward |= _shows_same_forward(gradients, departing)
        guessed = self._unconfirmed(departing) if run.number == 0 else []
        self.can_go_on = not (guessed or self.matching.unmatched)
        if guessed:
            self._doubt(
                f"the gradient of {guessed[0]} departs, but which tensor of the run it is could "
                "only be guessed from its place"
            )
            found = [m for m in found if m.parameter not in guessed or _is_broken(m)]
        if self._same_forward or not departing:
            return list(found)
        if self.matching.unmatched:
            return [m for m in found if _is_broken(m)]
        if guessed and self.matching.how != "first values":
            return [m for m in found if _is_broken(m) or self._is_among_copies(m)]
        if why := self._other_forward(run, right):
            self._doubt(why + _norms(departing))
            return [m for m in found if m.quantity not in _OF_GRADIENTS or _is_broken(m)]
        return list(found)

    def _doubt(self, reason: str) -> None:
        """A cause is given once, with the figures of the first step that shows it."""
        if _kind_of(reason) not in map(_kind_of, self.reasons):
            self.reasons.append(reason)

    def _is_among_copies(self, measurement: Measurement) -> bool:
        """Whole copies must agree with each other, wherever the shards beside them belong."""
        is_sure = not self.matching.pairs[measurement.parameter].is_guess
        return measurement.quantity in ("starting weights", "replicas") and is_sure

    def _unconfirmed(self, departing: Sequence[Measurement]) -> list[str]:
        guessed = [m for m in departing if self.matching.pairs[m.parameter].is_guess]
        return [] if _is_scaled(guessed) else [m.parameter for m in guessed]

    def _of_clipping(
        self, found: Sequence[Measurement], run: Step, right: Step
    ) -> Sequence[Measurement]:
        """Only torch's own functions say for certain what a gradient was before clipping."""
        kinds = {run.clipping, right.clipping}
        before = [m for m in found if m.quantity == "gradients" and not m.holds]
        if (len(kinds) == 1 and kinds != {"by hand"}) or not before:
            return found
        after_holds = all(m.holds for m in found if m.quantity == "clipped gradients")
        if "unseen" in kinds:
            self.hides_scale |= after_holds
        elif not after_holds:
            return found
        else:
            factor = common_factor(before)
            how = f"are {factor:.3g} times" if factor else "depart from"
            self._doubt(
                f"the gradients {how} the reference's before the last scaling, and agree "
                "after it; that is a fault, unless the script folds an average into its clipping"
            )
        return [m for m in found if m.quantity != "gradients"]

    def _other_forward(self, run: Step, right: Step) -> str | None:
        if frozen := self.matching.frozen_unmatched:
            return f"the gradients depart, but {frozen[0]}, which is not trained, has no match"
        if run.number == 0 or self.reasons:
            foreign, _, total = samples_apart(run.feeds, right.feeds)
            if foreign:
                return (
                    f"the run is fed {foreign} samples that are not among the reference's {total}; "
                    "name a command that has the same global batch with --reference"
                )
        draw = next((feed.draw for feed in right.feeds if feed.draw), None)
        if draw and not self.same_ranks:
            return (
                f"the network draws random numbers ({draw}), which cannot agree with one process; "
                "turn dropout off, or compare two commands on the same ranks with --against"
            )
        if draw and _order_of_calls(run.feeds) != _order_of_calls(right.feeds):
            return (
                f"the network draws random numbers ({draw}), and the two commands call it in "
                "different orders or shapes, so their masks differ; turn dropout off"
            )
        return None


def _kind_of(reason: str) -> str:
    return re.sub(r"\d+", "", reason)[:30]


def samples_apart(run: Sequence[Feed], right: Sequence[Feed]) -> tuple[int, int, int]:
    """How many rows only the run was fed, how many only the reference, and the reference's all."""

    def rows(feeds: Sequence[Feed]) -> set[tuple[str, int]]:
        return {(kind, row) for feed in feeds for kind, own in feed.rows.items() for row in own}

    own, theirs = rows(run), rows(right)
    kinds = {kind for kind, _ in own} & {kind for kind, _ in theirs}
    own, theirs = ({row for row in each if row[0] in kinds} for each in (own, theirs))
    return len(own - theirs), len(theirs - own), len(theirs)


def _order_of_calls(feeds: Sequence[Feed]) -> list[list[tuple[int, tuple[int, ...]]]]:
    def renumbered(feed: Feed) -> list[tuple[int, tuple[int, ...]]]:
        numbers: dict[int, int] = {}
        return [(numbers.setdefault(module, len(numbers)), shape) for module, shape in feed.calls]

    return [renumbered(feed) for feed in feeds]


def _shows_same_forward(gradients: Sequence[Measurement], departing: Sequence[Measurement]) -> bool:
    agrees = any(m.holds and m.ranks and m.tolerance < _BEYOND_CHANCE * m.size for m in gradients)
    return agrees or _is_scaled(departing)


def _is_scaled(departing: Sequence[Measurement]) -> bool:
    """By a factor that is well outside the tolerance."""
    error, tolerance = (hypot(*(getattr(m, x) for m in departing)) for x in ("error", "tolerance"))
    return error > 3 * tolerance and factors_by_stage(departing) is not None


def _is_broken(measurement: Measurement) -> bool:
    return bool(measurement.ranks) and not isfinite(measurement.error)


def _norms(departing: Sequence[Measurement]) -> str:
    """Other masks or samples do not explain a gradient of quite another size."""
    known = [(m.size, m.direction) for m in departing if m.direction]
    own = hypot(*(hypot(size * direction.factor, direction.rest) for size, direction in known))
    ratio = own / hypot(*(size for size, _ in known)) if known else 1
    return "" if 0.5 < ratio < 2 else f" (the gradients' norm is {ratio:.3g} times the reference's)"
