"""What `export` says beside the CSV."""

from pipeproof.commands.export import ExportResult
from pipeproof.render.faults import fault_text, printable

_MOST_RANKS = 8


def export_text(result: ExportResult, written_to: str | None) -> str:
    parts = (
        result.subject,
        result.size,
        result.comms and f"comms={result.comms}",
        result.machine and f"machine={result.machine}",
    )
    setting = ", ".join(str(part) for part in parts if part)
    blocks = [fault_text(fault, setting) for fault in result.faults]
    blocks = blocks or [f"{result.verdict}: {printable(setting)} ({result.basis})"]
    if written_to is None:
        remedy = " --force writes it all the same." if result.csv else ""
        return "\n\n".join([*blocks, f"Nothing was written.{remedy}"])
    lines = [f"Wrote {printable(written_to)}; load it with format={result.format!r}."]
    lines += [
        f"Rank {rank} builds stage{'s' * (len(stages) != 1)} {', '.join(map(str, stages))}."
        for rank, stages in enumerate(result.stages[:_MOST_RANKS])
        if any(len(own) > 1 for own in result.stages)
    ]
    if len(lines) > 1 and len(result.stages) > _MOST_RANKS:
        lines.append("--json lists the stages of every rank.")
    return "\n\n".join([*blocks, "\n".join("  " + line for line in (*lines, *result.notes))])
