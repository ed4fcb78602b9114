"""`paddle:NAME`: the job lists of PaddlePaddle's pipeline scheduler passes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeproof.core.actions import PEER_OFFSET, Action, Kind
from pipeproof.core.errors import InputError, quoted
from pipeproof.core.findings import Size
from pipeproof.core.framework import FrameworkSchedule
from pipeproof.core.machines import MACHINES, Machine
from pipeproof.core.plan import Plan
from pipeproof.sources.frameworks.hosting import imported, on_each_rank, require_one_chunk
from pipeproof.sources.frameworks.paddle_overlap import overlap_backward_with_forward
from pipeproof.sources.frameworks.switches import read_switches

Job = tuple[str, int]  # its type, such as "backward_b1", and its micro-batch
Contents = Mapping[str, Sequence[Kind]]  # what each type of job does

_PASSES = "paddle.distributed.passes"
CHUNKED = ("VPP", "ZBVPP")
WHOLE_JOBS: Contents = {
    "forward": (Kind.RECV_F, Kind.F, Kind.SEND_F),
    "backward": (Kind.RECV_B, Kind.B, Kind.SEND_B),
    "backward_b": (Kind.RECV_B, Kind.I, Kind.SEND_B),
    "backward_w": (Kind.W,),
    "optimizer": (),
    "lr": (),
}
SEPARATE_JOBS: Contents = {
    **WHOLE_JOBS,
    "recv_forward": (Kind.RECV_F,),
    "forward": (Kind.F, Kind.SEND_F),
    "backward": (Kind.RECV_B, Kind.B),
    "send_backward": (Kind.SEND_B,),
}


def load(schedule: str) -> FrameworkSchedule:
    paddle = imported("paddle", "paddle")
    imported("paddle", f"{_PASSES}.pipeline_scheduler_pass")
    paddle.disable_signal_handler()
    release = f"paddlepaddle {paddle.__version__}"
    base = imported("paddle", f"{_PASSES}.pass_base").PassBase
    cls = base._REGISTERED_PASSES.get(f"pipeline_scheduler_{schedule}")
    if cls is None:
        raise InputError(f"{release} has no {schedule} pass")
    # Since 3.0 transfers always overlap, and 1F1B's share one stream, as on `nccl-eager`.
    overlaps = hasattr(cls, "_partial_pir_programs")
    one_stream = schedule == "1F1B" and overlaps
    return FrameworkSchedule(
        f"paddle:{schedule}",
        release,
        _Subject(schedule, release, cls).build,
        default_chunks=2 if schedule in CHUNKED else 1,
        default_machine="nccl-eager" if one_stream else "paddle-overlap" if overlaps else "paddle",
    )


@dataclass(frozen=True)
class _Subject:
    schedule: str
    release: str
    cls: Any

    def build(self, size: Size, machine: Machine, options: Mapping[str, str]) -> Plan:
        switches = self._switches(machine, options)
        if self.schedule not in CHUNKED:
            require_one_chunk(f"paddle:{self.schedule}", size)
        pieces: dict[int, Contents] = {}

        def jobs_of(rank: int) -> list[Job]:
            scheduler = self.cls()
            numbers = {"num_micro_batches": size.microbatches, "vpp_degree": size.chunks}
            for name, value in dict(numbers, pp_degree=size.pp, pp_stage=rank, **switches).items():
                scheduler.set_attr(name, value)
            if switches.get("enable_backward_forward_overlap"):
                pieces[rank] = overlap_backward_with_forward(scheduler)
            if self.schedule == "ZBVPP":
                _assume_no_memory_use(scheduler, size)
            return [(job.type(), job.micro_batch_id()) for job in scheduler._create_job_list()]

        jobs = on_each_rank(self.release, size, jobs_of)
        return plan_of_jobs(jobs, size, pieces.get(0), in_a_v=self.schedule == "ZBVPP")

    def _switches(self, machine: Machine, options: Mapping[str, str]) -> dict[str, Any]:
        examples = {"enable_send_recv_overlap": False}
        if self.schedule == "VPP":
            examples["split_backward"] = False
        if self.schedule == "1F1B":
            examples["enable_backward_forward_overlap"] = False
        switches = read_switches(f"paddle:{self.schedule}", options, examples)
        overlap = switches.get("enable_send_recv_overlap")
        wanted = machine if overlap is None else MACHINES["paddle-overlap" if overlap else "paddle"]
        if machine != wanted:
            raise InputError(
                f"enable_send_recv_overlap only chooses streams, as a machine does: this value is "
                f"--machine {wanted.name}, not {machine.name}"
            )
        if switches.get("enable_backward_forward_overlap") and not hasattr(
            self.cls, "_backward_forward_overlap"
        ):
            raise InputError(
                f"{self.release} accepts enable_backward_forward_overlap, but has no code for it; "
                "2.6.2 and 3.0.0 have"
            )
        return switches


def _assume_no_memory_use(scheduler: Any, size: Size) -> None:
    """What ZBVPP does itself, while it splits a program, when it is given no memory limit."""
    usage = {f"{job}{chunk}": 0 for job in WHOLE_JOBS for chunk in range(size.chunks)}
    scheduler.program_mem_usages = scheduler.program_max_mem_usages = [usage] * size.pp
    scheduler.base_memory = [0] * size.pp


def plan_of_jobs(
    jobs: Sequence[Sequence[Job]],
    size: Size,
    pieces: Contents | None = None,
    *,
    in_a_v: bool = False,
) -> Plan:
    """Where no job is a transfer of its own, the plan has none: they are `adjacent`."""
    separate = any(name.startswith("recv_forward") for row in jobs for name, _ in row)
    contents = {**(SEPARATE_JOBS if separate else WHOLE_JOBS), **(pieces or {})}
    stages = [
        [
            chunk * size.pp + (size.pp - 1 - rank if in_a_v and chunk % 2 else rank)
            for chunk in range(size.chunks)
        ]
        for rank in range(size.pp)
    ]

    def is_listed(kind: Kind, stage: int, rank: int) -> bool:
        if kind not in PEER_OFFSET:
            return True
        peer = stage + PEER_OFFSET[kind]
        remote = 0 <= peer < size.pp * size.chunks and peer not in stages[rank]
        return remote and bool(separate or pieces)

    ranks: list[list[Action]] = [[] for _ in jobs]
    for rank, row in enumerate(jobs):
        for job, microbatch in row:
            match = re.fullmatch(r"(.*?)(\d*)", job)
            if not match or match[1] not in contents:
                raise InputError(f"Paddle's job type {quoted(job)} is not supported")
            stage = stages[rank][int(match[2] or 0)]
            kinds = (kind for kind in contents[match[1]] if is_listed(kind, stage, rank))
            ranks[rank] += [Action(kind, stage, microbatch) for kind in kinds]
    return Plan.from_cells(ranks, size)
