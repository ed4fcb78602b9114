"""For each kind of subject: what is called, and which real functions are not lifted."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from pipeproof.core.settings import Settings
from pipeproof.formulas.algebra import normal
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import TRUE, Expr, variable
from pipeproof.formulas.families import Families, Stop
from pipeproof.formulas.model import CHUNKS, MICROBATCHES, PP, RANK
from pipeproof.processes.children import in_child, time_limit
from pipeproof.processes.loader import describe, is_users, load_named
from pipeproof.sources import schedule_function
from pipeproof.sources.frameworks.hosting import imported, quietly
from pipeproof.sources.frameworks.registry import shipped_as
from pipeproof.sources.frameworks.switches import read_switches
from pipeproof.sources.lift.lifting import Entry, lift
from pipeproof.sources.lift.stand_ins import (
    deepspeed_pipe,
    function,
    megatron_core,
    paddlepaddle,
    pytorch,
    wire,
)
from pipeproof.sources.schedule_function import FORM, takes_chunks

# Digests of PyTorch's lowering and runtime, in the releases that the lemma is tested against.
KNOWN_RUNTIMES = {"2.13": "96330b4e1c046efc374aa8a5d98228a6"}
_RUNTIME = ("step", "_step_microbatches", "_prepare_schedule_with_comms")
_MAPPINGS = ("generate_stage_to_rank_mapping", "generate_rank_to_stage_mapping")
_SECONDS_TO_LOAD = 60
_BUILDER = variable("builder")

StandIns = dict[int, tuple[str, Any]]


def lift_subject(name: str, settings: Settings, sizes: Expr) -> Families:
    prefix, _, schedule = name.partition(":")
    chunks = CHUNKS if settings.chunks is None else normal(settings.chunks)
    if prefix != "schedule" and ":" not in schedule:
        schedule = next(n for n in shipped_as(schedule) if n.startswith(prefix)).partition(":")[2]
    entry = _ENTRIES[prefix](schedule, settings.options, chunks)
    if isinstance(entry, str):
        return Families(stops=(Stop(TRUE, entry, None),))
    try:
        return lift(entry, sizes, Deadline.after(settings.solver_seconds))
    except (AttributeError, LookupError, TypeError, ValueError, AssertionError) as error:
        why = f"the lifter fails on this code ({describe(error)}), which is a bug in pipeproof"
        return Families(stops=(Stop(TRUE, why, None),))


def lift_apart(name: str, settings: Settings, sizes: Expr) -> Families:
    """Users' code is loaded only in a child."""
    preload: Sequence[str] = [schedule_function.__name__]
    seed = None
    if name.startswith("torch:"):
        from pipeproof.sources.recorder.team import PRELOAD, seed_of

        preload, seed = PRELOAD, seed_of(0)  # a server that has torch already
    with time_limit(settings.solver_seconds + _SECONDS_TO_LOAD):
        return in_child(lift_subject, name, settings, sizes, preload=preload, hash_seed=seed)


def _replacing(root: Any, prefix: str, stand_ins: Mapping[str, Any]) -> StandIns:
    reals = {name: reduce(getattr, name.split("."), root) for name in stand_ins}
    return {id(reals[name]): (prefix + name, own) for name, own in stand_ins.items()}


def _transfers(torch: Any) -> StandIns:
    names = ("P2POp", "isend", "irecv", "batch_isend_irecv")
    return _replacing(torch, "torch.", {f"distributed.{n}": getattr(wire, n) for n in names})


def _function(reference: str, _options: Mapping[str, str], chunks: Expr) -> Entry:
    schedule = load_named(reference, FORM)
    arguments = (PP, RANK, MICROBATCHES, *[chunks] * takes_chunks(schedule))
    return Entry(function.cells_of, (schedule, *arguments))


def _torch(schedule: str, options: Mapping[str, str], chunks: Expr) -> Entry | str:
    from pipeproof.sources.frameworks.pytorch import configured

    cls, switches, _ = configured(schedule, options)
    schedules = imported("torch", "torch.distributed.pipelining.schedules")
    action = (schedules._Action,)
    if issubclass(cls, schedules.PipelineScheduleSingle):
        around = {
            "split_args_kwargs_into_chunks": pytorch.split_inputs,
            "_split_tensor": pytorch.split_tensor,
            "merge_chunks": wire.nothing,
            "record_function": pytorch.record_function,
        }
        return Entry(
            pytorch.one_stage,
            (cls, PP, RANK, MICROBATCHES, switches),
            _transfers(schedules.torch)
            | _replacing(schedules, "", around)
            | _replacing(schedules.torch, "torch.", {"is_grad_enabled": pytorch.is_grad_enabled}),
            ("PipelineStage", "the first step's _initialize_stage"),
            action,
            runs_transfers=True,
            one_chunk=True,
        )
    if runtime_digest(cls, schedules) not in KNOWN_RUNTIMES.values():
        return (
            "the code that places and runs this schedule's transfers is not that of torch "
            f"{' or '.join(KNOWN_RUNTIMES)}'s _PipelineScheduleRuntime, for which there is a lemma"
        )
    stand_ins = {
        f"_PipelineScheduleRuntime.{_RUNTIME[-1]}": pytorch.prepare_schedule_with_comms,
        **dict(zip(_MAPPINGS, (pytorch.RankOfStage, pytorch.StagesOfRank), strict=True)),
    }
    runtime = _runtime_functions(cls, schedules)
    methods = (f for f in runtime if getattr(cls, f.__name__, None) is f)
    return Entry(
        pytorch.several_stages,
        (cls, PP, _BUILDER, MICROBATCHES, chunks, switches, RANK),
        _replacing(schedules, "", stand_ins),
        ("_PipelineScheduleRuntime.step", "PipelineStage"),
        action,
        given=(_BUILDER >= 0) & (_BUILDER < PP),
        placement="torch",
        sealed=frozenset(f.__name__ for f in methods),
    )


