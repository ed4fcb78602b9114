"""A timeline as the columns that the page's script draws."""

from collections.abc import Sequence

from pipeproof.check.result import Span, Timeline
from pipeproof.core.findings import Fault, Step
from pipeproof.render.faults import printable
from pipeproof.render.html.memory import alive_after
from pipeproof.render.timeline_layout import Layout

FINISHES, HANGS, NEVER_STARTS = range(3)


def timeline_data(timeline: Timeline, layout: Layout, faults: Sequence[Fault]) -> dict[str, object]:
    spans = timeline.spans
    lane_numbers = {lane: n for n, lane in enumerate(layout.lanes)}
    alive = alive_after(timeline)
    return {
        "lanes": [(rank, printable(stream)) for rank, stream in layout.lanes],
        "stop": layout.stop,
        "extent": layout.extent,
        "slot": layout.slot,
        "lane": [lane_numbers[span.rank, span.stream] for span in spans],
        "position": [span.position for span in spans],
        "look": [look(span) for span in spans],
        "label": [printable(span.label) for span in spans],
        "left": list(map(_short, layout.left)),
        "right": list(map(_short, layout.right)),
        "fate": [_fate(span) for span in spans],
        "stage": [span.stage for span in spans],
        "microbatch": [span.microbatch for span in spans],
        "alive": [alive.get(index) for index in range(len(spans))],
        "messages": timeline.messages,
        "faults": _marks(spans, faults),
    }


def look(span: Span) -> str:
    """The entry of the legend that a span is drawn as."""
    if span.op == "compute" and span.action in ("F", "B", "I", "W"):
        return span.action
    return span.op


def _fate(span: Span) -> int:
    if span.end is not None:
        return FINISHES
    return NEVER_STARTS if span.start is None else HANGS


def _marks(spans: Sequence[Span], faults: Sequence[Fault]) -> list[dict[str, object]]:
    """For each fault, its steps that lie on the timeline, numbered as in the fault's table."""
    index: dict[tuple[int, int | None], int] = {
        (span.rank, span.position): n for n, span in enumerate(spans if faults else ())
    }
    marks: list[dict[str, object]] = []
    for fault in faults:
        steps = [
            {
                "number": number,
                "span": index[step.rank, step.position],
                "reason": printable(step.reason),
            }
            for number, step in enumerate(fault.steps, 1)
            if (step.rank, step.position) in index
        ]
        # A fault among the modes' collectives counts positions in a larger program than this.
        if not all(_is_same(step, spans, index) for step in fault.steps):
            steps = []
        marks.append({"kind": fault.kind, "steps": steps, "closed": _is_cycle(fault)})
    return marks


def _is_same(step: Step, spans: Sequence[Span], index: dict[tuple[int, int | None], int]) -> bool:
    if step.position is None:
        return True
    found = index.get((step.rank, step.position))
    return found is not None and spans[found].label == step.operation


def _is_cycle(fault: Fault) -> bool:
    """A cycle's last step leads back to its first; a chain ends at a missing partner."""
    if fault.kind != "deadlock" or len(fault.steps) < 2:
        return False
    return fault.steps[0].operation in fault.steps[-1].reason


def _short(time: float) -> float:
    return int(time) if float(time).is_integer() else float(f"{time:.12g}")
