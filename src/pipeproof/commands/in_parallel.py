"""Shares the sizes of a sweep between processes."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from pipeproof.core.errors import InputError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_SECONDS_WORTH_SHARING = 0.3
_MOST_WORKERS = 256


def map_in_parallel(
    work: Callable[[Item], Answer], items: Sequence[Item], jobs: int | None
) -> Iterator[Answer]:
    """The first items stay in this process: they import what workers inherit, and may be all."""
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}")
    workers = jobs or (1 if multiprocessing.parent_process() else _cores())
    yield work(items[0])
    done, start = 1, time.process_time()
    while done < len(items) and (
        workers == 1 or time.process_time() - start < _SECONDS_WORTH_SHARING
    ):
        yield work(items[done])
        done += 1
    if done < len(items):
        yield from _in_workers(work, items[done:], min(workers, len(items) - done, _MOST_WORKERS))


def _in_workers(
    work: Callable[[Item], Answer], items: Sequence[Item], workers: int
) -> Iterator[Answer]:
    # Autograd starts a thread for each GPU, and refuses to work in a fork once it has.
    torch = sys.modules.get("torch")
    forks = sys.platform == "linux" and not (torch and torch.cuda.device_count())
    context = multiprocessing.get_context("fork" if forks else "spawn")
    pool = ProcessPoolExecutor(workers, context, _start_worker)
    try:
        yield from pool.map(work, items, chunksize=max(1, min(8, len(items) // (8 * workers))))
    except BrokenProcessPool:
        raise InputError(
            "a worker of the sweep died, perhaps for want of memory; try --jobs 1"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # the parent's pool of threads does not survive a fork


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
