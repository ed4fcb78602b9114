"""What the result says of code that ran: its memory, and what the verdict leans on."""

from dataclasses import replace

import numpy as np

from pipeproof.check.memory import counts_gpu_only, over_limit, peak_activations_of, peaks_of
from pipeproof.check.result import CheckResult
from pipeproof.check.wording import counted
from pipeproof.core.calls import Calls
from pipeproof.core.machines import LARGEST_HEADER
from pipeproof.core.units import format_bytes
from pipeproof.lower.calls.routing import Routed

_LEFT_OUT = (
    "the allocator's slack and fragmentation, blocks that wait for another stream, workspaces, "
    "NCCL's buffers and the CUDA context. The operators are the CPU's, and a fused CUDA kernel "
    "may keep less"
)


def with_memory(result: CheckResult, calls: Calls, limit: int | None) -> CheckResult:
    peaks = peaks_of(calls)
    faults = result.faults + (() if limit is None else over_limit(peaks, limit))
    counted_are = "on the GPU" if counts_gpu_only(calls) else "all, since none is on a GPU"
    note = f"Peak memory counts tensors ({counted_are}). It leaves out {_LEFT_OUT}."
    return replace(
        result,
        verdict="fault" if faults else result.verdict,
        faults=faults,
        peak_activations=result.peak_activations or peak_activations_of(calls),
        peak_bytes=tuple(peak.bytes for peak in peaks),
        memory=peaks,
        notes=(*result.notes, note),
    )


def with_assumptions(result: CheckResult, calls: Calls, routed: Routed) -> CheckResult:
    slack = routed.program.transfers.slack
    headers = 0 if slack is None else int(np.count_nonzero(slack > 0))
    notes = []
    if slack is not None and headers:
        notes.append(
            f"{counted(headers, 'send')} of at most {format_bytes(LARGEST_HEADER)} of integers "
            f"may end before the receive starts, {slack.max()} to a link. NCCL does so, but does "
            "not promise it; --buffer 0 checks without."
        )
    if others := [machine.name for machine in routed.machines[1:]]:
        notes.append(f"Groups that ask for another backend are judged on {' and '.join(others)}.")
    if not calls.stand_ins:
        stopped = any(rank.ending != "finished" for rank in calls.ranks)
        steps = f" after {counted(calls.steps, 'optimizer step')}" if calls.steps else ""
        how_far = ("until it was stopped" if stopped else "to its end") + steps
        notes.append(f"This covers the path that the code took with these arguments, {how_far}.")
    if routed.freed_sends and not calls.stand_ins:
        at = f", first at {routed.freed_sends[0]}" if routed.freed_sends[0] else ""
        notes.append(
            "`.data =`, `set_` or `resize_` frees the buffer of "
            f"{counted(len(routed.freed_sends), 'send')} before its wait(){at}. That is taken as "
            "safe, since PyTorch calls `record_stream` on it. Yet Megatron-LM reports corrupted "
            "activations from this (its pull request 4047), and now waits first."
        )
    if routed.posted_ahead:
        ahead = counted(routed.posted_ahead, "receive")
        notes.append(f"Left open for a step that was not recorded: {ahead}.")
    if routed.unvouched and not calls.stand_ins and result.verdict == "ok":
        notes.append(
            f"Neither a mark nor the autograd graph tells what is in "
            f"{counted(routed.unvouched, 'message')}, so one of the same size would pass as well."
        )
    return replace(result, buffered_headers=headers, notes=(*result.notes, *notes))


def left_unchecked(calls: Calls, routed: Routed) -> list[str | bool]:
    if calls.stand_ins:
        return ["hazards"]
    return [
        "other-paths",
        calls.shapes_only and "values",
        bool(routed.unvouched) and "pairing",
        routed.threaded and "locks",
    ]
