"""Record a step that is written with ordinary torch.distributed calls, as a Program.

`compute` and `label` are optional marks. They do nothing outside a recording.
"""

from collections.abc import Callable
from operator import index

from torch import Tensor

from pipeproof.core.actions import COMPUTE, Action, Kind
from pipeproof.core.errors import InputError, Refused, unknown_name
from pipeproof.core.findings import Size
from pipeproof.core.limits import MAX_MICROBATCHES, MAX_STAGES, require_size_within_limits
from pipeproof.core.machines import machine_named
from pipeproof.core.program import Program
from pipeproof.sources.recorder.functions import record_step
from pipeproof.sources.recorder.marks import mark_compute, mark_label

__all__ = ["Refused", "compute", "label", "record"]

_KINDS = {kind.name: kind for kind in COMPUTE}


def record(
    step: Callable[..., object],
    ranks: int,
    *,
    microbatches: int = 1,
    chunks: int = 1,
    machine: str | None = None,
    **arguments: object,
) -> Program:
    """Run `step` on so many ranks, each a process with no GPU, and return what it did.

    `step` gets those of `rank`, `world_size` (or `pp`), `microbatches` and `chunks` that it has
    parameters for, and `arguments`. It may be a closure; each rank gets a copy of what it holds.

    Raises Refused when the step turns the size down with `assert` or `raise`, or uses a buffer
    that is still in transit, and InputError for any other exception in it.
    """
    from pipeproof.commands.check import recorded_program  # the marks need none of the checker

    size = Size(ranks, microbatches, chunks)
    require_size_within_limits(size)
    named = machine_named(machine)
    return recorded_program(record_step(step, size, named.name, arguments), named)


def compute(
    kind: str,
    stage: int | None = None,
    microbatch: int | None = None,
    *,
    reads: object = None,
    writes: object = None,
) -> None:
    """Mark compute that has just run: an action such as `("F", 2, 0)`, or work of any name.

    The kinds of action are F, B, and the halves I and W. `reads` is what it was sent and `writes`
    what it sends on: a tensor, or a list, tuple or dict of them.
    """
    if stage is None and microbatch is None:
        mark_compute(str(kind), reads, writes)
        return
    if kind not in _KINDS:
        raise unknown_name("kind of action", str(kind), _KINDS)
    if stage is None or microbatch is None:
        raise InputError(f"compute({kind!r}, ...) needs both a stage and a micro-batch")
    if not (0 <= index(stage) < MAX_STAGES and 0 <= index(microbatch) < MAX_MICROBATCHES):
        raise InputError(f"stage {stage}, micro-batch {microbatch} is out of range")
    mark_compute(Action(Kind(_KINDS[kind]), index(stage), index(microbatch)), reads, writes)


def label(tensor: Tensor, text: str) -> Tensor:
    """Name what a tensor carries, or is meant to receive, before its transfer. Returns it."""
    mark_label(tensor, str(text))
    return tensor
