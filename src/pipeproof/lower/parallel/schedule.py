"""The order of compute of any subject that has one."""

import numpy as np

from pipeproof.core.actions import COMPUTE, FSDP
from pipeproof.core.plan import Plan
from pipeproof.lower.lowered import Lowered


def schedule_of(lowered: Lowered) -> Plan | None:
    """The plan with its FSDP actions, or the computes of a recorded program that names them."""
    if lowered.plan is not None and lowered.plan.actions.are(*FSDP).any():
        return lowered.plan  # placement would put PyTorch's FSDP actions where the user's were
    if lowered.placed is not None:
        return lowered.placed
    program = lowered.program
    rows = np.flatnonzero(program.actions.are(*COMPUTE))
    if not len(rows):
        return None
    return Plan.from_columns(
        np.searchsorted(rows, program.rank_start),
        program.actions.take(rows),
        places=program.places.take(rows) if program.places else None,
        size=lowered.size,
    )
