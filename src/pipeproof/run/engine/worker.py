"""The life of one of our own workers: join the others, then do the jobs that come."""

import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from importlib import invalidate_caches
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch.distributed as dist
import torch.fx.experimental.symbolic_shapes  # else each first backward loads it

from pipeproof.run.engine.failures import failure_of
from pipeproof.run.engine.groups import NO_TIMEOUT
from pipeproof.run.engine.joining import join
from pipeproof.run.engine.watch import PULSE_SECONDS, Vitals
from pipeproof.run.engine.worker_pool import LOOPBACK, Invitation, Job


def work(descriptor: int, listener: int | None = None) -> NoReturn:
    """Rank 0 is also given the socket on which the ranks find each other."""
    parent = _Parent(Connection(descriptor))
    index: int = parent.hear()
    try:
        invitation: Invitation = parent.hear()
        loopback = "lo" if "lo" in dict(socket.if_nameindex()).values() else "lo0"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        store = dist.TCPStore(  # type: ignore[attr-defined]
            LOOPBACK,
            invitation.port,
            invitation.size,
            is_master=index == 0,
            timeout=NO_TIMEOUT,
            wait_for_workers=False,
            master_listen_fd=listener,
        )
        rank = join(store, index, invitation.size, index, invitation.backend, parent.vitals)
        torch.set_num_threads(invitation.threads)
        rank.on_progress = lambda text: parent.tell("progress", text)
        parent.tell("result", rank.platform)
        while True:
            job: Job = parent.hear()
            parent.vitals.advance("in its job")
            sys.path[:] = job.path
            os.chdir(job.folder)
            invalidate_caches()
            function, arguments = pickle.loads(job.call)
            result = function(rank, *arguments)
            sys.stdout.flush()
            parent.vitals.advance("finished")
            parent.tell("result", result)
            del job, function, arguments, result
    except BaseException as error:
        parent.tell("failure", failure_of(error, index))
    while True:  # leaving would make the peers raise too, and hide the cause
        time.sleep(60)


class _Parent:
    """The connection to the pool. When it closes, the worker ends, whatever it is doing."""

    def __init__(self, connection: Connection) -> None:
        self.vitals = Vitals()
        self._connection = connection
        self._lock = threading.Lock()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for loop in (self._listen, self._beat):
            threading.Thread(target=loop, daemon=True).start()

    def hear(self) -> Any:
        return self._inbox.get()

    def tell(self, topic: str, content: object) -> None:
        # Plain pickle: multiprocessing's would put tensors in shared memory, which can leak.
        data = pickle.dumps((topic, content))
        with self._lock, suppress(OSError):
            self._connection.send_bytes(data)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._inbox.put(self._connection.recv())
        with suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    def _beat(self) -> None:
        while True:
            time.sleep(PULSE_SECONDS)
            self.tell("pulse", self.vitals.pulse())