def _runtime_functions(cls: type, schedules: Any) -> set[FunctionType]:
    """Those that are not lifted, and all in their package that they name."""
    package, functions = schedules.__package__, set()
    pending = [getattr(cls, name, None) for name in _RUNTIME]
    pending += [getattr(schedules, name, None) for name in _MAPPINGS]
    while pending:
        found = pending.pop()
        if not isinstance(found, FunctionType) or found in functions:
            continue
        if found.__globals__.get("__package__") == package or is_users(found.__code__.co_filename):
            functions.add(found)
            for name in _names_in(found.__code__):
                pending += [found.__globals__.get(name), getattr(cls, name, None)]
    return functions


def runtime_digest(cls: type, schedules: Any) -> str:
    functions = _runtime_functions(cls, schedules)
    sources = sorted(inspect.getsource(function.__code__) for function in functions)
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:32]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _paddle(schedule: str, options: Mapping[str, str], _chunks: Expr) -> Entry | str:
    from pipeproof.sources.frameworks import paddlepaddle as adapter

    if schedule in adapter.CHUNKED or options.keys() - {"enable_send_recv_overlap"}:
        return "Paddle's schedules are lifted only with one chunk, and with their default options"
    paddle = imported("paddle", "paddle")
    imported("paddle", "paddle.distributed.passes.pipeline_scheduler_pass")
    passes = paddle.distributed.passes.pass_base.PassBase._REGISTERED_PASSES
    flags = paddle.base.framework.get_flags("FLAGS_enable_pir_api")
    numbers = {
        "num_micro_batches": MICROBATCHES,
        "vpp_degree": 1,
        "pp_degree": PP,
        "pp_stage": RANK,
    }
    switches = read_switches(f"paddle:{schedule}", options, {"enable_send_recv_overlap": False})
    contents = (
        {job: tuple(kind.name for kind in kinds) for job, kinds in table.items()}
        for table in (adapter.WHOLE_JOBS, adapter.SEPARATE_JOBS)
    )
    stand_ins = {"core.Job": paddlepaddle.Job, "framework.get_flags": paddlepaddle.flags_as(flags)}
    return Entry(
        paddlepaddle.jobs_of,
        (passes[f"pipeline_scheduler_{schedule}"], numbers | switches, *contents),
        _replacing(paddle.base, "paddle.base.", stand_ins),
        ("the pass's cutting of a program into jobs",),
        (paddlepaddle.Job,),
        one_chunk=True,
    )


def _megatron(schedule: str, options: Mapping[str, str], _chunks: Expr) -> Entry | str:
    from pipeproof.sources.frameworks import megatron_core as adapter

    if schedule != "1f1b":
        return "of Megatron's schedules only the one without interleaving is lifted"
    torch = imported("torch", "torch")
    package = adapter.isolated_package()[1]
    schedules = package.module(adapter.SCHEDULES)
    communicator = package.module(adapter.P2P).P2PCommunicator
    switches = read_switches("megatron:1f1b", options, adapter.SWITCHES)
    if any(switches.get(name) for name in ("overlap_p2p_comm", "overlap_p2p_comm_warmup_flush")):
        return "Megatron's schedule without interleaving is lifted only without overlap"
    with quietly():
        config = package.module(adapter.CONFIG).ModelParallelConfig(
            pipeline_model_parallel_size=2, pipeline_dtype=torch.float32, **switches
        )
    fields = vars(config) | adapter.MODEL_FIELDS
    del fields["pipeline_model_parallel_size"]
    around = {
        "empty": megatron_core.empty,
        "zeros": megatron_core.zeros,
        "cuda.current_device": wire.nothing,
        "cuda.synchronize": wire.nothing,
        "distributed.get_global_rank": megatron_core.global_rank,
        "distributed.get_backend": megatron_core.backend,
    }
    steps = {name: getattr(megatron_core, name) for name in ("forward_step", "backward_step")}
    steps |= {"ModelType": SimpleNamespace(encoder_and_decoder="not this model's type")}
    steps = {name: own for name, own in steps.items() if hasattr(schedules, name)}
    function = schedules.forward_backward_pipelining_without_interleaving
    return Entry(
        megatron_core.step,
        (function, communicator, fields, PP, RANK, MICROBATCHES),
        _transfers(torch) | _replacing(torch, "torch.", around) | _replacing(schedules, "", steps),
        ("ModelParallelConfig", "the process groups, and the helpers from megatron.core.utils"),
        runs_transfers=True,
        one_chunk=True,
    )


def _deepspeed(schedule: str, _options: Mapping[str, str], _chunks: Expr) -> Entry:
    from pipeproof.sources.frameworks.deepspeed_pipe import schedule_module

    cls = getattr(schedule_module()[1], schedule)
    arguments = (cls, PP, RANK, MICROBATCHES)
    return Entry(
        deepspeed_pipe.carry_out,
        arguments,
        {},
        ("PipelineEngine",),
        runs_transfers=True,
        one_chunk=True,
    )


_ENTRIES: dict[str, Callable[[str, Mapping[str, str], Expr], Entry | str]] = {
    "schedule": _function,
    "torch": _torch,
    "paddle": _paddle,
    "megatron": _megatron,
    "deepspeed": _deepspeed,
}
