"""One rank's calls, in order, with the stream of each and what the code had waited for."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from pipeproof.core.actions import Action, Kind
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Fault, Place
from pipeproof.core.limits import require_at_most
from pipeproof.core.machines import Lane, Machine
from pipeproof.core.operations import MAIN, WORLD, OpType
from pipeproof.sources.recorder.buffers import Contents, overlap

MAX_CALLS = 1_000_000  # on one rank; it ends a loop that never would

_SENT_BY = {Kind.F: Kind.SEND_F, Kind.B: Kind.SEND_B, Kind.I: Kind.SEND_B}
FEEDS = {Kind.F: Kind.RECV_F, Kind.B: Kind.RECV_B, Kind.I: Kind.RECV_B}


@dataclass(frozen=True)
class Group:
    members: tuple[int, ...]
    name: str = ""  # empty for the default group

    def qualify(self, lane: str) -> str:
        return f"{self.name}:{lane}" if self.name and lane != MAIN else lane


@dataclass(eq=False)
class Message:
    """What one send, receive or collective carries. A receive's meaning is known only later."""

    contents: str  # such as "32 x float32"
    sends: bool = False
    peer: int = -1
    label: str = ""
    action: Action | None = None
    shares: list[tuple[int, int, int]] = field(default_factory=list)  # from, to, how many
    rank: int = -1
    position: int = -1  # of its call
    readers: list[tuple[Action, Hashable]] = field(default_factory=list)  # with what each read


@dataclass
class Call:
    op: OpType
    stream: str
    after: tuple[int, ...]
    place: Place | None
    comm: str = WORLD
    messages: list[Message] = field(default_factory=list)
    kind: str = ""
    name: str | None = None
    action: Action | None = None
    received: list[Message] = field(default_factory=list)  # in the buffers that an action reads
    waited: Mapping[str, int] = field(default_factory=dict)  # before an action, on each stream


