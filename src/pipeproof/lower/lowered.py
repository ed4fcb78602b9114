"""A subject made concrete: its Program, and what that was made from."""

from dataclasses import dataclass

from pipeproof.core.findings import Size
from pipeproof.core.plan import Plan
from pipeproof.core.program import Program

OWN_TRANSFERS = "own"


@dataclass(frozen=True, eq=False)
class Lowered:
    subject: str
    program: Program  # the pipeline alone: one rank for each pipeline rank
    plan: Plan | None = None  # as the subject gave it
    placed: Plan | None = None  # with its transfers, and under `torch` its FSDP actions
    size: Size | None = None
    comms: str | None = None
    machine: str | None = None
    release: str | None = None
    stalled_at: tuple[int, ...] = ()  # rows of `plan` that `torch` placement could not get past
