"""The state of the rank that this process is. The emulation is put in once, and looks here."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, cast

from pipeproof.core.call_writer import CallWriter
from pipeproof.core.calls import DEFAULT_STREAM
from pipeproof.core.findings import Place
from pipeproof.processes.child_main import tell
from pipeproof.sources.recorder.job import Job, Report
from pipeproof.sources.recorder.lines import Lines
from pipeproof.sources.recorder.mail import DRAFT, Mail

if TYPE_CHECKING:
    from pipeproof.sources.recorder.comms.delivery import Delivery
    from pipeproof.sources.recorder.watch.backward import Graphs
    from pipeproof.sources.recorder.watch.steps import Steps

CPU = -1  # in place of a GPU's index


@dataclass(eq=False)
class Capture:
    job: Job
    rank: int
    folder: str  # that all ranks share
    gpus: int
    mail: Mail
    lines: Lines
    graphs: "Graphs"
    steps: "Steps"
    writer: CallWriter = field(default_factory=CallWriter)
    gpu: int = 0  # the current one
    world: str = ""  # tells the groups of one `init_process_group` from those of an earlier one
    undelivered: dict["Delivery", None] = field(default_factory=dict)
    sharded_parameters: Counter[str] = field(default_factory=Counter)  # on each group
    launched: Place | None = None  # where it started a process that may be the real job
    progress: int = 0  # counts operators, calls and polls of handles
    idle_since: int = -1  # the progress at the last sleep, or the last look for a missing file
    communicated: bool = False
    training: bool = False
    misled: bool = False
    objection: Exception | None = None  # pipeproof's own, kept since the code may catch it


class _Thread(threading.local):
    watched = False
    _stream = DEFAULT_STREAM
    catch_up: Callable[[], None] | None = None  # with a backward that moves between streams
    placing: int | None = None  # the device that the running call names for its result
    carrying = ""  # what the next collectives are of, where that is known
    forcing = False  # a storage is being taken from under its tensors

    def __init__(self) -> None:
        self.switches: list[tuple[int, int]] = []  # from which autograd node on, which stream

    @property
    def stream(self) -> int:
        if self.catch_up:
            self.catch_up()
        return self._stream

    @stream.setter
    def stream(self, stream: int) -> None:
        if self.catch_up:
            self.catch_up()
        self._stream = stream


now = cast(Capture, None)  # until a job starts; no thread is watched before that
thread = _Thread()


def here() -> Place | None:
    return now.lines.here()


@contextmanager
def unwatched() -> Iterator[None]:
    """Work in the block is neither recorded nor counted, and every tensor is on the CPU."""
    watched, thread.watched = thread.watched, False
    try:
        yield
    finally:
        thread.watched = watched


def mislead(what: str) -> None:
    """The code goes on with something made up, so the recording earns no `ok`."""
    now.writer.gap(what, here())
    if not now.misled:  # C++ may crash on what is made up, and this much is then still judged
        now.misled = True
        tell(DRAFT, Report(now.writer.finish("stuck"), None, True, now.steps.made, None, ()))


def not_emulated(what: str) -> NoReturn:
    mislead(f"{what} is not emulated")
    raise NotImplementedError(f"pipeproof does not emulate {what}")


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Calls of `owner.name` go to `around`, with the original as its first argument."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def put(owner: Any, **attributes: object) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def answering(value: object = None) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: value
