"""From a run's notes to what can be said of its numbers.

The reference is launched up to three times: as it is, to match the parameters; led by the run, to
be compared; and led once more with other rounding, to measure the noise.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot, isfinite
from pathlib import Path

import torch

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Fault
from pipeproof.run.compare.diagnosis import diagnose
from pipeproof.run.compare.evidence import (
    Measurement,
    comparisons_of,
    finite,
    first_departures,
    numerics_fault,
)
from pipeproof.run.compare.judge import Judge
from pipeproof.run.compare.observed import Allowed
from pipeproof.run.compare.tolerance import excess_noise, norm
from pipeproof.run.match.matching import match
from pipeproof.run.match.side import side_of
from pipeproof.run.observe.notes import Notebook
from pipeproof.run.observe.observer import Observer
from pipeproof.run.result import Comparison, Diagnosis
from pipeproof.run.script import wording
from pipeproof.run.script.doubts import Doubts
from pipeproof.run.script.noise import allowed_in, measured
from pipeproof.run.script.steps import Step, Which, step_of, write_leads


@dataclass(frozen=True)
class Launcher:
    ranks: int
    launch: Callable[[Observer], None]  # raises Undecided if the command fails


@dataclass(frozen=True)
class Numbers:
    faults: tuple[Fault, ...] = ()
    undecided: tuple[str, ...] = ()
    steps: int = 0
    comparisons: tuple[Comparison, ...] = ()
    diagnosis: Diagnosis | None = None
    unmatched: tuple[str, ...] = ()
    norms: tuple[float | None, ...] = ()
    reference_norms: tuple[float | None, ...] = ()
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()


def notebook_in(folder: Path, name: str) -> Notebook:
    (folder / name).mkdir()
    return Notebook(folder / name)


def compare(run: Notebook, ranks: int, reference: Launcher, steps: int, folder: Path) -> Numbers:
    """`run` has the notes of a launch that asked for `steps`. `folder` takes the reference's."""
    # Sums are taken in small pieces. On a busy machine, threads would mostly wait for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _Comparison(run, ranks, reference, steps, folder).numbers()
    except Undecided as why:
        return Numbers(undecided=(str(why),))
    finally:
        torch.set_num_threads(threads)


