"""Makes torch.distributed build recorded groups, over a store that listens nowhere."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from itertools import count
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.distributed import distributed_c10d

from pipeproof.core.calls import Backend, Group
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import answering, here, not_emulated, put, thread, wrap
from pipeproof.sources.recorder.comms.collectives import RecordedGroup
from pipeproof.sources.recorder.comms.group import Channel, NcclBackend, wrong_call
from pipeproof.sources.recorder.comms.handles import collect_all, wait_all
from pipeproof.sources.recorder.job import Function

c10d: Any = distributed_c10d
_FileStore: Any = dist.FileStore  # type: ignore[attr-defined]
_spawns = count(1)


def _store(name: object) -> Any:
    return _FileStore(str(Path(capture.now.folder, f"store {name}")), -1)


class TCPStore(_FileStore):  # type: ignore[misc]
    def __init__(self, host_name: str, port: int, *_args: object, **_kwargs: object) -> None:
        super().__init__(str(Path(capture.now.folder, f"port {port}")), -1)
        self.host, self.port = host_name, port


def _rendezvous(_url: str, rank: int = -1, ranks: int = -1, **_: object) -> Iterator[Any]:
    rank = int(os.environ["RANK"]) if rank < 0 else rank
    yield _store(capture.now.world), rank, int(os.environ["WORLD_SIZE"]) if ranks < 0 else ranks


def _backends(backend: str) -> list[Backend]:
    named = {part.rpartition(":")[2] for part in str(backend).split(",")}
    if unknown := named - {"nccl", "gloo", "undefined"}:
        not_emulated(f"the backend {unknown.pop()}")
    return ["gloo"] * ("gloo" in named) + ["nccl"] * bool(named - {"gloo"})  # type: ignore[return-value]


def _open(
    name: str,
    members: tuple[int, ...],
    backend: str,
    device: Any,
    *,
    is_default: bool = False,
    parent: tuple[int, ...] = (),
) -> dict[Backend, Channel]:
    """Written down on a rank that is no member too."""
    now = capture.now
    now.steps.before_call()
    inherits = is_default or backend == c10d.get_backend()
    backends, channels = _backends(backend), {}
    if "nccl" in backends and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        now.writer.gap("CUDA_LAUNCH_BLOCKING=1 is not emulated, and can make NCCL hang", here())
    for kind in backends:
        full = now.world + name + (":cpu" if kind == "gloo" and len(backends) > 1 else "")
        eager = device is not None and kind == "nccl"
        channels[kind] = Channel(Group(full, members, kind, eager, inherits, is_default, parent))
        if now.rank in members:  # so that a rank which has made its steps follows the others here
            channels[kind].address(members, now.rank, "creation")
    return channels


def _register(
    name: str, members: tuple[int, ...], backend: str, store: Any, about: str, tag: str | None
) -> RecordedGroup:
    group = RecordedGroup(name, members, store, about)
    world, full_tag = c10d._world, f"user:{tag}" if tag else f"ptd:{name}"
    world.pg_map[group], world.pg_names[group] = (backend, store), name
    world.pg_backend_config[group] = str(c10d.BackendConfig(backend))
    world.pg_to_tag[group] = full_tag
    for key in (full_tag,) if tag else ("", full_tag):
        world.tags_to_pg.setdefault(key, []).append(group)
    c10d._register_process_group(name, group)
    return group


def _new_group(
    original: Any, size: int, rank: int, ranks: Any, backend: str, store: Any, name: str, **kw: Any
) -> Any:
    if backend == "fake":  # which communicates nothing on a cluster either
        return original(size, rank, ranks, backend, store, name, **kw | {"device_id": None})
    now, device, tag = capture.now, kw.get("device_id"), kw.get("pg_tag")
    if not thread.watched:
        raise wrong_call("a process that the script has forked cannot be a rank; use mp.spawn")
    if not ranks and (rank != now.rank or size > now.job.ranks):
        cause = (
            f"it joins as rank {rank} of {size}, but was started as {now.rank} of {now.job.ranks}"
        )
        raise wrong_call(f"{cause}; see --ranks")
    if not ranks and size < int(os.environ["WORLD_SIZE"]):
        now.writer.gap(f"the default group has {size} of the {now.job.ranks} ranks", here())
    if tag and (existing := c10d._find_pg_by_ranks_and_tag(tag, ranks)):
        return existing, c10d._world.pg_map[existing][1]
    members = tuple(ranks or range(size))
    channels = _open(name, members, backend, device, is_default=not ranks)
    if now.rank not in members:
        return dist.GroupMember.NON_GROUP_MEMBER, None
    own_store = c10d.PrefixStore(f"{name}/", store)
    group = _register(name, members, backend, own_store, kw.get("group_desc") or "undefined", tag)
    group.channels, group.bound_device_id = channels, device
    return group, own_store


def _split_group(
    parent: RecordedGroup, ranks: Sequence[int], *, group_name: str, group_desc: str, **_: object
) -> RecordedGroup | None:
    members = tuple(parent.members[rank] for rank in ranks)
    backend = c10d.get_backend(parent)
    channels = _open(group_name, members, backend, parent.bound_device_id, parent=parent.members)
    if capture.now.rank not in members:
        return None
    store = c10d.PrefixStore(f"{group_name}/", parent.get_group_store())
    group = RecordedGroup(group_name, members, store, group_desc)
    group.channels = channels
    return group


def _init(original: Any, backend: str | None = None, *args: Any, **kwargs: Any) -> None:
    now = capture.now
    if not (isinstance(now.job.entry, Function) and dist.is_initialized()):
        original(backend, *args, **kwargs)
        return
    # A function has its default group already, and may still say of which kind it is.
    group, device = c10d._get_default_group(), kwargs.get("device_id")
    device = torch.device(device) if device is not None else None
    if device is not None or _backends(backend or "nccl") != list(group.channels):
        named = dist.Backend(backend or "nccl")
        group.channels = _open("0'", group.members, named, device, is_default=True)
        group.bound_device_id = device
        c10d._world.pg_map[group] = named, c10d._world.pg_map[group][1]


def _destroy(original: Any, group: Any = None) -> None:
    is_world = group is None or group is dist.GroupMember.WORLD
    if not (is_world and isinstance(capture.now.job.entry, Function)):
        original(group)
        capture.now.world += "+" * is_world


def _batch(original: Any, operations: Any) -> Any:
    c10d._check_p2p_op_list(operations)
    group = operations[0].group or c10d._get_default_group()
    if not isinstance(group, RecordedGroup):
        return original(operations)
    group._start_coalescing(None)
    try:
        handles = original(operations)  # on gloo, one for each part
    finally:
        whole = group._end_coalescing(None)
    return handles or [whole]


def _monitored_barrier(group: Any = None, *_args: object, **_kwargs: object) -> None:
    if c10d._rank_not_in_group(group):
        return
    if c10d.get_backend(group) != "gloo" and not isinstance(capture.now.job.entry, Function):
        raise ValueError("monitored_barrier is only implemented for GLOO backend.")
    (group or c10d._get_default_group()).monitored_barrier()


def _spawn(fn: Any, args: Any = (), nprocs: int = 1, join: bool = True, *_: Any, **__: Any) -> Any:
    """Every rank runs the whole script, and here becomes the one process of its number."""
    now = capture.now
    if dist.is_initialized() or not join:
        not_emulated("mp.spawn inside a rank, or without `join`,")
    if nprocs > now.job.ranks:
        raise wrong_call(f"the script starts {nprocs} ranks itself; give --ranks {nprocs}")
    now.world = f"spawn {next(_spawns)}: "
    if now.rank < nprocs:
        os.environ["WORLD_SIZE"] = str(nprocs)
        fn(now.rank, *args)
        leave()
        torch.set_default_device(None)


def _note_launch() -> None:
    if thread.watched and not capture.now.launched:
        capture.now.launched = here()


def _start_process(original: Any, process: BaseProcess) -> None:
    if not process.daemon:  # as a data loader's workers are
        _note_launch()
    original(process)


def _start_program(original: Any, self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    if re.search(r"python|torchrun|deepspeed|accelerate|mpirun|srun|\.sh\b", str(args)):
        _note_launch()
    original(self, args, *rest, **kwargs)


def _store_wait(original: Any, store: Any, *args: Any, **kwargs: Any) -> Any:
    if thread.watched and capture.now.communicated:
        capture.now.writer.gap("a wait for a key of a store is not emulated", here())
    return original(store, *args, **kwargs)


def enter() -> None:
    """The default group of a function."""
    dist.init_process_group("nccl")


def leave() -> None:
    if dist.is_initialized():
        c10d.destroy_process_group.__wrapped__()


def install() -> None:
    put(c10d, rendezvous=_rendezvous, _NCCL_AVAILABLE=True)
    put(c10d, default_pg_nccl_timeout=c10d.default_pg_timeout)
    put(RecordedGroup, split_group=_split_group)
    put(dist.ProcessGroupGloo, __init__=lambda *_, **__: not_emulated("a bare ProcessGroupGloo"))
    wrap(c10d, "_new_process_group_helper", _new_group)
    wrap(c10d, "init_process_group", _init)
    wrap(c10d, "destroy_process_group", _destroy)
    wrap(c10d, "batch_isend_irecv", _batch)
    for name in ("init_process_group", "destroy_process_group", "batch_isend_irecv"):
        setattr(dist, name, getattr(c10d, name))
    for module in (dist, c10d, torch._C._distributed_c10d):
        put(module, ProcessGroupNCCL=NcclBackend, TCPStore=TCPStore)
    for module in (dist, c10d):
        put(module, monitored_barrier=_monitored_barrier, is_nccl_available=answering(True))
    for name in ("wait", "get"):
        wrap(c10d.Store, name, _store_wait)
    put(torch.futures, wait_all=wait_all)
    wrap(torch.futures, "collect_all", collect_all)
    wrap(BaseProcess, "start", _start_process)
    wrap(subprocess.Popen, "__init__", _start_program)
    put(torch.multiprocessing, spawn=_spawn, start_processes=_spawn)
