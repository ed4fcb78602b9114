"""What `init` did, and what to do next."""

from pipeproof.gate.init import InitResult
from pipeproof.render.faults import printable

_NEXT = "Next: `pipeproof gate --update` records the baseline. Then commit what was written."
_PROPOSED = "Found, and not run. Pick one, with a network and a number of ranks that suit a CPU:"
_MOST_PROPOSALS = 12


def init_text(result: InitResult) -> str:
    lines = [
        *(f"wrote {path}" for path in result.written),
        *(f"WARNING: {warning}" for warning in result.warnings),
        *(f"note: {note}" for note in result.notes),
    ]
    proposed = [_PROPOSED] * bool(result.proposals)
    for proposal in result.proposals[:_MOST_PROPOSALS]:
        proposed += [f"  # {proposal.place} {proposal.remark}".rstrip(), f"  {proposal.command}"]
    if len(result.proposals) > _MOST_PROPOSALS:
        proposed.append(f"  # --json lists all {len(result.proposals):,}.")
    nothing = "Nothing was written." if result.proposals else "There was nothing to add."
    blocks = (lines, proposed, [_NEXT if result.written else nothing])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)
