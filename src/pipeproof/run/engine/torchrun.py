"""The pool of a process that torchrun started: it is one of the ranks itself."""

import atexit
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.rendezvous import rendezvous

from pipeproof.core.errors import InputError, Refused
from pipeproof.run.engine.execution import Backend, Platform, WorkerError
from pipeproof.run.engine.failures import Failure, failure_of
from pipeproof.run.engine.joining import join
from pipeproof.run.engine.rank import Rank
from pipeproof.run.engine.stream_threads import StreamThreads
from pipeproof.run.engine.watch import JOIN_SECONDS, PULSE_SECONDS, Vitals, Watch

STATUS_AFTER = {Refused: 1, InputError: 2, KeyboardInterrupt: 128 + signal.SIGINT}  # otherwise 3
FAREWELL_SECONDS = 60.0
FAREWELL_SECONDS_AFTER_FAILURE = 5.0

Result = TypeVar("Result")


class TorchrunPool:
    """Jobs run on a thread, so that this one can tell the other ranks of a failure, or hear it."""

    def __init__(self, index: int, size: int) -> None:
        self.size = size
        self.backend: Backend | None = None
        self.patience = 0.0
        self._index = index
        self._vitals = Vitals()
        self._thread = StreamThreads()
        self._rank: Rank | None = None
        self._failure: BaseException | None = None
        try:
            store, _, _ = next(rendezvous("env://", timeout=timedelta(seconds=JOIN_SECONDS)))
            attempt = f"pipeproof/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
            self._store = PrefixStore(attempt, store)
            # A connection of its own: the other is taken while a rank waits for a key.
            self._board = PrefixStore(f"{attempt}/board", store.clone())
        except (RuntimeError, ValueError) as error:
            raise failure_of(error, index) from None
        atexit.register(self._leave_together)

    @property
    def platform(self) -> Platform:
        return self._joined().platform

    def run(
        self,
        job: Callable[..., Result],
        *arguments: Any,
        progress: Callable[[str], None] | None = None,
    ) -> list[Result]:
        rank = self._joined()
        rank.on_progress = progress if self._index == 0 else None

        def do_and_share() -> list[Result]:
            if rank.device.type == "cuda":
                torch.cuda.set_device(rank.device)
            result = job(rank, *arguments)
            self._vitals.advance("finished")
            return rank.gather(result)

        return self._watched(do_and_share, self.patience)

    def _joined(self) -> Rank:
        if self._rank is None:
            place = self._index, self.size, _number("LOCAL_RANK")
            self._rank = self._watched(
                lambda: join(self._store, *place, self.backend, self._vitals), JOIN_SECONDS
            )
        return self._rank

    def _watched(self, task: Callable[[], Result], patience: float) -> Result:
        if self._failure:
            raise self._failure
        self._vitals.advance("in its job")
        results: list[Result] = []
        outcome = self._thread.submit(0, lambda: results.append(task()))
        watch = Watch(self.size, patience)
        try:
            while True:
                wait([outcome], PULSE_SECONDS)
                if results:
                    break
                error = outcome.exception() if outcome.done() else None
                own = failure_of(error, self._index) if error else None
                try:
                    failure = self._first_failure(own, watch)
                except RuntimeError:
                    failure = own or WorkerError("the connection to torchrun's store was lost")
                if failure:
                    raise failure
        except BaseException as error:
            self._failure = error
            raise
        return results[0]

    def _first_failure(self, own: Failure | None, watch: Watch) -> Failure | None:
        """The first that any rank posted, so that all ranks end with the same."""
        self._board.set(f"pulse/{self._index}", pickle.dumps(self._vitals.pulse()))  # type: ignore[arg-type]
        # Rank 0 watches all, and the others only rank 0, which keeps the store's load linear.
        for rank in range(self.size) if self._index == 0 else (0,):
            if self._board.check([f"pulse/{rank}"]):
                watch.hear(rank, pickle.loads(self._board.get(f"pulse/{rank}")))
        if stall := watch.stall() if self._index == 0 else watch.silence_of(0):
            own = own or WorkerError(stall)
        if own:
            self._board.compare_set("failure", "", pickle.dumps(own))  # type: ignore[arg-type]
        if not self._board.check(["failure"]):
            return None
        failure: Failure = pickle.loads(self._board.get("failure"))
        return failure

    def _leave_together(self) -> None:
        """torchrun kills all ranks once one exits with a fault, even one that is still printing."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        seconds = FAREWELL_SECONDS_AFTER_FAILURE if self._failure else FAREWELL_SECONDS
        deadline = time.monotonic() + seconds
        with suppress(RuntimeError):
            left = self._board.add("left", 1)
            while left < self.size and time.monotonic() < deadline:
                time.sleep(0.02)
                left = self._board.add("left", 0)
        if self._failure:
            # Threads may be blocked in torch for good, and would abort an orderly exit.
            os._exit(STATUS_AFTER.get(type(self._failure), 3))
        if dist.is_initialized():
            dist.destroy_process_group()


def torchrun_pool(
    ranks: int, backend: Backend | None, threads: int, patience: float
) -> TorchrunPool:
    size = _number("WORLD_SIZE")
    if size < ranks:
        raise InputError(f"this run needs {ranks} processes, and torchrun started {size}")
    torch.set_num_threads(threads)
    pool = _only_pool(_number("RANK"), size)
    pool.backend, pool.patience = backend, patience
    return pool


_only_pool = cache(TorchrunPool)


def _number(variable: str) -> int:
    if not os.environ[variable].isdecimal():
        raise InputError(f"{variable} must be a number, as torchrun sets it")
    return int(os.environ[variable])