class Journal:
    """A buffer is anything hashable that stands for a tensor's memory."""

    def __init__(self, rank: int, machine: Machine) -> None:
        self.rank = rank
        self.machine = machine
        self.calls: list[Call] = []
        self.members: dict[str, tuple[int, ...]] = {}
        self.objection: Exception | None = None  # kept, since the recorded code may catch it
        # Streams run in order, so the last position on each says all that has been waited for.
        self._waited: dict[str, int] = {}
        self._news: dict[str, int] = {}  # those that no later wait or compute implies
        self._last: dict[str, int] = {}
        self._holds: Contents[Action | Message] = Contents()
        self._labels: Contents[str] = Contents()
        self._batch: object = None

    def label(self, buffer: Hashable, text: str) -> None:
        self._labels.put(buffer, text)

    def compute(
        self,
        what: Action | str,
        reads: Iterable[Hashable] = (),
        writes: Iterable[Hashable] = (),
        place: Place | None = None,
    ) -> None:
        """A transfer takes its meaning from the action that wrote its buffer, or that reads it."""
        call = Call("compute", MAIN, self._after(MAIN), place)
        for buffer in reads:
            for held in self._holds.under(buffer):
                if isinstance(held, Message):
                    self._consume(what, buffer, held, place)
                    call.received.append(held)
        if isinstance(what, Action):
            call.action, call.waited = what, {**self._waited, MAIN: len(self.calls)}
            for buffer in writes:
                self._holds.put(buffer, what)
        else:
            call.name = what
        self.wait(self._add(call))

    def transfer(
        self,
        group: Group,
        message: Message,
        buffer: Hashable,
        place: Place | None = None,
        *,
        batch: object = None,
        tag: int = 0,
    ) -> int:
        """Start a send or a receive. Those that follow each other with one `batch` are a batch."""
        machine = self.machine
        route = machine.route(sends=message.sends, batched=batch is not None)
        ends = (self.rank, message.peer) if message.sends else (message.peer, self.rank)
        # gloo matches by tag, so that each tag is a channel. NCCL ignores tags.
        channel = f" tag {tag}" if tag and machine.name == "gloo" else ""
        message.contents += f", tag {tag}" if tag else ""
        message.label = self._label_of(buffer)
        batched = batch is not None and machine.batch is not None
        if not (batched and batch is self._batch):
            stream = group.qualify(route.stream.name_for(*ends)) + channel
            comm = group.qualify(route.comm.name_for(*ends)) + channel
            pair = tuple(sorted(set(ends)))
            self.members[comm] = pair if route.comm.joins_two_ranks else group.members
            waits = message.sends or machine.receives_wait_for_compute
            op: OpType = "batch" if batched else "send" if message.sends else "recv"
            self._add(Call(op, stream, self._after(stream) if waits else (), place, comm))
        self._batch = batch
        position = len(self.calls) - 1
        self.calls[position].messages.append(message)
        message.rank, message.position = self.rank, position
        if not message.sends:
            self._holds.put(buffer, message)
            return position
        contents = set(self._holds.under(buffer))
        for held in contents:
            if isinstance(held, Message):
                self._require_arrived(f"the send to rank {message.peer}", held, place)
            elif held.kind in _SENT_BY and len(contents) == 1:
                message.action = Action(_SENT_BY[held.kind], held.stage, held.microbatch)
        return position

    def collective(
        self, group: Group, kind: str, contents: str, buffer: Hashable, place: Place | None = None
    ) -> int:
        """NCCL runs a group's collectives where it runs its batches."""
        route = self.machine.batch
        stream, comm = (
            group.qualify(lane.value if route else "collectives")
            for lane in ((route.stream, route.comm) if route else (Lane.ALL, Lane.ALL))
        )
        self.members[comm] = group.members
        message = Message(
            contents, label=self._label_of(buffer), rank=self.rank, position=len(self.calls)
        )
        call = Call("collective", stream, self._after(stream), place, comm, [message], kind)
        return self._add(call)

    def wait(self, position: int) -> None:
        """Whatever the code starts from now on comes after this call."""
        call = self.calls[position]
        if self._waited.get(call.stream, -1) >= position:
            return
        self._news = {name: last for name, last in self._news.items() if last not in call.after}
        self._news[call.stream] = self._waited[call.stream] = position

    def wait_for_all(self) -> None:
        for position in self._last.values():
            self.wait(position)

    def _label_of(self, buffer: Hashable) -> str:
        return ", ".join(dict.fromkeys(self._labels.under(buffer)))

    def _after(self, stream: str) -> tuple[int, ...]:
        return tuple(sorted(last for name, last in self._news.items() if name != stream))

    def _add(self, call: Call) -> int:
        position = len(self.calls)
        require_at_most(position + 1, MAX_CALLS, f"rank {self.rank}'s number of calls", call.place)
        self.calls.append(call)
        self._last[call.stream] = position
        self._batch = None
        return position

    def _consume(
        self, what: Action | str, buffer: Hashable, got: Message, place: Place | None
    ) -> None:
        self._require_arrived(str(what), got, place)
        if not isinstance(what, Action) or what.kind not in FEEDS:
            return
        receive = Action(FEEDS[what.kind], what.stage, what.microbatch)
        for other, part in got.readers:
            same = (other.stage, other.microbatch) == (what.stage, what.microbatch)
            if not same and overlap(part, buffer):
                cause = f"{what} reads a buffer that still holds {other.message}"
                raise self.incomplete(cause, place)
        got.readers.append((receive, buffer))
        # A message whose parts feed several actions is named after none.
        shared = len({(other.stage, other.microbatch) for other, _ in got.readers}) > 1
        got.action = None if shared else got.readers[0][0]

    def _require_arrived(self, reader: str, got: Message, at: Place | None) -> None:
        receive = self.calls[got.position]
        if receive.stream != MAIN and self._waited.get(receive.stream, -1) < got.position:
            where = f" at {receive.place}" if receive.place else ""
            raise self.incomplete(
                f"{reader} reads the buffer of the receive from rank {got.peer}{where}, "
                "which nothing has waited for",
                at,
            )

    def incomplete(self, cause: str, place: Place | None) -> Exception:
        message = f"on rank {self.rank}, {cause}"
        self.objection = Refused(Fault("incomplete", message, place=place, ranks=(self.rank,)))
        return self.objection
