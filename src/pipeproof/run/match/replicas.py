"""Which parameters of different ranks are copies of one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from pipeproof.run.match.side import Parameter, digest

Group = list[Parameter]


def without_replicas(parameters: Sequence[Parameter]) -> list[Group]:
    """Groups those on different ranks that start alike and get the same gradient.

    Under ZeRO each replica has the gradient of another part, and then only names can tell. Stages
    may repeat names, so ranks that start wholly alike go first: together they have all gradients.
    """
    starts = {p: (p.shape, digest(p.first, torch.float64)) for p in parameters}
    held: dict[int, list[Parameter]] = {}
    for parameter in parameters:
        held.setdefault(parameter.rank, []).append(parameter)
    twins: dict[object, list[list[Parameter]]] = {}
    for own in held.values():
        twins.setdefault(tuple((p.names, starts[p]) for p in own), []).append(own)

    def joined(groups: Iterable[Group], by_name: bool) -> list[Group]:
        alike: dict[object, list[Group]] = {}
        for group in groups:
            known = alike.setdefault(starts[group[0]], [])
            home = next((each for each in known if _are_one(group, each, by_name)), None)
            if home is None:
                known.append(home := [])
            home += group
        return list(chain(*alike.values()))

    groups: list[Group] = []
    are_replicas = True
    for ranks in twins.values():
        singles = [[parameter] for own in ranks for parameter in own]
        found = joined(singles, by_name=True)
        if len(found) > len(ranks[0]):  # gradients differ, so these may be stages seeded alike
            found, are_replicas = singles, False
        groups += found
    place = {parameter: n for n, parameter in enumerate(parameters)}.__getitem__
    ordered = (sorted(group, key=place) for group in joined(groups, by_name=are_replicas))
    return sorted(ordered, key=lambda group: place(group[0]))


def merged(group: Sequence[Parameter]) -> Parameter:
    gradient = group[0].gradient
    for other in group[1:]:
        gradient = other.gradient.where(_trained(other), gradient)
    parts = [part for each in group for part in each.parts]
    return replace(
        group[0], parts=parts, gradient=gradient, is_guess=any(p.is_guess for p in group)
    )


def _are_one(group: Group, others: Group, by_name: bool) -> bool:
    if {parameter.rank for parameter in group} & {other.rank for other in others}:
        return False
    is_shown = False
    for parameter in group:
        trained = _trained(parameter)
        for other in others:
            both = trained & _trained(other)
            gradient = parameter.gradient[both]
            if not gradient.equal(other.gradient[both]):
                return False
            is_shown = is_shown or bool(gradient.any())
    return is_shown or (by_name and group[0].names == others[0].names)


def _trained(parameter: Parameter) -> Tensor:
    mask = torch.zeros(parameter.numel, dtype=torch.bool)
    for part in (part for part in parameter.parts if part.is_trained):
        mask[part.where] = True
    return mask
