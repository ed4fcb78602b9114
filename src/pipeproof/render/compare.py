"""A comparison as a table."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from pipeproof.check.wording import counted
from pipeproof.commands.compare import CompareResult
from pipeproof.commands.ranking import LeftOut, Ranked, choice_name, parts_text
from pipeproof.core.units import format_bytes
from pipeproof.render.faults import aligned, printable


def compare_text(result: CompareResult) -> str:
    size = f"pp={result.pp}, microbatches={numbers_text(result.microbatch_counts)}"
    size += f", {result.modes}" if result.modes else ""
    lines = [f"{result.verdict}: {outcome(result)}, at {size} ({result.basis})"]
    if rows := table_of(result):
        table = aligned([list(rows[0]), *(list(row.values()) for row in rows)], gap=2)
        lines += ["", *("  " + line for line in table)]
    if notes := notes_of(result):
        lines += ["", *("  " + printable(note) for note in notes)]
    if result.left_out:
        reasons = [list(map(printable, row)) for row in reasons_of(result)]
        lines += ["", "Left out:", *("  " + line for line in aligned(reasons, gap=2))]
    return "\n".join(lines)


def outcome(result: CompareResult) -> str:
    """Only a figure that has everything in it, beyond doubt, is said to fit."""
    total = len(result.ranked) + len(result.left_out)
    if not total:
        return "nothing is ranked"
    if result.memory_limit is None:
        limit = ""
    elif "weights" in result.not_checked:
        limit = ", with activations within the limit"
    else:
        limit = (
            " and may be within the limit"
            if result.ranked and result.verdict != "ok"
            else " and fit"
        )
    what = "choices" if result.has_range else "schedules"
    return f"{len(result.ranked)} of {total} {what} are safe{limit}"


def table_of(result: CompareResult) -> list[dict[str, str]]:
    """Each schedule at its best number of micro-batches, in the columns that say something."""
    rows = [
        _row(place, entry, result) for place, entry in enumerate(_firsts(result.ranked), start=1)
    ]
    used = [heading for heading in rows[0] if any(row[heading] for row in rows)] if rows else []
    return [{heading: row[heading] for heading in used} for row in rows]


def notes_of(result: CompareResult) -> list[str]:
    notes = []
    if model := result.model:
        layers = f" and {counted(model.layers, 'layer')}" if model.layers else ""
        notes.append(
            f"{model.name} has {model.parameters:,} parameters in {' and '.join(model.dtypes)}"
            f"{layers}, and is trained with AdamW on micro-batches of {model.batch}."
        )
    over = [entry.figures for entry in result.left_out if entry.figures]
    shown = result.ranked[0] if result.ranked else min(over, key=lambda e: e.memory, default=None)
    if shown and shown.rank_bytes and len(shown.parts) > 1:
        rank = shown.rank_bytes.index(max(shown.rank_bytes))
        name = choice_name(shown, sized=result.has_range)
        which = name if result.ranked else f"{name}, which needs least"
        notes.append(f"With {which}, rank {rank} holds {parts_text(shown)}.")
    if result.ranked and result.has_range:
        notes.append("Each schedule is shown at its best number of micro-batches.")
    if result.ranked:
        notes.append("Activations are counted in micro-batches of one rank's share of the network.")
    return [*notes, *result.notes]


def reasons_of(result: CompareResult) -> list[tuple[str, str]]:
    """Sizes of a schedule that are left out for one kind of reason share the first one's line."""
    groups: dict[tuple[str, str], list[LeftOut]] = {}
    for entry in result.left_out:
        groups.setdefault((entry.name, entry.reason.partition(":")[0]), []).append(entry)
    if not result.has_range:
        return [(entries[0].name, entries[0].reason) for entries in groups.values()]
    rows = []
    for (name, _), entries in groups.items():
        counts = [entry.size.microbatches for entry in entries]
        at = f" (at {counts[0]})" if len({entry.reason for entry in entries}) > 1 else ""
        rows.append((f"{name} at {numbers_text(counts)}", entries[0].reason + at))
    return rows


def numbers_text(numbers: Sequence[int]) -> str:
    """As a range is typed, or else in short."""
    if len(numbers) > 2 and len({b - a for a, b in pairwise(numbers)}) == 1:
        step = numbers[1] - numbers[0]
        return f"{numbers[0]}..{numbers[-1]}" + (f":{step}" if step > 1 else "")
    if len(numbers) > 5:
        return f"{','.join(map(str, numbers[:3]))} and {len(numbers) - 3} more"
    return ",".join(map(str, numbers))


def layers_text(entry: Ranked) -> str:
    return " or ".join(map(str, sorted(set(entry.layers or ()))))


def _firsts(entries: Iterable[Ranked]) -> list[Ranked]:
    firsts: dict[str, Ranked] = {}
    for entry in entries:
        firsts.setdefault(entry.name, entry)
    return list(firsts.values())


def _row(place: int, entry: Ranked, result: CompareResult) -> dict[str, str]:
    ranged = result.has_range
    return {
        "#": str(place),
        "schedule": printable(entry.name),
        "micro-batches": str(entry.size.microbatches) if ranged else "",
        "layers": layers_text(entry),
        "sample time": f"{entry.sample_time:.5g}" if ranged else "",
        "step time": "" if ranged else f"{entry.step_time:.6g}",
        "bubble": f"{entry.bubble_share:.1%}",
        "activations": f"{entry.peak_shares:.6g}",
        "memory": "" if entry.peak_bytes is None else format_bytes(entry.peak_bytes),
        "comms": entry.comms or "",
        "machine": entry.machine or "",
        "beaten by": printable(entry.beaten_by or ""),
    }
