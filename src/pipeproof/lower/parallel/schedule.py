"""The order of compute of any subject that has one."""

from pipeproof.core.actions import FSDP
from pipeproof.core.plan import Plan
from pipeproof.lower.lowered import Lowered


def schedule_of(lowered: Lowered) -> Plan | None:
    """The plan with its FSDP actions, or the computes of a recorded program that names them."""
    if lowered.plan is not None and lowered.plan.actions.are(*FSDP).any():
        return lowered.plan  # placement would put PyTorch's FSDP actions where the user's were
    return lowered.recorded_plan() if lowered.placed is None else lowered.placed
