"""The claim about the peak of activations on each rank.

Solvers cannot count, so counting is done by position. A track is a set of n actions of one rank
with a formula that is proved to number them 0 to n - 1 in the order of their slots. How many of
them come before some moment is then the position at which their slots pass that moment.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

from pipeproof.check.activations import peak_activations
from pipeproof.check.completeness import incomplete
from pipeproof.core.findings import Fault, Size
from pipeproof.core.settings import Settings
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import (
    TRUE,
    Expr,
    all_of,
    any_of,
    defined,
    number,
    precedes,
    subterms,
    variable,
)
from pipeproof.formulas.formula import Formula, formula_text
from pipeproof.formulas.model import CHUNK, CHUNKS, MICROBATCH, MICROBATCHES, PP, RANK, Model, Slot
from pipeproof.formulas.unroll import on_ranks, unroll
from pipeproof.lower.lowering import lower
from pipeproof.prove.deciding import Judge, Open, Proof
from pipeproof.prove.obligations import order_obligations
from pipeproof.prove.peak_guess import guess_bound, guess_peaks
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Obligation, Query
from pipeproof.prove.symbolic import AnyAction, actions

_ON_A_RANK = (RANK >= 0) & (RANK < PP)


@dataclass(frozen=True)
class Bound:
    formula: Formula
    exact: bool  # the peak equals it; otherwise the peak is at most that


def bound_of(expr: Expr, exact: bool) -> Bound:
    return Bound(Formula(formula_text(expr), expr), exact)


@dataclass(frozen=True, eq=False)
class _Track:
    model: Model
    forwards: bool  # otherwise the actions that release activations
    chunk: int | None  # None for all chunks together
    position: Expr

    @property
    def name(self) -> str:
        which = "" if self.model.chunks in (None, 1) else str(self.chunk)
        return ("forwards" if self.forwards else "releases") + which

    @property
    def length(self) -> Expr:
        return CHUNKS * MICROBATCHES if self.chunk is None else MICROBATCHES

    def member(self, tag: str) -> tuple[AnyAction, Expr, Slot]:
        """Any one of its activations, with its position and its slot."""
        action = actions(self.model, tag, "F")[self.chunk or 0]
        slot = self.model.forward if self.forwards else self.model.release
        return action, action.at(self.position), tuple(map(action.at, slot))

    def numbering(self) -> list[Obligation]:
        """With distinct slots, these two make the position a bijection."""
        (a, low, early), (b, high, late) = self.member("a"), self.member("b")
        return [
            Obligation(f"{self.name} are numbered in range", a.exists, self.holds(low)),
            Obligation(
                f"{self.name} are numbered in order",
                a.exists & b.exists & precedes(early, late),
                low < high,
            ),
        ]

    def holds(self, position: Expr) -> Expr:
        return (position >= 0) & (position < self.length)

    def count(self, moment: Slot, tag: str) -> tuple[Expr, Expr]:
        """How many are done at the moment, and the fact that pins that number down.

        A forward in that very slot counts as done, and a release does not.
        """

        def done(slot: Slot) -> Expr:
            return ~precedes(moment, slot) if self.forwards else precedes(slot, moment)

        count = variable(f"{tag}.{self.name}")
        last, last_at, last_slot = self.member(f"{tag}.{self.name}.last")
        next_, next_at, next_slot = self.member(f"{tag}.{self.name}.next")
        from_below = count.equals(0) | (last.exists & last_at.equals(count - 1) & done(last_slot))
        from_above = count.equals(self.length) | (
            next_.exists & next_at.equals(count) & ~done(next_slot)
        )
        return count, (count >= 0) & (count <= self.length) & from_below & from_above


_Moment = tuple[_Track, Expr, Expr]  # a track's member at a position, and what pins that down


def _positions(model: Model, slot: Slot) -> Iterator[Expr]:
    """Guesses at a numbering; the solver says which one is right."""
    for microbatch in (MICROBATCH, MICROBATCHES - 1 - MICROBATCH):
        if model.chunks is not None:
            yield microbatch
            continue
        divisors = [n.args[1] for n in subterms(*slot) if n.op == "//" and n.args[0] == microbatch]
        for chunk in (CHUNK, CHUNKS - 1 - CHUNK):
            for group in divisors:
                yield (microbatch // group * CHUNKS + chunk) * group + microbatch % group
            yield chunk * MICROBATCHES + microbatch
            yield microbatch * CHUNKS + chunk


def _alive(tracks: Sequence[_Track], moment: Slot, tag: str) -> tuple[Expr, Expr]:
    alive, facts = number(0), TRUE
    for track in tracks:
        count, fact = track.count(moment, tag)
        alive, facts = alive + count if track.forwards else alive - count, facts & fact
    return alive, facts


def _never_above(tracks: Sequence[_Track], bound: Expr) -> Iterator[Obligation]:
    """The number alive only rises at a forward."""
    if defined(bound) != TRUE:
        yield Obligation("the bound does not divide by zero", _ON_A_RANK, defined(bound))
    for track in tracks:
        if track.forwards:
            action, _, slot = track.member("a")
            alive, facts = _alive(tracks, slot, "then")
            name = f"the bound holds after each of the {track.name}"
            yield Obligation(name, action.exists & facts, alive <= bound)


def _reached(tracks: Sequence[_Track], bound: Expr) -> list[Obligation]:
    """Any one will do: the bound is reached at one likely moment, or at one of several."""
    likely: list[_Moment] = [
        (track, position, TRUE)
        for track in sorted(tracks, key=lambda track: track.forwards)
        for position in ((track.length - 1, bound - 1) if track.forwards else (number(0),))
    ]
    moments = [*likely, *_before_first_releases(tracks)]
    premises: list[Expr] = []
    goals: list[Expr] = []
    for track, position, given in moments:
        tag = f"moment{len(goals)}"
        action, at, slot = track.member(tag)
        alive, facts = _alive(tracks, slot, tag)
        there = track.holds(position).implies(action.exists & at.equals(position) & facts)
        premises.append(given & there)
        goals.append(track.holds(position) & (alive >= bound))
    every, first = tuple(range(len(moments))), tuple(range(len(likely)))
    # The solver takes far longer over all moments than over many small sets of them.
    sets = [*((n,) for n in first), first, *((0, n) for n in every[len(likely) :]), every]
    return [
        Obligation(
            "the bound is reached",
            _ON_A_RANK & all_of(premises[n] for n in some),
            any_of(goals[n] for n in some),
        )
        for some in dict.fromkeys(sets)
    ]


def _before_first_releases(tracks: Sequence[_Track]) -> Iterator[_Moment]:
    """Where one chunk is in its steady state while another still fills up, the peak comes with
    some chunk's last forward before the other's first release.
    """
    for releases, forwards in product(tracks, repeat=2):
        if forwards.forwards and not releases.forwards and len(tracks) > 2:
            first, at, slot = releases.member(f"first.{releases.name}")
            count, fact = forwards.count(slot, f"first.{releases.name}")
            yield forwards, count - 1, first.exists & at.equals(0) & fact


def measured_peaks(model: Model, size: Size) -> tuple[tuple[int, ...], tuple[Fault, ...]]:
    """The checker's peaks, and the faults that would make them meaningless."""
    lowered = lower(model, model.name, Settings(comms="adjacent").at(size))
    assert lowered.plan is not None
    return peak_activations(lowered.program), incomplete(lowered.plan)


