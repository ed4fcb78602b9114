"""The grammar of one cell of a PyTorch schedule CSV."""

import re

from pipeproof.core.actions import COMPUTE, FSDP, Action, Kind
from pipeproof.core.errors import InputError, quoted
from pipeproof.core.findings import Place
from pipeproof.core.limits import MAX_MICROBATCHES, MAX_STAGES

CELL_KINDS = {kind.name: kind for kind in Kind if kind != Kind.OPTIMIZER}
OVERLAP = "OVERLAP_F_B"

OLD_DIALECT = (
    "this is PyTorch's old BW dialect, in which BW is a whole backward and B only its input half; "
    "write I for each B, and then B for each BW"
)

_ACTION = re.compile(r"([0-9]+)([A-Z_]+)([0-9]*)")
_OVERLAP = re.compile(rf"\(([^()]*)\)\s*{OVERLAP}")


def parse_cell(text: str, place: Place) -> tuple[Action, ...]:
    """The action in a stripped, upper-case cell, or the parts of an overlapped one."""
    overlapped = _OVERLAP.fullmatch(text)
    if not overlapped:
        return (_parse_action(text, place),)
    parts = tuple(_parse_action(part.strip(), place) for part in overlapped[1].split(";"))
    if any(part.kind not in COMPUTE for part in parts):
        raise InputError(f"the parts of an {OVERLAP} cell must be F, B, I or W actions", place)
    return parts


def _parse_action(text: str, place: Place) -> Action:
    match = _ACTION.fullmatch(text)
    if match and match[2] == "BW":
        raise InputError(f"{quoted(text)}: {OLD_DIALECT}", place)
    if not match or match[2] not in CELL_KINDS:
        raise InputError(
            f"{quoted(text)} is not an action; write a stage, a kind and a micro-batch, such as "
            f"0F1, 2SEND_B3, 0UNSHARD or (0F3;3B1){OVERLAP}",
            place,
        )
    kind = CELL_KINDS[match[2]]
    if (kind in FSDP) == bool(match[3]):
        need = "takes no" if kind in FSDP else "needs a"
        raise InputError(f"{quoted(text)}: {kind.name} {need} micro-batch", place)
    stage = _index(match[1], MAX_STAGES, "stages", text, place)
    if kind in FSDP:
        return Action(kind, stage)
    return Action(kind, stage, _index(match[3], MAX_MICROBATCHES, "micro-batches", text, place))


def _index(digits: str, limit: int, what: str, text: str, place: Place) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > len(str(limit)) or int(digits) >= limit:
        raise InputError(f"{quoted(text)} is beyond the limit of {limit:,} {what}", place)
    return int(digits)
