"""A team's command on real devices and a real backend, with only the observers added.

On one node, its ranks are children of this process. Under the team's own torchrun, each pipeproof
process has one child, and the notes travel to rank 0, so the nodes need share no disk.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeproof.core.errors import Undecided
from pipeproof.run.observe.observer import Observer
from pipeproof.sources.recorder.job import Command

Environment = Mapping[str, str]
States = list[str | None]  # by rank: None while it trains, "" once it is done, or what went wrong

_POLL_SECONDS = 0.1
_LAST_LINES = 6


@dataclass(frozen=True)
class RealLaunch:
    command: Command
    ranks: int
    device: str  # "cuda", or "cpu", which hides the GPUs
    seconds: float

    def on_this_node(self, observer: Observer) -> None:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        shared |= dict.fromkeys(
            ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(self.ranks)
        )
        shared |= {"GROUP_RANK": "0", "GROUP_WORLD_SIZE": "1"}
        places = {
            rank: shared | dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank))
            for rank in range(self.ranks)
        }
        self.run(observer, places, lambda states: states)

    def run(
        self,
        observer: Observer,
        places: Mapping[int, Environment],
        everywhere: Callable[[States], States],
    ) -> None:
        """Starts the ranks in `places`. `everywhere` adds the states of those on other nodes."""
        folder = observer.notebook.folder
        (folder / "launch").write_bytes(pickle.dumps((self.command, observer)))
        deadline = time.monotonic() + self.seconds
        with ExitStack() as stack:
            children = {r: self._start(stack, folder, r, place) for r, place in places.items()}
            while True:
                is_late = time.monotonic() > deadline
                own = [self._state(observer, r, child, is_late) for r, child in children.items()]
                states = everywhere(own)
                if failure := next(filter(None, states), None):
                    raise Undecided(failure)
                if None not in states:
                    return
                time.sleep(_POLL_SECONDS)

    def _start(
        self, stack: ExitStack, folder: Path, rank: int, place: Environment
    ) -> subprocess.Popen[bytes]:
        environment = {"OMP_NUM_THREADS": "1", **os.environ, **self.command.environment, **place}
        environment.pop("TORCHELASTIC_USE_AGENT_STORE", None)  # each launch has a store of its own
        if self.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        with (folder / f"{rank}.log").open("wb") as log:
            child = subprocess.Popen(
                [
                    sys.executable,
                    "-u",
                    "-P",
                    "-m",
                    "pipeproof.run.script.real_rank",
                    folder / "launch",
                ],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        stack.callback(_end, child)
        return child

    def _state(
        self, observer: Observer, rank: int, child: subprocess.Popen[bytes], is_late: bool
    ) -> str | None:
        status = child.poll()
        if status == 0 or observer.notebook.is_done(rank):
            return ""
        if status is not None:
            last = _last_lines(observer.notebook.folder / f"{rank}.log")
            return f"rank {rank} of {self.command} ended with status {status}: {' | '.join(last)}"
        if is_late:
            return (
                f"rank {rank} of {self.command} had taken {observer.notebook.steps(rank)} steps "
                f"after {self.seconds:g} s; `check` tells whether it hangs"
            )
        return None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        return port


def _end(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)  # with its data loaders
    child.wait()


def _last_lines(log: Path) -> Sequence[str]:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 2000, 0))
        lines = file.read().decode(errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip(" ^~")][-_LAST_LINES:]
