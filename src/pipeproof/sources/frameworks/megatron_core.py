"""`megatron:1f1b` and `megatron:interleaved`, recorded with Megatron's own P2PCommunicator."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache, partial
from types import CodeType, SimpleNamespace
from typing import Any

from pipeproof.core.actions import Action, Kind
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Fault, Size
from pipeproof.core.framework import FrameworkSchedule
from pipeproof.core.machines import Machine
from pipeproof.core.program import Program
from pipeproof.sources.frameworks.hosting import folder_of, imported, quietly, require_one_chunk
from pipeproof.sources.frameworks.isolated import IsolatedPackage
from pipeproof.sources.frameworks.switches import read_switches
from pipeproof.sources.recorder.assemble import assemble
from pipeproof.sources.recorder.failures import refusal

_SCHEDULES = "megatron.core.pipeline_parallel.schedules"
_P2P = "megatron.core.pipeline_parallel.p2p_communication"
_CONFIG = "megatron.core.model_parallel_config"
_GROUPS = "megatron.core.process_groups_config"
_REAL = (
    _SCHEDULES,
    _P2P,
    _CONFIG,
    _GROUPS,
    "megatron.core.pipeline_parallel.utils",
    "megatron.core.tensor_parallel.gtp_parallel_layout",  # since 0.20
)
_SWITCHES = {
    "batch_p2p_comm": True,
    "batch_p2p_sync": True,
    "overlap_p2p_comm": False,
    "overlap_p2p_comm_warmup_flush": False,
    "variable_seq_lengths": False,
    "deallocate_pipeline_outputs": False,
    "microbatch_group_size_per_vp_stage": 0,
}
# Fields of TransformerConfig that the schedules read.
_MODEL_FIELDS = {"hidden_size": 1, "fine_grained_activation_offloading": False}


def load(schedule: str) -> FrameworkSchedule:
    release, _ = _package()
    interleaved = schedule == "interleaved"
    build = partial(_build, f"megatron:{schedule}", interleaved)
    return FrameworkSchedule(f"megatron:{schedule}", release, build, 2 if interleaved else 1)


@cache
def _package() -> tuple[str, IsolatedPackage]:
    folder = folder_of("megatron", "core/pipeline_parallel/schedules.py")
    imported("torch", "torch")
    info = (folder / "core/package_info.py").read_text("utf-8")
    version = ".".join(re.findall(r"^(?:MAJOR|MINOR|PATCH) = (\d+)", info, re.MULTILINE))
    release = f"megatron-core {version}"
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
        for name in (_SCHEDULES, _P2P, _CONFIG, _GROUPS):
            package.module(name)
    return release, package


def _unchanged(decorated: object) -> object:
    return decorated


def _build(
    name: str, interleaved: bool, size: Size, machine: Machine, options: Mapping[str, str]
) -> Program:
    from pipeproof.sources.recorder.recording import record_ranks

    release, package = _package()
    known = {field.name for field in fields(package.module(_CONFIG).ModelParallelConfig)}
    switches = read_switches(name, options, {k: v for k, v in _SWITCHES.items() if k in known})
    # Megatron's training script derives the one from the other in the same way.
    switches.setdefault("overlap_p2p_comm", switches.get("overlap_p2p_comm_warmup_flush", False))
    switches.setdefault("batch_p2p_comm", not switches["overlap_p2p_comm"])
    if not interleaved:
        require_one_chunk(name, size)
    elif size.pp < 2 or size.chunks < 2:
        message = "Megatron interleaves only with at least 2 ranks and 2 chunks"
        raise Refused(Fault("refused", message, size=size))
    with quietly():
        step = partial(_step, package, interleaved, size, switches)
        recording = record_ranks(step, size.pp, machine, _only_passes_on)
    if recording.errors:
        raise refusal(release, size, recording.errors, midway=recording.failed_midway)
    return assemble(recording.journals, fully_marked=True)


def _step(
    package: IsolatedPackage, interleaved: bool, size: Size, switches: dict[str, Any], rank: int
) -> None:
    import torch

    config = package.module(_CONFIG).ModelParallelConfig(
        pipeline_model_parallel_size=size.pp,
        virtual_pipeline_model_parallel_size=size.chunks if interleaved else None,
        pipeline_dtype=torch.float32,
        **switches,
    )
    vars(config).update(_MODEL_FIELDS)
    # The pipeline has a group of its own; with two ranks Megatron uses the default one as well.
    pipeline = torch.distributed.new_group(list(range(size.pp)))
    groups = package.module(_GROUPS).ProcessGroupCollection()
    alone = SimpleNamespace(size=lambda: 1, rank=lambda: 0)
    vars(groups).update(pp=pipeline, tp=alone, cp=alone, dp_cp=alone, embd=None, pos_embd=None)
    model = [torch.nn.Module() for _ in range(size.chunks)]
    for chunk, module in enumerate(model):
        vars(module).update(config=config, stage=chunk * size.pp + rank)
    schedules = package.module(_SCHEDULES)
    schedules.forward_step, schedules.backward_step = _marking_steps()
    ending = "with_interleaving" if interleaved else "without_interleaving"
    getattr(schedules, f"forward_backward_pipelining_{ending}")(
        forward_step_func=None,
        data_iterator=[None] * size.chunks,
        model=model,
        num_microbatches=size.microbatches,
        seq_length=1,
        micro_batch_size=1,
        p2p_communicator=package.module(_P2P).P2PCommunicator(pipeline, config),
        pg_collection=groups,
    )


def _marking_steps() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Stand-ins for `forward_step` and `backward_step`, which answer a list with a list."""
    import torch

    from pipeproof.sources.recorder.recording import mark_compute

    def forward(
        _function: None, _data: None, chunk: Any, _count: int, given: Any, *_: Any, **named: Any
    ) -> tuple[Any, int]:
        output = torch.zeros(1, 1, 1)
        vars(output)["made_by"] = made_by = (chunk.stage, named["current_microbatch"])
        mark_compute(Action(Kind.F, *made_by), given, output)
        return [output] if isinstance(given, list) else output, 0

    def backward(given: Any, output: Any, output_gradient: Any, *_: Any, **__: Any) -> Any:
        made_by = (output[0] if isinstance(output, list) else output).made_by
        gradient = torch.zeros(1, 1, 1) if made_by[0] else None
        mark_compute(Action(Kind.B, *made_by), output_gradient, gradient)
        return [gradient] if isinstance(given, list) else gradient

    return forward, backward


def _only_passes_on(code: CodeType) -> bool:
    return not code.co_filename.endswith("schedules.py")
