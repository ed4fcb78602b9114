"""Activations alive over time, and the bound that they are drawn against."""

from collections import defaultdict
from dataclasses import dataclass

from pipeproof.check.result import CheckResult, Timeline

WIDTH, HEIGHT = 240, 80
MOST_PANELS = 128


@dataclass(frozen=True)
class Panel:
    """One rank's chart. Heights are measured down from the top, as SVG does."""

    rank: int
    path: str
    reached: int
    bound: int
    bound_y: float


@dataclass(frozen=True)
class MemoryChart:
    panels: tuple[Panel, ...]
    ranks: int
    top: int
    stop: float
    bound_name: str
    bound_meaning: str


def alive_after(timeline: Timeline) -> dict[int, int]:
    """For each span of a schedule's compute that happens, its rank's activations once it has."""
    alive: dict[int, set[tuple[int | None, int | None]]] = defaultdict(set)
    counts = {}
    spans = timeline.spans
    for index in sorted(range(len(spans)), key=lambda i: spans[i].position):
        span = spans[index]
        if span.op != "compute" or span.end is None or span.action not in ("F", "B", "I", "W"):
            continue
        if span.action == "F":
            alive[span.rank].add((span.stage, span.microbatch))
        elif span.action != "I":
            alive[span.rank].discard((span.stage, span.microbatch))
        counts[index] = len(alive[span.rank])
    return counts


def changes(timeline: Timeline) -> dict[int, list[tuple[float, int]]]:
    """By rank, (time, count). A forward allocates as it starts; a backward frees at its end."""
    by_rank = defaultdict(list)
    for index, count in alive_after(timeline).items():
        span = timeline.spans[index]
        by_rank[span.rank].append(((span.start if span.action == "F" else span.end) or 0.0, count))
    return by_rank


def memory_chart(result: CheckResult, stop: float) -> MemoryChart | None:
    if not result.timeline or not result.peak_activations:
        return None
    by_rank = changes(result.timeline)
    if not by_rank or max(by_rank) >= len(result.peak_activations):
        return None
    bounds, name, meaning = _bound(result, result.peak_activations)
    top = max(*bounds, *(count for points in by_rank.values() for _, count in points), 1)
    panels = tuple(
        Panel(
            rank,
            _path(by_rank[rank], stop or 1.0, top),
            max((count for _, count in by_rank[rank]), default=0),
            bound,
            _y(bound, top),
        )
        for rank, bound in enumerate(bounds[:MOST_PANELS])
    )
    return MemoryChart(panels, len(bounds), top, stop, name, meaning)


def _bound(result: CheckResult, peaks: tuple[int, ...]) -> tuple[tuple[int, ...], str, str]:
    bound = result.peak_bound
    if bound is None or len(bound.peaks) != len(peaks):
        return peaks, "checked peak", "the peak at this size, which says nothing of other sizes"
    if bound.proved:
        return (
            bound.peaks,
            "proved bound",
            "the model's bound, proved for all sizes that it accepts",
        )
    return bound.peaks, "declared bound", "the bound that the model declares; it was not proved"


def _path(points: list[tuple[float, int]], stop: float, top: int) -> str:
    steps = (f"H{WIDTH * (time / stop):.1f}V{_y(count, top):g}" for time, count in points)
    return f"M0 {HEIGHT}{''.join(steps)}H{WIDTH}V{HEIGHT}"


def _y(count: int, top: int) -> float:
    return round(HEIGHT * (1 - count / top), 1)
