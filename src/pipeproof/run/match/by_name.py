"""Matching without values, for a model whose stages are initialised after the split."""

from collections.abc import Sequence

import torch

from pipeproof.run.match.flat import is_constant
from pipeproof.run.match.links import Link, Links, cut, cut_dimension, module_of, whole
from pipeproof.run.match.replicas import without_replicas
from pipeproof.run.match.side import Parameter, digest


def by_name(run: Sequence[Parameter], reference: Sequence[Parameter]) -> Links:
    named: dict[str, list[int]] = {}
    for target, parameter in enumerate(reference):
        for name in parameter.names:
            named.setdefault(name, []).append(target)
    links: dict[Parameter, Sequence[Link]] = {}
    shards: dict[int, list[Parameter]] = {}
    for parameter in run:
        found = _namesake(parameter, named, reference)
        if found is not None and reference[found].shape == parameter.shape:
            links[parameter] = [whole(parameter, found)]
        elif found is not None:
            shards.setdefault(found, []).append(parameter)
    return links | _in_rank_order(shards, reference)


def by_order(run: Sequence[Parameter], reference: Sequence[Parameter]) -> Links:
    """A guess: the stages, one after another, have the reference's shapes or shards of them."""
    by_rank = _in_one_place(run)
    looped = sorted(by_rank, key=lambda group: group[0].chunk)
    names = {(group[0].rank, group[0].root, group[0].chunk) for group in by_rank}
    # Several modules of one class on a rank are chunks of an interleaved schedule.
    is_looped = len({(rank, root) for rank, root, _ in names}) < len(names)
    for order in (looped, by_rank) if is_looped else (by_rank,):
        if len(order) == len(reference) and all(map(_fits, (g[0] for g in order), reference)):
            shards = {n: g for n, g in enumerate(order) if g[0].shape != reference[n].shape}
            wholes = ((p, n) for n, group in enumerate(order) if n not in shards for p in group)
            return {p: [whole(p, n, True)] for p, n in wholes} | _in_rank_order(shards, reference)
    return {}


def _in_one_place(run: Sequence[Parameter]) -> list[list[Parameter]]:
    """For each place in each stage, in order: its replicas, shards and tied copies.

    Ranks are of one stage if they have the same names and shapes, and a gradient in common.
    """
    held: dict[int, list[Parameter]] = {}
    for parameter in run:
        held.setdefault(parameter.rank, []).append(parameter)
    forms = {rank: [(p.names, p.shape) for p in own] for rank, own in held.items()}
    groups = without_replicas(run)
    stages = {rank: rank for rank in held}
    for first, *others in (group for group in groups if group[0].gradient.any()):
        for other in (p for p in others if forms[p.rank] == forms[first.rank]):
            stages[other.rank] = min(stages[other.rank], first.rank)
    places: dict[tuple[int, int], list[Parameter]] = {}
    for group in groups:
        rank = group[0].rank
        places.setdefault((stages[rank], held[rank].index(group[0])), []).extend(group)
    return [places[place] for place in sorted(places)]


def _fits(parameter: Parameter, of: Parameter) -> bool:
    return parameter.shape == of.shape or cut_dimension(parameter, of) is not None


def _namesake(
    parameter: Parameter, named: dict[str, list[int]], reference: Sequence[Parameter]
) -> int | None:
    for name in parameter.names:
        fitting = [target for target in named.get(name, ()) if _fits(parameter, reference[target])]
        if len(fitting) > 1:
            fitting = [target for target in fitting if reference[target].root == parameter.root]
        if len(fitting) == 1:
            return fitting[0]
    return None


def _in_rank_order(
    shards: dict[int, list[Parameter]], reference: Sequence[Parameter]
) -> dict[Parameter, Sequence[Link]]:
    """A guess: shards that start differently are the blocks of the whole, by rank."""
    blocks: dict[tuple[int, str], int] = {}  # by rank and module, for a constant bias to follow
    links: dict[Parameter, Sequence[Link]] = {}
    for target, own in sorted(shards.items(), key=lambda item: is_constant(item[1][0].first)):
        of, dim = reference[target], cut_dimension(own[0], reference[target])
        assert dim is not None
        length = own[0].shape[dim]
        count, rest = divmod(of.shape[dim], length)
        if rest or any(shard.shape != own[0].shape for shard in own):
            continue
        values = [digest(shard.first, shard.first.dtype) for shard in own]
        distinct = list(dict.fromkeys(values))
        for n, (shard, value) in enumerate(zip(own, values, strict=True)):
            key = shard.rank, module_of(shard.names[0]) if shard.names else ""
            block = distinct.index(value) if len(distinct) == count else blocks.get(key, n) % count
            blocks.setdefault(key, block)
            links[shard] = [cut(target, of, dim, torch.arange(length) + block * length, True)]
    return links