class _Comparison:
    def __init__(
        self, run: Notebook, ranks: int, reference: Launcher, steps: int, folder: Path
    ) -> None:
        self._ranks, self._reference, self._folder = ranks, reference, folder
        self._taken = _steps_taken(run, ranks, "the run")
        plain = self._launched("plain", Observer(run, steps, is_reference=True))
        self._expected = min(_steps_taken(plain, reference.ranks, "the reference").values())
        self._steps = min(*self._taken.values(), self._expected)
        self._run, self._plain = side_of(run, ranks), side_of(plain, reference.ranks)
        self._matching = match(self._run, self._plain)
        stages = {name: pair.stages for name, pair in self._matching.pairs.items()}
        is_staged = len(set(stages.values())) > 1
        self._judge = Judge(stages if is_staged else {}, "the reference", "reaches no optimizer")
        self._doubts = Doubts(self._matching, same_ranks=reference.ranks == ranks)
        self._compared: list[tuple[Step, Step]] = []

    def numbers(self) -> Numbers:
        matching, measurements = self._matching, []
        undecided = wording.unmatched(matching)
        is_bitwise = False
        try:
            if any(pair.reference.trained for pair in matching.pairs.values()):
                measurements = self._bitwise()
                is_bitwise = bool(measurements)
                for found in () if is_bitwise else self._within_noise():
                    measurements += found
        except Undecided as why:
            undecided.append(str(why))
        undecided += self._doubts.reasons
        diagnosis = diagnose(measurements, self._counts)
        faults = self._faults(measurements, diagnosis)
        norms = tuple(_norm(right) for _, right in self._compared)
        if not (faults or undecided):
            undecided += wording.incomplete(self._taken, self._ranks, self._expected, norms)
            undecided += wording.unseen_clipping(self._compared, self._doubts.hides_scale)
        notes, not_checked = wording.remarks(matching, self._compared)
        return Numbers(
            faults,
            tuple(undecided),
            len(self._compared),
            comparisons_of(measurements, wording.reasons(is_bitwise, self._epsilon)),
            diagnosis,
            matching.unmatched,
            tuple(_norm(run) for run, _ in self._compared),
            norms,
            notes,
            not_checked,
        )

    def _launched(self, name: str, observer: Observer) -> Notebook:
        notebook = notebook_in(self._folder, name)
        self._reference.launch(replace(observer, notebook=notebook))
        return notebook

    def _step(self, notebook: Notebook, which: Which, number: int) -> Step:
        ranks = self._ranks if which == "run" else self._reference.ranks
        return step_of(notebook, ranks, self._matching, which, number)

    def _measure(self, run: Step, right: Step, allowed: Allowed) -> list[Measurement]:
        clips = {run.clipping, right.clipping} != {"unseen"}
        own, expected = run.observed(clips, right.start), right.observed(clips, run.start)
        found = self._judge.measure(own, expected, allowed)
        found += self._judge.replicas(run.number, run.gradients, allowed.clipped)
        return found + list(self._trained_only_here(run, right))

    def _trained_only_here(self, run: Step, right: Step) -> Iterator[Measurement]:
        for name in run.gradients:
            if name not in right.gradients and run.gradients.first(name).any():
                detail = "reaches an optimizer, and in the reference it does not"
                what, stages = f"the gradient of {name}", self._judge.stages.get(name, ())
                yield Measurement(
                    "gradients",
                    run.number,
                    what,
                    1,
                    0,
                    1,
                    stages=stages,
                    detail=detail,
                    parameter=name,
                )

    def _bitwise(self) -> list[Measurement]:
        """Nothing, unless the run equals the reference to the last bit and needs no tolerance."""
        found: list[Measurement] = []
        pairs = []
        for number in range(self._steps):
            run = self._step(self._run.notebook, "run", number)
            right = self._step(self._plain.notebook, "reference", number)
            found += self._measure(run, right, Allowed())
            pairs.append((run, right))
            if not all(m.error == 0 for m in found) or _norm(right) is None:
                return []
        self._compared = pairs
        return [replace(m, tolerance=0) for m in found]

    def _within_noise(self) -> Iterator[list[Measurement]]:
        steps = 1 if self._matching.unmatched else self._steps
        leads = notebook_in(self._folder, "leads")
        write_leads(self._run, self._plain, self._matching, steps, leads)
        wrappers = frozenset(self._plain.notebook.remarks("wrapper"))
        observer = Observer(leads, steps, True, leads, wrappers)
        led = self._launched("led", observer)
        shaken = self._launched("shaken", replace(observer, shake=self._epsilon))
        ranks = self._reference.ranks
        taken = [min(_steps_taken(each, ranks, "the reference").values()) for each in (led, shaken)]
        for number in range(steps):
            if number >= min(taken):
                raise Undecided("the reference does not take the same steps each time it is run")
            run = self._step(self._run.notebook, "run", number)
            right, other = (self._step(each, "reference", number) for each in (led, shaken))
            if _norm(right) is None:
                raise Undecided(f"in step {number}, the reference's own gradients are not finite")
            allowed = allowed_in(run, right, other, self._counts["micro-batches"])
            found = self._measure(run, right, allowed)
            if number == 0:
                _require_same_start(found)
            self._compared.append((run, right))
            yield self._doubts.sound(found, run, right)
            noise = excess_noise(measured(right.unclipped, other.unclipped), self._epsilon)
            if noise is not None:
                raise Undecided(wording.too_noisy(number, noise))
            if not self._doubts.can_go_on:
                return

    @cached_property
    def _epsilon(self) -> float:
        """Of the coarsest type that either side computes in."""
        sides = self._run, self._plain
        epsilons = [note.feed.epsilon for side in sides for note in side.opening if note.feed]
        return max(*epsilons, *(torch.finfo(d).eps for side in sides for d in side.dtypes), 0.0)

    @cached_property
    def _counts(self) -> dict[str, int]:
        # The last step, since a framework may call a stage once more in the first to find shapes.
        run = self._step(self._run.notebook, "run", self._steps - 1)
        right = self._step(self._plain.notebook, "reference", self._steps - 1)
        return wording.counts(self._matching, run.feeds, right.feeds)

    def _faults(
        self, measurements: Sequence[Measurement], diagnosis: Diagnosis | None
    ) -> tuple[Fault, ...]:
        if departures := first_departures(measurements):
            fault = numerics_fault(departures, diagnosis, saw_losses=False)
            hints = wording.hints(departures, *self._compared[departures[0].step])
            return (replace(fault, notes=(*fault.notes, *hints)),)
        behind = [rank for rank, count in self._taken.items() if count < self._expected]
        if behind and len(behind) < len(self._taken):
            message = (
                f"rank {behind[0]} takes {self._taken[behind[0]]} of the {self._expected} "
                "optimizer steps that the reference and other ranks take"
            )
            return (Fault("numerics", message, ranks=tuple(behind)),)
        return ()


def _steps_taken(notebook: Notebook, ranks: int, who: str) -> Mapping[int, int]:
    """By the ranks that take any."""
    if troubles := notebook.remarks("trouble"):
        raise Undecided(f"in {who}, {troubles[0]}")
    taken = {rank: count for rank in range(ranks) if (count := _whole_steps(notebook, rank))}
    if not taken:
        raise Undecided(f"{who} never calls the `step` of a torch.optim.Optimizer")
    return taken


def _whole_steps(notebook: Notebook, rank: int) -> int:
    """A rank may have been stopped between two optimizers."""
    count = notebook.steps(rank)
    first, last = (notebook.read(rank, step).updates.keys() for step in (0, count - 1))
    return count - (not last >= first)


def _require_same_start(found: Sequence[Measurement]) -> None:
    """The reference was given each weight's first copy. Any other that departs is the run's."""
    firsts: dict[str, Measurement] = {}
    for measurement in (m for m in found if m.quantity == "starting weights"):
        firsts.setdefault(measurement.parameter, measurement)
    for name, first in firsts.items():
        if not first.holds and isfinite(first.error):
            raise Undecided(f"the reference does not keep the run's first value of {name}")


def _norm(step: Step) -> float | None:
    return finite(hypot(*(norm(step.unclipped.first(name)) for name in step.unclipped)))
