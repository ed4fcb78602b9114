"""Finding the cause of a hang among the events that never happen."""

from pipeproof.check.graph import Graph
from pipeproof.core.columns import where

# Once a cycle is known, at most this many events are visited in search of a shorter one.
SEARCH_BUDGET = 50_000


def blocked_rows(graph: Graph) -> list[int]:
    """The operations that start and never finish: where the ranks would be seen to hang."""
    stuck = graph.sorted.stuck[: 2 * len(graph.program)]
    rows: list[int] = where(stuck[1::2] & ~stuck[0::2]).tolist()
    return rows


def shortest_cycle(graph: Graph, blocked: list[int]) -> list[int]:
    """Events that each wait for the next, from the finish of a blocked operation back to it.

    Every blocked operation must have its partners, so that every wait leads on to another.
    """
    best = _any_cycle(graph, 2 * blocked[0] + 1)
    budget = SEARCH_BUDGET
    finishes = [2 * row + 1 for row in blocked]
    for origin in dict.fromkeys([best[0], *finishes]):
        cycle, visited = _cycle_through(graph, origin, len(best) - 1, budget)
        best, budget = cycle or best, budget - visited
    first = best.index(min(set(best).intersection(finishes)))
    return [event for event in best[first:] + best[:first] if event < 2 * len(graph.program)]


def _stuck_before(graph: Graph, event: int) -> list[int]:
    return [earlier for earlier in graph.predecessors.of(event) if graph.sorted.stuck[earlier]]


def _any_cycle(graph: Graph, event: int) -> list[int]:
    """Follow the waits, and leave a rank only from an operation that has started."""
    path: dict[int, int] = {}
    while event not in path:
        path[event] = len(path)
        earlier = _stuck_before(graph, event)
        event = event - 1 if event % 2 and event - 1 in earlier else min(earlier)
    cycle = list(path)[path[event] :]
    operations = 2 * len(graph.program)
    first = next(
        at
        for at, event in enumerate(cycle)
        if event < operations and event % 2 and not graph.sorted.stuck[event - 1]
    )
    return cycle[first:] + cycle[:first]


def _cycle_through(graph: Graph, origin: int, longest: int, budget: int) -> tuple[list[int], int]:
    """The shortest cycle through an event, if it is short enough, and the events visited."""
    reached_from = {origin: origin}
    level = [origin]
    for _ in range(longest):
        following = []
        for event in level:
            for earlier in _stuck_before(graph, event):
                if earlier == origin:
                    cycle = [event]
                    while cycle[-1] != origin:
                        cycle.append(reached_from[cycle[-1]])
                    return cycle[::-1], len(reached_from)
                if earlier not in reached_from:
                    reached_from[earlier] = event
                    following.append(earlier)
        level = following
        if not level or len(reached_from) > budget:
            break
    return [], len(reached_from)
