"""The processes of a run: workers of our own, or those that torchrun started. Needs no torch."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Protocol, TypeVar, cast, get_args

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.limits import require_at_most
from pipeproof.run.engine.execution import Backend, Platform
from pipeproof.run.engine.watch import stall_seconds_asked

MAX_WORKERS = 64  # on one machine; torchrun may bring any number

Result = TypeVar("Result")


class Pool(Protocol):
    size: int

    @property
    def platform(self) -> Platform: ...

    def run(
        self,
        job: Callable[..., Result],
        *arguments: Any,
        progress: Callable[[str], None] | None = None,
    ) -> list[Result]:
        """Calls `job(rank, *arguments)` on every rank, and gives the results by rank.

        The job, its arguments and its results are pickled. An InputError or Refused on any rank
        is raised here; any other failure of a worker is a WorkerError.
        """


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"))


def is_speaker() -> bool:
    """Whether this process prints and writes results. Under torchrun only rank 0 does."""
    return not under_torchrun() or os.environ["RANK"] == "0"


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError("running needs PyTorch (the extra `run`): pip install 'torch>=2.11'")


@contextmanager
def open_pool(
    ranks: int,
    *,
    backend: Backend | None = None,
    threads: int = 1,
    preload: Sequence[str] = (),
    stall_seconds: float | None = None,
) -> Iterator[Pool]:
    """At least `ranks` processes, which start at the first job and end with the block.

    The backend is NCCL where there is a GPU and gloo otherwise, unless it is named here or in
    PIPEPROOF_BACKEND. Modules in `preload` are imported once for all workers.
    """
    require_torch()
    name = backend or os.environ.get("PIPEPROOF_BACKEND") or None
    if name is not None and name not in get_args(Backend):
        raise unknown_name("backend", name, get_args(Backend))
    backend = cast(Backend | None, name)
    patience = stall_seconds or stall_seconds_asked()
    if under_torchrun():
        from pipeproof.run.engine.torchrun import torchrun_pool

        yield torchrun_pool(ranks, backend, threads, patience)
        return
    from pipeproof.run.engine.worker_pool import WorkerPool

    require_at_most(ranks, MAX_WORKERS, "the number of processes to start without torchrun")
    pool = WorkerPool(ranks, backend, threads, tuple(preload), patience)
    try:
        yield pool
    finally:
        pool.close()
