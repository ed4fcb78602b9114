"""A pool of our own workers, seen from the process that started them."""

import errno
import os
import pickle
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from pipeproof.run.engine.execution import Backend, Platform, WorkerError
from pipeproof.run.engine.fork_server import ForkServer, shared_server
from pipeproof.run.engine.watch import JOIN_SECONDS, PULSE_SECONDS, Watch

LOOPBACK = "127.0.0.1"
STOPPED_SECONDS = 5.0  # a profiler may stop a worker for a moment

Result = TypeVar("Result")


@dataclass(frozen=True)
class Invitation:
    """The first message to a worker."""

    size: int
    port: int
    backend: Backend | None
    threads: int


@dataclass(frozen=True)
class Job:
    call: bytes  # pickled apart, since it can be loaded only once the path is set
    path: tuple[str, ...]
    folder: Path


class WorkerPool:
    """After a failure its workers are ended, and the next job starts new ones."""

    def __init__(
        self,
        size: int,
        backend: Backend | None,
        threads: int,
        preload: Sequence[str],
        patience: float,
    ) -> None:
        self.size = size
        self._backend = backend
        self._threads = threads
        self._preload = preload
        self._patience = patience
        self._server: ForkServer = shared_server()
        self._workers: list[_Worker] = []
        self._inbox: queue.SimpleQueue[tuple[int, bytes | None]] = queue.SimpleQueue()
        self._platform: Platform | None = None

    @property
    def platform(self) -> Platform:
        return self._platform or self._start()

    def run(
        self,
        job: Callable[..., Result],
        *arguments: Any,
        progress: Callable[[str], None] | None = None,
    ) -> list[Result]:
        message = Job(pickle.dumps((job, arguments)), tuple(sys.path), Path.cwd())
        if not self._workers:
            self._start()
        with self._closing_on_failure():
            return self._exchange(message, self._patience, progress)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        if workers:
            self._server.end([worker.pid for worker in workers])
        for worker in workers:
            worker.outbox.put(None)

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                raise WorkerError(f"cannot start the workers: {error.strerror}") from None
            raise

    def _start(self) -> Platform:
        self._server = shared_server()
        self._inbox = queue.SimpleQueue()
        self._server.preload(self._preload)
        # Left to itself, torch's store would listen on every interface.
        with self._closing_on_failure(), socket.create_server((LOOPBACK, 0)) as listener:
            for rank in range(self.size):
                ours, theirs = Pipe()
                with theirs:
                    files = [theirs.fileno(), listener.fileno()] if rank == 0 else [theirs.fileno()]
                    pid = self._server.fork(files)
                self._workers.append(_Worker(rank, pid, ours, self._inbox))
            port = listener.getsockname()[1]
            invitation = Invitation(self.size, port, self._backend, self._threads)
            platform: Platform = self._exchange(invitation, JOIN_SECONDS, None)[0]
        self._platform = platform
        return platform

    def _exchange(
        self, message: Invitation | Job, patience: float, progress: Callable[[str], None] | None
    ) -> list[Any]:
        for worker in self._workers:
            worker.outbox.put(message)
        results: dict[int, Any] = {}
        watch = Watch(self.size, patience)
        look_at = time.monotonic() + PULSE_SECONDS
        stopped_looks = 0
        while len(results) < self.size:
            with suppress(queue.Empty):
                rank, data = self._inbox.get(timeout=PULSE_SECONDS)
                if data is None:
                    raise self._death() or WorkerError(f"rank {rank} closed its connection")
                topic, content = pickle.loads(data)
                if topic == "result":
                    results[rank] = content
                elif topic == "pulse":
                    watch.hear(rank, content)
                elif topic == "progress" and progress:
                    progress(content)
                elif topic == "failure":
                    # When a worker dies its peers raise, and may be heard of first.
                    raise (isinstance(content, WorkerError) and self._death()) or content
            if time.monotonic() >= look_at:
                look_at = time.monotonic() + PULSE_SECONDS
                ending = self._ending(stopped_too=True)
                stopped_looks = stopped_looks + 1 if ending else 0
                if ending and stopped_looks * PULSE_SECONDS > min(STOPPED_SECONDS, patience):
                    raise ending
                if (stall := watch.stall()) and not ending:
                    raise WorkerError(stall)
        return [results[rank] for rank in range(self.size)]

    def _death(self) -> WorkerError | None:
        """A dying process closes its connections a moment before its end can be seen."""
        for _ in range(10):
            if death := self._ending(stopped_too=False):
                return death
            time.sleep(0.03)
        return None

    def _ending(self, *, stopped_too: bool) -> WorkerError | None:
        pids = [worker.pid for worker in self._workers]
        for rank, ending in enumerate(self._server.endings(pids)):
            if ending and (stopped_too or not ending.stopped):
                return WorkerError(f"the worker of rank {rank} (process {pids[rank]}) {ending}")
        return None


class _Worker:
    """Reads and writes on threads of its own, since a stalled worker would block either."""

    def __init__(
        self,
        rank: int,
        pid: int,
        connection: Connection,
        inbox: "queue.SimpleQueue[tuple[int, bytes | None]]",
    ) -> None:
        self.pid = pid
        self.outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.outbox.put(rank)
        twin = Connection(os.dup(connection.fileno()))

        def read() -> None:
            with connection, suppress(EOFError, OSError):
                while True:
                    inbox.put((rank, connection.recv_bytes()))
            inbox.put((rank, None))

        def write() -> None:
            with twin, suppress(OSError):
                while (message := self.outbox.get()) is not None:
                    twin.send(message)

        for loop in (read, write):
            threading.Thread(target=loop, daemon=True).start()
