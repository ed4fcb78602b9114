"""`deepspeed:TrainSchedule`: its instructions, carried out as DeepSpeed's PipelineEngine would."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pipeproof.core.actions import Action, Kind
from pipeproof.core.call_writer import CallWriter
from pipeproof.core.calls import (
    DEFAULT_STREAM,
    Calls,
    Group,
    Mark,
    Part,
    Payload,
    RankCalls,
    Region,
)
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from pipeproof.core.framework import FrameworkSchedule
from pipeproof.core.machines import Machine
from pipeproof.sources.frameworks.hosting import folder_of, on_each_rank, require_one_chunk
from pipeproof.sources.frameworks.isolated import IsolatedPackage
from pipeproof.sources.frameworks.switches import read_switches

_SCHEDULE = "deepspeed.runtime.pipe.schedule"
# Whether it sends, where its peer is, and the buffer that it uses. An input's gradient lives on
# the input, and all received gradients share one buffer.
_TRANSFERS = {
    "RecvActivation": (False, -1, "input"),
    "SendActivation": (True, 1, "output"),
    "RecvGrad": (False, 1, "gradient"),
    "SendGrad": (True, -1, "input"),
}
_TENSOR = Payload(1, "float32")
_OUTSIDE_THE_PIPELINE = ("LoadMicroBatch", "ReduceTiedGrads", "ReduceGrads", "OptimizerStep")


def load(schedule: str) -> FrameworkSchedule:
    name = f"deepspeed:{schedule}"
    release, module = schedule_module()

    def build(size: Size, machine: Machine, options: Mapping[str, str]) -> Calls:
        read_switches(name, options, {})
        require_one_chunk(name, size)

        def run(rank: int) -> RankCalls:
            steps = getattr(module, schedule)(size.microbatches, size.pp, rank).steps()
            return carry_out((i for step in steps for i in step), rank, size.pp)

        return Calls(tuple(on_each_rank(release, size, run)), stand_ins=True)

    return FrameworkSchedule(name, release, build)


@cache
def schedule_module() -> tuple[str, Any]:
    folder = folder_of("deepspeed", "runtime/pipe/schedule.py")
    info = folder / "git_version_info_installed.py"
    version = re.search(r"version='([^'+]+)", info.read_text("utf-8") if info.is_file() else "")
    release = f"deepspeed {version[1] if version else '(from source)'}"
    return release, IsolatedPackage(folder, release, [_SCHEDULE], {}).module(_SCHEDULE)


def carry_out(instructions: Iterable[Any], rank: int, ranks: int) -> RankCalls:
    """Instructions name buffers, so a micro-batch is followed from buffer to buffer."""
    writer = CallWriter()
    world = writer.group(Group("0", tuple(range(ranks)), is_default=True))

    @cache
    def buffer(role: str, slot: int | None) -> Region:
        return Region(writer.allocate(_TENSOR.width, True, DEFAULT_STREAM), 0, _TENSOR.width)

    forwards = 0
    microbatch_in: dict[int, int] = {}
    for instruction in instructions:
        name, slot = type(instruction).__name__, getattr(instruction, "buffer_id", 0)
        if name in _TRANSFERS:
            sends, offset, role = _TRANSFERS[name]
            used = buffer(role, None if role == "gradient" else slot)
            part = Part(sends, rank + offset, _TENSOR, used)
            writer.wait(writer.transfers(world, [part]))  # it uses send and recv
        elif name == "ForwardPass":
            forward = Action(Kind.F, rank, forwards)
            writer.mark(Mark(forward, (buffer("input", slot),), (buffer("output", slot),)))
            microbatch_in[slot] = forwards
            forwards += 1
        elif name == "BackwardPass":
            backward = Action(Kind.B, rank, microbatch_in[slot])
            writer.mark(Mark(backward, (buffer("gradient", None),), (buffer("input", slot),)))
        elif name not in _OUTSIDE_THE_PIPELINE:
            raise InputError(f"DeepSpeed's instruction {name} is not supported")
    return writer.finish()
