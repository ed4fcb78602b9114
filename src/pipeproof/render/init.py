"""What `init` did, and what to do next."""

from pipeproof.gate.init import InitResult
from pipeproof.render.faults import printable

_NEXT = "Next: `pipeproof gate --update` records the baseline. Then commit what was written."


def init_text(result: InitResult) -> str:
    lines = [
        *(f"wrote {path}" for path in result.written),
        *(f"WARNING: {warning}" for warning in result.warnings),
        *(f"note: {note}" for note in result.notes),
        "",
        _NEXT if result.written else "There was nothing to add.",
    ]
    return "\n".join(map(printable, lines))
