"""Runs a script on real gloo processes, over the loopback address, with delays before its lines."""

import contextlib
import gc
import io
import os
import resource
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from pipeproof.processes.child_main import ANSWER
from pipeproof.processes.children import GONE, Children
from pipeproof.sources.recorder.team import PRELOAD

HASH_SEED = 1  # the recorder's own server then forks these too; a rank of it emulates only later
_LOOPBACK = "127.0.0.1"
_LOOK_SECONDS = 0.1
_MOST_SECONDS = 120
# The store's client asks for the loopback's name, and a slow name server would pass for a hang.
_NO_NAME_SERVER = {"RES_OPTIONS": "attempts:0"}
_starting = threading.Lock()
_stores = []


@dataclass(frozen=True)
class Delays:
    name: str
    seconds: dict[int, float] = field(default_factory=dict)  # by the number of a line
    # No rank makes its last line before all have got there, so none closes its connections early.
    linger: bool = False


@dataclass(frozen=True)
class Ending:
    how: str  # ends, hangs, raises or aborts
    detail: str = ""
    printed: tuple[str, ...] = ()


class RealRanks:
    """Its processes serve one run after another. One that does not end well is replaced."""

    def __init__(self, still_looks):
        self._children, self._idle = Children(), []
        self._still_looks = still_looks

    def close(self):
        self._children.close()

    def run(self, source, ranks, delays):
        with _starting, Path(os.devnull).open("w") as nowhere:
            for _ in range(ranks - len(self._idle)):
                child = self._children.start(PRELOAD, hash_seed=HASH_SEED, output=nowhere.fileno())
                self._idle.append(child)
        team, self._idle = self._idle[:ranks], self._idle[ranks:]
        team[0].ask(_open_store)
        while (message := self._children.hear()) is None:
            pass
        assert message.topic == ANSWER, message.content
        for rank, child in enumerate(team):
            child.ask(_be_rank, source, rank, ranks, message.content, delays)
        printed = {}
        ending = self._watch(team, printed)
        for child in team:
            if child in printed:
                self._idle.append(child)
            else:
                self._children.end(child)
        return ending or Ending("ends", printed=tuple(printed[child] for child in team))

    def _watch(self, team, printed):
        before, still, deadline = {}, 0, time.monotonic() + _MOST_SECONDS
        while len(printed) < len(team):
            assert time.monotonic() < deadline, "the ranks neither end nor come to rest"
            message = self._children.hear(_LOOK_SECONDS)
            if message is None:
                now = {t.id: t for c in team if c not in printed for t in _threads_of(c.pid)}
                before, still = now, (still + 1) * _are_at_rest(before, now)
                if still >= self._still_looks:
                    return Ending("hangs")
            elif message.topic == GONE:
                return Ending("aborts", str(message.content))
            elif message.topic != ANSWER:
                return Ending("raises", str(message.content))
            else:
                printed[message.child], still = message.content, 0
        return None


@dataclass(frozen=True)
class _Thread:
    id: str
    serves_sockets: bool
    asleep: bool
    work: tuple[str, ...]  # how often it was switched to, and for how long


def _threads_of(process):
    with contextlib.suppress(OSError):  # one that has just ended
        for folder in list(Path(f"/proc/{process}/task").iterdir()):
            status = dict(
                line.split(":", 1) for line in (folder / "status").read_text().splitlines()
            )
            ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
            work = (status["voluntary_ctxt_switches"], status["nonvoluntary_ctxt_switches"], *ticks)
            asleep = status["State"].split()[0] == "S"
            yield _Thread(folder.name, "gloo_tcp_loop" in status["Name"], asleep, work)


def _are_at_rest(before, now):
    """Every thread has slept throughout, though gloo's have had their turns to deliver something.

    Those wake every 10 ms, and spin on a message whose buffer is gone. A thread that a loaded
    machine keeps waiting is not asleep, and an injected delay is shorter than a look.
    """
    return (
        bool(now)
        and before.keys() == now.keys()
        and all(
            t.work != before[t.id].work if t.serves_sockets else t.asleep and t == before[t.id]
            for t in now.values()
        )
    )


def _open_store():
    """As torchrun's agent does. Returns its port."""
    import torch.distributed as dist

    os.environ.update(_NO_NAME_SERVER)
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    options = {"is_master": True, "wait_for_workers": False, "master_listen_fd": listener.detach()}
    _stores[:] = [dist.TCPStore(_LOOPBACK, port, **options)]
    return port


def _be_rank(source, rank, ranks, port, delays):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR=_LOOPBACK, MASTER_PORT=str(port))
    os.environ.update(_NO_NAME_SERVER, TORCHELASTIC_USE_AGENT_STORE="True")
    code, last = compile(source, "script.py", "exec"), len(source.splitlines())
    names = {"__name__": "__main__"}

    def delay(frame, event, _):
        if frame.f_code is not code:
            return None
        if event == "line" and frame.f_lineno in delays.seconds:
            time.sleep(delays.seconds[frame.f_lineno])
        if event == "line" and frame.f_lineno == last and delays.linger:
            _meet_through_the_store(rank, ranks)
        return delay

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        sys.settrace(delay)
        try:
            exec(code, names)
        finally:
            sys.settrace(None)
    names.clear()  # as at a process's exit: the handles die, and the connections with them
    gc.collect()
    return printed.getvalue()


def _meet_through_the_store(rank, ranks):
    from torch.distributed.distributed_c10d import _get_default_store

    store = _get_default_store()
    store.set(f"rank {rank} is done", "")
    store.wait([f"rank {other} is done" for other in range(ranks)])
