"""What the dependency after an averaging reduce saves on a rank that does not own the bucket."""

from dataclasses import replace

from pipeproof.core.findings import Basis, Fault
from pipeproof.core.op_lists import OpList
from pipeproof.core.passes import Pass
from pipeproof.core.program import Order
from pipeproof.core.step import Step
from pipeproof.core.theorem import Theorem
from pipeproof.prove.sharded.verdicts import refuted, shown
from pipeproof.races.memory import worst_memory
from pipeproof.repair.rules import apply_pass
from pipeproof.sources.paddle_ops import program_of

_SETTING = {"stage": 2, "amp": "off", "clip": False, "average": True}
_MOST_BUCKETS = 6


def averaging_saves_memory(name: str, step: Step, model: Pass, seconds: float) -> Theorem:
    theorem = Theorem(
        name,
        "In listed order, a rank can hold all n gradient buckets that it does not own while their "
        "averaging reduces lag. With a nop on the compute stream after each, it holds one. Under "
        "`chained` the nop may be launched late, and the worst case stays n.",
        "unknown",
        f"2 ranks, and up to {_MOST_BUCKETS} buckets",
        (
            "The reduces have a stream of their own, and the other rank owns every bucket.",
            "A bucket is freed when its last user finishes; the allocator is not modelled.",
        ),
        Basis.CHECKED,
    )
    for buckets in range(1, _MOST_BUCKETS + 1):
        before = [_overlapped(step.op_list(_SETTING, [1] * buckets, r, 2), buckets) for r in (0, 1)]
        after = [apply_pass(model, op_list) for op_list in before]
        cases: list[tuple[list[OpList], Order, int]] = [
            (before, "listed", buckets),
            (after, "listed", 1),
            (after, "chained", buckets),
        ]
        for lists, order, expected in cases:
            memory = worst_memory(replace(program_of(lists), order=order), seconds, ranks=[0])
            if not memory.exact[0]:
                return shown(theorem, f"Not established: only a bound at {buckets} buckets.")
            if memory.peak_bytes[0] != expected:
                message = (
                    f"{memory.peak_bytes[0]} of {buckets} buckets under {order}, not {expected}"
                )
                return refuted(theorem, Fault("memory", message))
    return replace(theorem, verdict="ok")


def _overlapped(op_list: OpList, buckets: int) -> OpList:
    ops = tuple(op if op.ring is None else replace(op, stream="comm") for op in op_list.ops)
    return replace(op_list, ops=ops, sizes={f"grad{bucket}": 1 for bucket in range(buckets)})
