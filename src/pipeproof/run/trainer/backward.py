"""A backward pass, whole or in two halves."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, Node, get_gradient_edge

Gradients = list[Tensor | None]


def gradients_of(
    roots: Sequence[Tensor | GradientEdge],
    seeds: Sequence[Tensor],
    wanted: Sequence[Tensor | GradientEdge],
    keep_graph: bool = False,
) -> Gradients:
    """None for what the roots do not depend on."""
    if not roots or not wanted:
        return [None] * len(wanted)
    return list(torch.autograd.grad(roots, wanted, seeds, keep_graph, allow_unused=True))  # type: ignore[arg-type]


class SplitBackward:
    """I walks from the outputs to the inputs. W computes only what branches off to the weights.

    A fork is a node on the way to the inputs that also leads to weights, as a matrix product does.
    I keeps the gradient that enters each fork, and W starts from there, so no work is done twice.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
    ) -> None:
        self._outputs, self._seeds = outputs, seeds
        self._inputs, self._weights = inputs, weights
        self._roots = [get_gradient_edge(output) for output in outputs]
        parents = _parents(root.node for root in self._roots)
        self._on_path = _reaching(parents, (get_gradient_edge(x).node for x in inputs))
        self._branches: dict[Node, list[GradientEdge]] = {}
        entangled = []
        for node in parents.keys() - self._on_path:
            forks = [(parent, slot) for parent, slot in parents[node] if parent in self._on_path]
            if forks and len(parents[node]) > 1:
                entangled.append(node)
            elif forks:
                self._branches.setdefault(forks[0][0], []).append(GradientEdge(node, forks[0][1]))
        # From one of its forks, W would also reach a weight through the others, and count them
        # twice. So a weight that several nodes use directly gets its gradient in I.
        below = _parents(entangled)
        self._early = [n for n, w in enumerate(weights) if get_gradient_edge(w).node in below]
        self._forks = [node for node in parents if node in self._branches]
        self._entering: dict[int, Sequence[Tensor | None]] = {}
        self._found: dict[int, Tensor | None] = {}

    def input_half(self) -> Gradients:
        hooks = [
            fork.register_prehook(partial(self._entering.__setitem__, n))
            for n, fork in enumerate(self._forks)
        ]
        wanted = [*self._inputs, *(self._weights[n] for n in self._early)]
        found = gradients_of(self._outputs, self._seeds, wanted, keep_graph=True)
        for hook in hooks:
            hook.remove()
        self._found = dict(zip(self._early, found[len(self._inputs) :], strict=True))
        return found[: len(self._inputs)]

    def weight_half(self) -> Gradients:
        starts: list[tuple[GradientEdge, Tensor | None]] = [
            (root, seed)
            for root, seed in zip(self._roots, self._seeds, strict=True)
            if root.node not in self._on_path
        ]
        for n, fork in enumerate(self._forks):
            entering = [
                (GradientEdge(fork, slot), gradient)
                for slot, gradient in enumerate(self._entering.get(n, ()))
            ]
            branches = self._branches[fork]
            starts += zip(branches, _onwards(entering, branches), strict=True)
        late = [n for n in range(len(self._weights)) if n not in self._found]
        found = _onwards(starts, [self._weights[n] for n in late])
        self._found.update(zip(late, found, strict=True))
        return [self._found[n] for n in range(len(self._weights))]


def _onwards(
    starts: Sequence[tuple[GradientEdge, Tensor | None]], wanted: Sequence[Tensor | GradientEdge]
) -> Gradients:
    live = [(edge, gradient) for edge, gradient in starts if gradient is not None]
    return gradients_of([edge for edge, _ in live], [g for _, g in live], wanted, keep_graph=True)


def _parents(roots: Iterable[Node]) -> dict[Node, list[tuple[Node, int]]]:
    """Every node below the roots, with the nodes that feed it and the slots that they feed."""
    parents: dict[Node, list[tuple[Node, int]]] = {root: [] for root in roots}
    unseen = list(parents)
    while unseen:
        node = unseen.pop()
        for child, slot in node.next_functions:
            if child is not None:
                if child not in parents:
                    unseen.append(child)
                parents.setdefault(child, []).append((node, slot))
    return parents


def _reaching(parents: dict[Node, list[tuple[Node, int]]], targets: Iterable[Node]) -> set[Node]:
    unseen = [target for target in targets if target in parents]
    found = set(unseen)
    while unseen:
        above = {parent for parent, _ in parents[unseen.pop()]} - found
        found |= above
        unseen += above
    return found
