"""Where each operation of a timeline is drawn, including those that never happen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from pipeproof.check.result import Span, Timeline
from pipeproof.core.operations import MAIN


@dataclass(frozen=True)
class Layout:
    """`left` and `right` have one entry for each span. Beyond `stop` there is order, not time."""

    left: tuple[float, ...]
    right: tuple[float, ...]
    stop: float  # when the last thing happens
    extent: float
    slot: float  # the width of an operation that never finishes
    lanes: tuple[tuple[int, str], ...]  # (rank, stream), from top to bottom


def lay_out(timeline: Timeline, launch: Sequence[Sequence[int]] | None = None) -> Layout:
    """Operations that never finish queue up after `stop`, in their rank's launch order."""
    spans = timeline.spans
    stop = max((t for span in spans for t in (span.start, span.end) if t is not None), default=0.0)
    slot = _usual_length(spans) or stop / 8 or 1.0
    left = [span.start or 0.0 for span in spans]
    right = [span.end or 0.0 for span in spans]
    for rank, waiting in _unfinished_by_rank(spans).items():
        order = launch[rank] if launch and rank < len(launch) else ()
        turn = {position: n for n, position in enumerate(order)}
        waiting.sort(key=lambda i: turn.get(spans[i].position, spans[i].position))
        for place, index in enumerate(waiting):
            right[index] = stop + (place + 1) * slot
            if spans[index].start is None:
                left[index] = stop + place * slot
    lanes = sorted({(span.rank, span.stream) for span in spans}, key=_lane_order)
    extent = max(right, default=0.0) or slot
    return Layout(tuple(left), tuple(right), stop, extent, slot, tuple(lanes))


def _usual_length(spans: Sequence[Span]) -> float:
    lengths = [
        span.end - span.start
        for span in spans
        if span.op == "compute" and span.start is not None and span.end is not None
    ]
    return median([length for length in lengths if length > 0] or [0.0])


def _unfinished_by_rank(spans: Sequence[Span]) -> dict[int, list[int]]:
    by_rank = defaultdict(list)
    for index, span in enumerate(spans):
        if span.end is None:
            by_rank[span.rank].append(index)
    return by_rank


def _lane_order(lane: tuple[int, str]) -> tuple[int, bool, int, str]:
    rank, stream = lane
    # Shorter names first, so that stream 9-10 comes before 10-11.
    return rank, stream != MAIN, len(stream), stream
