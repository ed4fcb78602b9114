"""Topological sorting that also says which events can never happen."""

from dataclasses import dataclass

import numpy as np

from pipeproof.core.columns import Flags, Ints, where

# Below this many edges, plain Python is done before scipy would have been imported.
SCIPY_FROM_EDGES = 400_000


@dataclass(frozen=True, eq=False)
class Sorted:
    order: Ints  # the events that happen, each after all that it waits for
    stuck: Flags  # for each event: it never happens


@dataclass(frozen=True, eq=False)
class Adjacency:
    starts: Ints
    targets: Ints

    def of(self, node: int) -> list[int]:
        neighbours: list[int] = self.targets[self.starts[node] : self.starts[node + 1]].tolist()
        return neighbours


def adjacency(nodes: int, sources: Ints, targets: Ints) -> Adjacency:
    if len(sources) >= SCIPY_FROM_EDGES:
        from scipy.sparse import csr_array

        matrix = csr_array((np.ones(len(sources), bool), (sources, targets)), (nodes, nodes))
        return Adjacency(matrix.indptr, matrix.indices)
    starts = np.concatenate(([0], np.cumsum(np.bincount(sources, minlength=nodes))))
    return Adjacency(starts, targets[np.argsort(sources, kind="stable")])


def sort_events(events: int, before: Ints, after: Ints, never: Ints) -> Sorted:
    successors = adjacency(events, before, after)
    if len(before) >= SCIPY_FROM_EDGES:
        return _by_components(successors, never)
    return _by_counting(successors, never)


def _by_counting(successors: Adjacency, never: Ints) -> Sorted:
    events = len(successors.starts) - 1
    awaited = np.bincount(np.concatenate((successors.targets, never)), minlength=events)
    order = where(awaited == 0).tolist()
    left, starts, targets = (
        awaited.tolist(),
        successors.starts.tolist(),
        successors.targets.tolist(),
    )
    for event in order:
        for later in targets[starts[event] : starts[event + 1]]:
            left[later] -= 1
            if not left[later]:
                order.append(later)
    return Sorted(np.array(order, np.int32), np.array(left, np.int32) > 0)


def _by_components(successors: Adjacency, never: Ints) -> Sorted:
    from scipy.sparse.csgraph import breadth_first_order, connected_components

    events = len(successors.starts) - 1
    count, component = connected_components(_matrix(successors), connection="strong")
    stuck = np.zeros(events + 1, bool)
    if count < events or len(never):
        # What is stuck is what one more event reaches, that leads to every cycle and dead end.
        causes = np.concatenate((where(np.bincount(component).take(component) > 1), never))
        targets = np.concatenate((successors.targets, causes))
        extended = Adjacency(np.append(successors.starts, np.int32(len(targets))), targets)
        stuck[breadth_first_order(_matrix(extended), events, return_predecessors=False)] = True
    # scipy numbers components in reverse topological order. It does not promise to, but the
    # certificate's verifier would notice.
    by_component = np.empty(count, np.int32)
    by_component[component] = np.arange(events, dtype=np.int32)
    order = by_component[::-1]
    return Sorted(order[~stuck.take(order)], stuck[:events])


def _matrix(graph: Adjacency) -> object:
    from scipy.sparse import csr_array

    nodes = len(graph.starts) - 1
    weights = np.broadcast_to(1.0, len(graph.targets))
    return csr_array((weights, graph.targets, graph.starts), (nodes, nodes))
