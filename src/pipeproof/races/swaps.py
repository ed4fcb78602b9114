"""Whether the order of launch can change what a channel carries.

Two operations that nothing orders are neighbours in some launch, and may be swapped there. Any
launch can be turned into any other by such swaps. So an end carries the same labels in every launch
exactly when each unordered pair on it commutes. Ranks launch independently, so if one end can
carry two sequences, one of them differs from what the other end carries as listed.
"""

from collections.abc import Hashable, Iterator

from pipeproof.races.channels import End
from pipeproof.races.graph import RankGraph
from pipeproof.races.launches import launch_by


def unordered_pair(graph: RankGraph, end: End) -> tuple[int, int] | None:
    """Two operations, as listed, whose swap changes what the end carries."""
    if graph.communicates_in_one_order:
        return None
    earlier = 0
    by_root: dict[tuple[Hashable, ...], int] = {}
    for op, word in end.words().items():
        root = root_of(word)
        rivals = earlier & ~by_root.get(root, 0) & ~graph.ancestors[op]
        if rivals:
            return rivals.bit_length() - 1, op
        earlier |= 1 << op
        by_root[root] = by_root.get(root, 0) | 1 << op
    return None


def root_of(word: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """The shortest word that this one repeats. Two words commute when they have one root."""
    lengths = (n for n in range(1, len(word) + 1) if len(word) % n == 0)
    return next(word[:n] for n in lengths if word[:n] * (len(word) // n) == word)


def swapped_orders(graph: RankGraph, first: int, second: int) -> Iterator[tuple[int, ...]]:
    """Launch orders of one rank. The last two differ only by the swap of this unordered pair."""
    yield launch_by(graph, range(len(graph)), also=[(second, first)])
    needed = graph.ancestors[first] | graph.ancestors[second]
    head = [op for op in range(second) if needed >> op & 1]
    tail = sorted(set(range(len(graph))) - {*head, first, second})
    yield (*head, second, first, *tail)
    yield (*head, first, second, *tail)
