"""`megatron:1f1b` and `megatron:interleaved`, recorded with Megatron's own P2PCommunicator."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

from pipeproof.core.actions import Action, Kind
from pipeproof.core.calls import Calls
from pipeproof.core.errors import InputError, Refused
from pipeproof.core.findings import Fault, Size
from pipeproof.core.framework import FrameworkSchedule
from pipeproof.core.machines import Machine
from pipeproof.sources.frameworks.hosting import folder_of, imported, quietly, require_one_chunk
from pipeproof.sources.frameworks.isolated import IsolatedPackage
from pipeproof.sources.frameworks.switches import read_switches
from pipeproof.sources.recorder.job import Function, Job
from pipeproof.sources.recorder.launch import launch
from pipeproof.sources.recorder.outcome import failed_midway, raise_own, refusal

SCHEDULES = "megatron.core.pipeline_parallel.schedules"
P2P = "megatron.core.pipeline_parallel.p2p_communication"
CONFIG = "megatron.core.model_parallel_config"
GROUPS = "megatron.core.process_groups_config"
_REAL = (
    SCHEDULES,
    P2P,
    CONFIG,
    GROUPS,
    "megatron.core.pipeline_parallel.utils",
    "megatron.core.tensor_parallel.gtp_parallel_layout",  # since 0.20
)
SWITCHES = {
    "batch_p2p_comm": True,
    "batch_p2p_sync": True,
    "overlap_p2p_comm": False,
    "overlap_p2p_comm_warmup_flush": False,
    "variable_seq_lengths": False,
    "deallocate_pipeline_outputs": False,
    "microbatch_group_size_per_vp_stage": 0,
}
# Fields of TransformerConfig that the schedules read.
MODEL_FIELDS = {"hidden_size": 1, "fine_grained_activation_offloading": False}


def load(schedule: str) -> FrameworkSchedule:
    release = _release()
    interleaved = schedule == "interleaved"
    build = partial(_build, f"megatron:{schedule}", interleaved)
    return FrameworkSchedule(f"megatron:{schedule}", release, build, 2 if interleaved else 1)


def _folder() -> Path:
    return folder_of("megatron", "core/pipeline_parallel/schedules.py")


def _release() -> str:
    info = (_folder() / "core/package_info.py").read_text("utf-8")
    version = ".".join(re.findall(r"^(?:MAJOR|MINOR|PATCH) = (\d+)", info, re.MULTILINE))
    return f"megatron-core {version}"


@cache
def isolated_package() -> tuple[str, IsolatedPackage]:
    folder, release = _folder(), _release()
    imported("torch", "torch")
    stand_ins = {
        "get_model_config": lambda chunk: chunk.config,
        "get_model_type": lambda chunk: None,
        "get_pg_rank": lambda group: group.rank(),
        "get_pg_size": lambda group: group.size(),
        "nvtx_range_push": lambda *_, **__: None,
        "nvtx_range_pop": lambda *_, **__: None,
        "nvtx_decorator": lambda *_, **__: _unchanged,
        "trace_fn": lambda *_, **__: _unchanged,
        "experimental_api": _unchanged,
        "internal_api": _unchanged,
    }
    package = IsolatedPackage(folder, release, _REAL, stand_ins)
    with quietly():
        for name in (SCHEDULES, P2P, CONFIG, GROUPS):
            package.module(name)
    return release, package


def _unchanged(decorated: object) -> object:
    return decorated


def _build(
    name: str, interleaved: bool, size: Size, machine: Machine, options: Mapping[str, str]
) -> Calls:
    switches = read_switches(name, options, SWITCHES)
    if not interleaved:
        require_one_chunk(name, size)
    elif size.pp < 2 or size.chunks < 2:
        message = "Megatron interleaves only with at least 2 ranks and 2 chunks"
        raise Refused(Fault("refused", message, size=size))
    release = _release()
    step = Function(partial(_step, interleaved, size, switches), name)
    job = Job(step, size.pp, None, machine=machine.name, reuse=True, passed=_only_passes_on)
    # Only the shapes that ranks exchange bear on what they do.
    recording = launch(replace(job, in_turn=not switches.get("variable_seq_lengths")))
    raise_own(recording)
    if recording.raised:
        raise refusal(release, size, recording.raised, midway=failed_midway(recording))
    return replace(recording.calls, stand_ins=True, about="")


def _step(interleaved: bool, size: Size, given: dict[str, Any], rank: int) -> None:
    import torch

    release, package = isolated_package()
    known = {field.name for field in fields(package.module(CONFIG).ModelParallelConfig)}
    if lacking := given.keys() - known:
        raise InputError(f"{release} has no switch {min(lacking)}")
    # Megatron's training script derives the one from the other in the same way.
    overlaps = given.get("overlap_p2p_comm", given.get("overlap_p2p_comm_warmup_flush", False))
    switches = {"overlap_p2p_comm": overlaps, "batch_p2p_comm": not overlaps, **given}
    config = package.module(CONFIG).ModelParallelConfig(
        pipeline_model_parallel_size=size.pp,
        virtual_pipeline_model_parallel_size=size.chunks if interleaved else None,
        pipeline_dtype=torch.float32,
        **switches,
    )
    vars(config).update(MODEL_FIELDS)
    # The pipeline has a group of its own; with two ranks Megatron uses the default one as well.
    pipeline = torch.distributed.new_group(list(range(size.pp)))
    groups = package.module(GROUPS).ProcessGroupCollection()
    alone = SimpleNamespace(size=lambda: 1, rank=lambda: 0)
    vars(groups).update(pp=pipeline, tp=alone, cp=alone, dp_cp=alone, embd=None, pos_embd=None)
    model = [torch.nn.Module() for _ in range(size.chunks)]
    for chunk, module in enumerate(model):
        vars(module).update(config=config, stage=chunk * size.pp + rank)
    schedules = package.module(SCHEDULES)
    schedules.forward_step, schedules.backward_step = _marking_steps(config.variable_seq_lengths)
    ending = "with_interleaving" if interleaved else "without_interleaving"
    getattr(schedules, f"forward_backward_pipelining_{ending}")(
        forward_step_func=None,
        data_iterator=[None] * size.chunks,
        model=model,
        num_microbatches=size.microbatches,
        seq_length=1,
        micro_batch_size=1,
        p2p_communicator=package.module(P2P).P2PCommunicator(pipeline, config),
        pg_collection=groups,
    )


def _marking_steps(lengths_vary: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Stand-ins for `forward_step` and `backward_step`, which answer a list with a list."""
    import torch

    from pipeproof.sources.recorder.marks import mark_compute

    def tensor_of(microbatch: int) -> torch.Tensor:
        """Where lengths may vary they do, so that a shape which meets the wrong message shows."""
        return torch.empty(1 + microbatch * lengths_vary, 1, 1)

    def forward(
        _function: None, _data: None, chunk: Any, _count: int, given: Any, *_: Any, **named: Any
    ) -> tuple[Any, int]:
        output = tensor_of(named["current_microbatch"])
        vars(output)["made_by"] = made_by = (chunk.stage, named["current_microbatch"])
        mark_compute(Action(Kind.F, *made_by), given, output)
        return [output] if isinstance(given, list) else output, 0

    def backward(given: Any, output: Any, output_gradient: Any, *_: Any, **__: Any) -> Any:
        made_by = (output[0] if isinstance(output, list) else output).made_by
        gradient = tensor_of(made_by[1]) if made_by[0] else None
        mark_compute(Action(Kind.B, *made_by), output_gradient, gradient)
        return [gradient] if isinstance(given, list) else gradient

    return forward, backward


def _only_passes_on(code: CodeType) -> bool:
    return not code.co_filename.endswith("schedules.py")