def likely_bounds(model: Model, settings: Settings) -> Iterator[Bound]:
    """What to try for a model that declares no peak: exact formulas, and then upper bounds."""

    @cache
    def measure(size: Size) -> tuple[int, ...]:
        return peak_activations(unroll(model, size))

    every = Sizes.fixing(None, None, model.chunks)
    asked = Sizes.asked(settings, model.chunks)
    constants = [node.value for node in subterms(*model.forward, *model.release)]
    guesses: list[Expr] = []
    for sizes in dict.fromkeys((every, asked)):
        for guess in guess_peaks(measure, sizes, constants):
            if guess not in guesses:
                guesses.append(guess)
                yield bound_of(guess, exact=True)
    above = guess_bound(measure, asked)
    for guess in guesses[:1] if above is None else [*guesses[:1], above]:
        yield bound_of(guess, exact=False)


class PeakJudge(Judge):
    def __init__(self, model: Model, bounds: Sequence[Bound], deadline: Deadline) -> None:
        super().__init__(model, deadline)
        self.model, self.bounds = model, bounds

    def replay(self, size: Size) -> tuple[Fault, ...]:
        peaks, faults = measured_peaks(self.model, size)
        return faults or departures(peaks, self.bounds, size)

    def _tracks(self, sizes: Sizes) -> tuple[list[_Track], list[Query]] | None:
        model, tracks, queries = self.model, [], []
        for forwards, slot in ((True, model.forward), (False, model.release)):
            for chunk in range(model.chunks) if model.chunks else (None,):
                for position in _positions(model, slot):
                    track = _Track(model, forwards, chunk, position)
                    if proved := self.solver.prove(track.numbering(), sizes):
                        tracks.append(track)
                        queries += proved
                        break
                else:
                    return None
        return tracks, queries

    def verify(self, sizes: Sizes) -> Proof | None:
        ordered = self.solver.prove(order_obligations(self.model), sizes)
        numbered = None if ordered is None else self._tracks(sizes)
        if ordered is None or numbered is None:
            return None
        tracks, queries = numbered
        for bound in self.bounds:
            expr = bound.formula.expr
            proved = self.solver.prove(_never_above(tracks, expr), sizes)
            if proved and bound.exact:
                ways = (self.solver.prove([way], sizes) for way in _reached(tracks, expr))
                queries += proved
                proved = next(filter(None, ways), None)
            if not proved:
                return None
            queries += proved
        return Proof((*ordered, *queries), "counting forwards and releases by their positions")

    def search(self, sizes: Sizes) -> Proof | Size | Open:
        size = self.solver.smallest_violation(order_obligations(self.model), sizes)
        if size and self.fails(size):
            return size
        numbered = self._tracks(sizes)
        if numbered is None:
            return Open("no formula was found that numbers a rank's forwards, or its releases")
        for obligation in self._needed(numbered[0]):
            size = self.solver.smallest_violation([obligation], sizes)
            if size and self.fails(size):
                return size
        return Open("the bound was not shown to hold, or not to be reached")

    def _needed(self, tracks: Sequence[_Track]) -> Iterator[Obligation]:
        for bound in self.bounds:
            yield from _never_above(tracks, bound.formula.expr)
            if bound.exact:
                yield _reached(tracks, bound.formula.expr)[-1]

    def refutation(self, size: Size) -> Query | None:
        sizes = Sizes.only(size)
        if query := self.solver.refute(order_obligations(self.model), sizes):
            return query
        numbered = self._tracks(sizes)
        return self.solver.refute(self._needed(numbered[0]), sizes) if numbered else None


def departures(peaks: Sequence[int], bounds: Sequence[Bound], size: Size) -> tuple[Fault, ...]:
    return tuple(fault for bound in bounds if (fault := _departure(peaks, bound, size)))


def _departure(peaks: Sequence[int], bound: Bound, size: Size) -> Fault | None:
    formula = bound.formula
    claimed = on_ranks(formula.expr, size, f"the formula {formula}", formula.place).tolist()
    ranks = tuple(
        rank
        for rank, (peak, value) in enumerate(zip(peaks, claimed, strict=True))
        if peak > value or (bound.exact and peak < value)
    )
    if not ranks:
        return None
    message = (
        f"the peak of activations on rank {ranks[0]} is {peaks[ranks[0]]}, "
        f"but {formula} {'gives' if bound.exact else 'allows'} {claimed[ranks[0]]}"
    )
    return Fault("memory", message, place=formula.place, ranks=ranks)
