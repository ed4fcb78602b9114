"""Makes this process look like one rank of a job, with a GPU if the code asks for one."""

import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.overrides import TorchFunctionMode

from pipeproof.core.errors import InputError
from pipeproof.sources.recorder.backend import BACKEND, RecordingGroup, Tape
from pipeproof.sources.recorder.journal import Group

_LONGEST_MEMBER_LIST = 8


@contextmanager
def as_rank(tape: Tape, ranks: int) -> Iterator[None]:
    if dist.is_initialized():
        raise InputError(
            "cannot record in a process whose torch.distributed is initialised; "
            "record before init_process_group, or in another process"
        )
    rank = tape.journal.rank

    def create(options: Any, _backend_options: object) -> RecordingGroup:
        members = tuple(options.global_ranks_in_group or range(ranks))
        name = _group_name(options.group_id, members) if dist.is_initialized() else ""
        return RecordingGroup(tape, Group(members, name), options.group_id)

    def synchronize(device: object = None) -> None:
        if tape.journal.machine.name != "gloo":  # whose transfers are on no stream of the device
            tape.journal.wait_for_all()

    with ExitStack() as stack:

        def swap(owner: object, name: str, value: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        # Registering a backend makes it the default for its devices, which must not outlast this.
        stack.enter_context(patch.dict(dist.Backend.default_device_backend_map))
        dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu"])
        swap(c10d, "_new_process_group_helper", _always_recording(c10d._new_process_group_helper))
        swap(sys, "excepthook", sys.excepthook)  # init_process_group wraps it
        for name, value in (("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", ranks)):
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, str(value))
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group(BACKEND, rank=rank, world_size=ranks, store=store)
        stack.callback(_leave)
        swap(dist, "init_process_group", _nothing)
        swap(dist, "destroy_process_group", _nothing)
        swap(dist, "monitored_barrier", lambda group=None, *_, **__: dist.barrier(group))
        swap(torch.cuda, "synchronize", synchronize)
        swap(torch.cuda, "set_device", _nothing)
        swap(torch.cuda, "current_device", lambda: 0)
        swap(torch.cuda, "is_current_stream_capturing", lambda: False)
        # A rank may run several times, and must send the same integers each time.
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(0)
        stack.enter_context(OnCpu())
        yield


def _always_recording(helper: Callable[..., Any]) -> Callable[..., Any]:
    """A sub-group that asks for gloo or NCCL would wait for ranks that are not there."""

    def new_group(
        size: int, rank: int, members: Any, _backend: str, *rest: Any, **named: Any
    ) -> Any:
        return helper(size, rank, members, dist.Backend(BACKEND), *rest, **named)

    return new_group


def _group_name(torch_name: str, members: tuple[int, ...]) -> str:
    """Ranks that create their groups in different orders get different names, as in torch."""
    listed = ",".join(map(str, members))
    if len(members) > _LONGEST_MEMBER_LIST:
        listed = f"{len(members)} ranks {zlib.crc32(listed.encode()):08x}"
    return f"group {torch_name[:12]} ({listed})"


def _leave() -> None:
    if dist.is_initialized():
        c10d.destroy_process_group()


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _nothing(*_arguments: object, **_named: object) -> None:
    return None


class OnCpu(TorchFunctionMode):
    """Puts on the CPU every tensor that is asked for on a GPU."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = tuple("cpu" if _is_gpu(argument) else argument for argument in args)
        if kwargs and _is_gpu(kwargs.get("device")):
            kwargs = kwargs | {"device": "cpu"}
        return func(*args, **(kwargs or {}))


def _is_gpu(device: object) -> bool:
    named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return named or type(device) is int
