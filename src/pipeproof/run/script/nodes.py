"""Real launches under the team's own torchrun. Rank 0 compares, and the others do as it asks."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch.distributed as dist

from pipeproof.core.errors import Undecided
from pipeproof.run.engine.pool import open_pool
from pipeproof.run.engine.rank import Rank
from pipeproof.run.observe.notes import Notebook
from pipeproof.run.observe.observer import Observer
from pipeproof.run.script.comparison import notebook_in
from pipeproof.run.script.real import RealLaunch, States, free_port

Result = TypeVar("Result")
Launch = Callable[[RealLaunch, Observer], None]

# The others wait while rank 0 trains the reference. Each launch has its own limit, and the pool
# notices a rank that is gone.
_PATIENCE = timedelta(days=7)


def on_all_nodes(ranks: int, lead: Callable[[Launch], Result]) -> Result:
    """Every process calls this, and gets what `lead` returned on rank 0."""
    with open_pool(ranks, backend="gloo") as pool:
        result: Result | None = pool.run(_lead_or_follow, lead)[0]
    assert result is not None
    return result


def _lead_or_follow(rank: Rank, lead: Callable[[Launch], Result]) -> Result | None:
    nodes = _Nodes(rank.index, rank.size, dist.new_group(backend="gloo", timeout=_PATIENCE))
    ended = threading.Event()

    def show_life() -> None:
        while not ended.wait(1):
            rank.progress()

    threading.Thread(target=show_life, daemon=True).start()
    try:
        if rank.index:
            nodes.follow()
            return None
        result = lead(nodes.launch)
        nodes.from_first(None)
        return result
    finally:
        ended.set()


@dataclass(frozen=True)
class _Nodes:
    rank: int
    size: int
    group: Any

    def launch(self, launch: RealLaunch, observer: Observer) -> None:
        if launch.ranks == 1:
            launch.on_this_node(observer)
            return
        port = free_port()
        self.from_first((launch, observer, port))
        for rank in range(1, self.size) if observer.leads else ():
            assert observer.leads
            self._send(observer.leads, f"{rank}-*.lead", rank)
        self._take_part(launch, observer, port)
        for rank in range(1, self.size):
            self._receive(observer.notebook, rank)

    def follow(self) -> None:
        while asked := self.from_first(None):
            launch, observer, port = asked
            with TemporaryDirectory(prefix="pipeproof-") as folder, suppress(Undecided):
                notebook = notebook_in(Path(folder), "notes")
                leads = observer.leads and notebook_in(Path(folder), "leads")
                if leads:
                    self._receive(leads, 0)
                self._take_part(launch, replace(observer, notebook=notebook, leads=leads), port)
                self._send(notebook, f"{self.rank}[-.]*", 0)

    def from_first(self, item: Any) -> Any:
        box = [item]
        dist.broadcast_object_list(box, 0, self.group)
        return box[0]

    def _take_part(self, launch: RealLaunch, observer: Observer, port: int) -> None:
        def everywhere(own: States) -> States:
            gathered: list[Any] = [None] * self.size
            dist.all_gather_object(gathered, own, self.group)
            return [state for states in gathered for state in states]

        place = {"MASTER_ADDR": os.environ["MASTER_ADDR"], "MASTER_PORT": str(port)}
        launch.run(observer, {self.rank: place}, everywhere)

    def _send(self, notebook: Notebook, pattern: str, to: int) -> None:
        for path in notebook.folder.glob(pattern):
            dist.send_object_list([(path.name, path.read_bytes())], to, self.group)
        dist.send_object_list([None], to, self.group)

    def _receive(self, notebook: Notebook, source: int) -> None:
        while True:
            box: list[Any] = [None]
            dist.recv_object_list(box, source, self.group)
            if box[0] is None:
                return
            name, content = box[0]
            (notebook.folder / name).write_bytes(content)
