"""The best of the ways to match, and what it leaves over."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from pipeproof.run.match.by_name import by_name, by_order
from pipeproof.run.match.by_value import by_value
from pipeproof.run.match.links import Links
from pipeproof.run.match.parts import Part, covers, layers_of, moved
from pipeproof.run.match.replicas import merged, without_replicas
from pipeproof.run.match.side import Parameter, Side, coarsest

How = Literal["first values", "names", "order"]
Layers = Sequence[Sequence[Part]]


@dataclass(frozen=True)
class Held:
    """One parameter on one side. Each layer is a copy."""

    trained: Layers  # in the optimizers
    used: Layers  # in the modules


@dataclass(frozen=True)
class Pair:
    numel: int
    run: Held
    reference: Held
    stages: tuple[int, ...]
    is_guess: bool


@dataclass(frozen=True)
class Matching:
    how: How
    pairs: Mapping[str, Pair]  # by the reference's name, its last parameter first
    unmatched: tuple[str, ...]  # what is trained on one side, and not found on the other
    frozen_unmatched: tuple[str, ...]


def match(run: Side, reference: Side) -> Matching:
    # Of a reference on several ranks, the replicas are one parameter.
    wholes = [merged(group) for group in without_replicas(reference.parameters)]
    tried = []
    for how, links in _attempts(run, wholes, reference):
        tried.append(_matching(how, links, run.parameters, wholes))
        if not (tried[-1].unmatched or tried[-1].frozen_unmatched):
            break
    return min(tried, key=lambda each: (len(each.unmatched), len(each.frozen_unmatched)))


def _attempts(
    run: Side, wholes: Sequence[Parameter], reference: Side
) -> Iterator[tuple[How, Links]]:
    yield "first values", by_value(run.parameters, wholes, coarsest(run.dtypes | reference.dtypes))
    yield "names", by_name(run.parameters, wholes)
    yield "order", by_order(run.parameters, wholes)


def _matching(
    how: How, links: Links, run: Sequence[Parameter], wholes: Sequence[Parameter]
) -> Matching:
    parts: list[list[Part]] = [[] for _ in wholes]
    guessed = {target for target, parameter in enumerate(wholes) if parameter.is_guess}
    for parameter in run:
        for link in links.get(parameter, ()):
            # A copy that never learns, such as an average of the weights, is not meant to follow.
            follows = parameter.learns or parameter.is_trained or not wholes[link.target].is_trained
            placed = (moved(part, link.own, link.where) for part in parameter.parts if follows)
            parts[link.target] += filter(None, placed)
            guessed |= {link.target} if link.is_guess or parameter.is_guess else set()
    left = [(p.is_trained, p.label) for p in run if p not in links]
    all_found = not any(is_trained for is_trained, _ in left)
    names, stages = _names(wholes), _stages(parts)
    pairs = {}
    for target, parameter in reversed(list(enumerate(wholes))):
        numel = parameter.numel
        own, theirs = _held(parts[target], numel), _held(parameter.parts, numel)
        # If every optimizer's tensor is accounted for, one that none has is found, and not trained.
        is_found = covers(own.trained, numel) or (
            covers(own.used, numel) and not own.trained and (all_found or not theirs.trained)
        )
        if is_found and (not theirs.trained or covers(theirs.trained, numel)):
            on = tuple(sorted({stages[part.rank] for part in parts[target]}))
            pairs[names[target]] = Pair(numel, own, theirs, on, target in guessed)
        else:
            label = f"{names[target]} {list(parameter.shape)} of the reference"
            left.append((parameter.is_trained or bool(own.trained), label))
    return Matching(
        how,
        pairs,
        tuple(label for is_trained, label in left if is_trained),
        tuple(label for is_trained, label in left if not is_trained),
    )


def _held(parts: Sequence[Part], numel: int) -> Held:
    trained = layers_of((part for part in parts if part.is_trained), numel)
    return Held(trained, layers_of((part for part in parts if not part.is_trained), numel))


def _names(wholes: Sequence[Parameter]) -> list[str]:
    """As short as is clear: a bare `weight` gets its class, and a repeated name its place."""
    names = [
        parameter.label
        if not parameter.names
        else f"{parameter.root}." * ("." not in parameter.names[0]) + parameter.names[0]
        for parameter in wholes
    ]
    counts = Counter(names)
    if len({parameter.rank for parameter in wholes}) > 1:
        names = [
            f"{name} (rank {parameter.rank})" if counts[name] > 1 else name
            for name, parameter in zip(names, wholes, strict=True)
        ]
    counts, seen = Counter(names), Counter[str]()
    for n, name in enumerate(names):
        names[n] = f"{name} #{seen[name]}" if counts[name] > 1 else name
        seen[name] += 1
    return names


def _stages(parts: Sequence[Sequence[Part]]) -> dict[int, int]:
    """By rank. Ranks that hold the same parameters are one stage, numbered along the model."""
    held: dict[int, set[int]] = {}
    for target, own in enumerate(parts):
        for part in own:
            held.setdefault(part.rank, set()).add(target)
    kinds = sorted({tuple(sorted(each)) for each in held.values()}, key=lambda k: (median(k), k))
    return {rank: kinds.index(tuple(sorted(each))) for rank, each in held.items()}
