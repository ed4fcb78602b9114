"""Which stretches of a flat buffer, as ZeRO keeps them, are which parameters.

Stretches of distinct values are found by search. Constant ones, such as a norm's weights, can only
be told by their place between those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from pipeproof.run.match.parts import length_of, span

_FEWEST = 4  # numbers that tell a stretch from chance


@dataclass(frozen=True)
class Stretch:
    own: slice
    candidate: int
    within: slice
    is_guess: bool


def is_constant(values: Tensor) -> bool:
    flat = values.flatten()
    return not len(flat) or bool((flat == flat[0]).all())


def stretches(flat: Tensor, live: Tensor, candidates: Sequence[Tensor]) -> list[Stretch] | None:
    """None unless all that is `live` is accounted for. The rest is padding."""
    anchors = _in_line(_anchors(flat, candidates), flat, candidates)
    order = [anchor.candidate for anchor in anchors]
    direction = -1 if len(order) > 1 and order == sorted(order, reverse=True) else 1
    found = list(anchors)
    edges = [0, *(end for a in anchors for end in (a.own.start, a.own.stop)), len(flat)]
    for before, start, stop in zip([None, *anchors], edges[::2], edges[1::2], strict=True):
        gap = slice(start, stop)
        if before is None and anchors:
            filled = _Gap(flat, live, candidates, found).backwards(gap, order[0], -direction)
        else:
            after = before.candidate if before else -1
            filled = _Gap(flat, live, candidates, found).forwards(gap, after, direction)
        if filled is None:
            return None
        found += filled
    return found or None


def _anchors(flat: Tensor, candidates: Sequence[Tensor]) -> list[Stretch]:
    found: list[Stretch] = []
    for number, values in enumerate(candidates):
        places = [(start, 0) for start in _starts(flat, values)]
        places += [(0, offset) for offset in _starts(values, flat) if offset]
        for start, offset in places:
            length = min(len(flat) - start, len(values) - offset)
            own, within = span(length, start), span(length, offset)
            if not flat[own].equal(values[within]) or is_constant(flat[own]):
                continue
            rivals = [s for s in found if s.own.start < own.stop and own.start < s.own.stop]
            if not rivals:
                found.append(Stretch(own, number, within, len(places) > 1))
                break
            # Layers that were copied from one another start alike.
            found = [
                Stretch(s.own, s.candidate, s.within, s.is_guess or s in rivals) for s in found
            ]
    return sorted(found, key=lambda stretch: stretch.own.start)


def _in_line(anchors: list[Stretch], flat: Tensor, candidates: Sequence[Tensor]) -> list[Stretch]:
    """Of candidates that start alike, a stretch takes the one nearest to its placed neighbour's."""
    sure = [n for n, anchor in enumerate(anchors) if not anchor.is_guess]
    if not sure:
        return anchors
    placed = {n: anchors[n] for n in sure}
    for n in sorted(range(len(anchors)), key=lambda n: abs(n - sure[0])):
        if n in placed:
            continue
        anchor, beside = anchors[n], placed[n + 1 if n < sure[0] else n - 1].candidate
        taken = {stretch.candidate for stretch in placed.values()}
        alike = (
            number
            for number, values in enumerate(candidates)
            if number not in taken and len(values) == len(candidates[anchor.candidate])
            if values[anchor.within].equal(flat[anchor.own])
        )
        nearest = min(alike, key=lambda number: abs(number - beside), default=anchor.candidate)
        placed[n] = replace(anchor, candidate=nearest)
    return [placed[n] for n in range(len(anchors))]


def _starts(text: Tensor, word: Tensor) -> list[int]:
    """Where the first few numbers of `word` are in `text`."""
    count = min(_FEWEST, len(word), len(text))
    if count < 2 or is_constant(word):
        return []
    starts = (text[: len(text) - count + 1] == word[0]).nonzero().flatten()
    for offset in range(1, count):
        starts = starts[text[starts + offset] == word[offset]]
    # A buffer that begins with a long constant fits everywhere in a constant, and tells nothing.
    return starts[:64].tolist()


@dataclass(frozen=True)
class _Gap:
    flat: Tensor
    live: Tensor
    candidates: Sequence[Tensor]
    taken: Sequence[Stretch]

    def forwards(self, gap: slice, after: int, direction: int) -> list[Stretch] | None:
        found: list[Stretch] = []
        at, is_guess = gap.start, after < 0
        while self.live[at : gap.stop].any():
            used = {stretch.candidate for stretch in (*self.taken, *found)}
            later = range(
                after + direction, len(self.candidates) if direction > 0 else -1, direction
            )
            first_live = at + int(self.live[at : gap.stop].nonzero()[0])
            tries = ((n, start) for n in later if n not in used for start in (first_live, at))
            fit = next((each for each in tries if self._fits(*each, gap.stop)), None)
            if fit is None:
                return None
            is_guess = is_guess or fit != (after + direction, at)
            after, at = fit
            length = min(len(self.candidates[after]), gap.stop - at)
            found.append(Stretch(span(length, at), after, span(length), is_guess))
            at += length
        return found

    def backwards(self, gap: slice, before: int, direction: int) -> list[Stretch] | None:
        def turned(where: slice, length: int) -> slice:
            return span(length_of(where), length - where.stop)

        if not self.live[gap].any():
            return []
        flipped = [values.flip(0) for values in self.candidates]
        mirror = _Gap(self.flat.flip(0), self.live.flip(0), flipped, self.taken)
        found = mirror.forwards(turned(gap, len(self.flat)), before, direction)
        return found and [
            Stretch(
                turned(s.own, len(self.flat)),
                s.candidate,
                turned(s.within, len(self.candidates[s.candidate])),
                s.is_guess,
            )
            for s in found
        ]

    def _fits(self, number: int, start: int, stop: int) -> bool:
        values = self.candidates[number]
        length = min(len(values), stop - start)
        cut_by_the_end = stop == len(self.flat)
        return (
            length > 0
            and (length == len(values) or cut_by_the_end)
            and self.flat[span(length, start)].equal(values[:length])
        )
