"""A rank's operations while they are still being worked out, and the order among them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pipeproof.core.actions import Action
from pipeproof.core.calls import Payload
from pipeproof.core.columns import NONE
from pipeproof.core.findings import FaultKind, Place
from pipeproof.core.operations import OpType

# What must finish: the position of an operation on each of some streams. It is never changed.
Frontier = dict[str, int]


@dataclass(eq=False, slots=True)
class Message:
    """One end of a transfer, or one member's share of a collective."""

    rank: int
    data: str  # in the end, all that the partners must agree on
    sends: bool = False
    peer: int = NONE
    payload: Payload | None = None  # None for those that only open something
    row: int = NONE  # of its call
    slack: int = 0
    position: int = NONE  # of its operation
    number: int = NONE  # on its channel
    partners: "list[Message]" = field(default_factory=list)  # with itself
    awaited_at: int = NONE  # the first row that is sure to come after it
    label: str = ""
    action: Action | None = None
    remark: str = ""  # a sentence on what it expects, for a mispairing that it is part of


@dataclass(eq=False, slots=True)
class Draft:
    op: OpType
    stream: str
    place: Place | None
    name: str | None = None
    comm: str = ""
    messages: tuple[Message, ...] = ()
    kind: str = ""
    action: Action | None = None
    after: tuple[int, ...] = ()
    rule: str = ""  # a sentence on why it waits, for a deadlock that it is part of
    is_fence: bool = False  # a collective whose finish shows that every member has started it


class Line(NamedTuple):
    rank: int
    position: int
    reason: str


class Objection(NamedTuple):
    """A fault that shows in the calls themselves, whatever the timing."""

    kind: FaultKind
    message: str
    lines: tuple[Line, ...] = ()
    place: Place | None = None
    ranks: tuple[int, ...] = ()  # besides those of the lines


def joined(one: Frontier, other: Frontier) -> Frontier:
    news = {stream: last for stream, last in other.items() if one.get(stream, NONE) < last}
    return one | news if news else one


class Streams:
    """Lists one rank's operations, each after what its stream was told to wait for."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._frontiers: dict[str, Frontier] = {}
        self._passed: dict[str, Frontier] = {}  # what the last operation on a stream came after

    def frontier(self, stream: str) -> Frontier:
        return self._frontiers.get(stream, {})

    def all(self) -> list[str]:
        return list(self._frontiers)

    def join(self, stream: str, frontier: Frontier) -> None:
        self._frontiers[stream] = joined(self.frontier(stream), frontier)

    def news(self, stream: str, frontier: Frontier) -> Frontier:
        """The part of a frontier that no operation on this stream has waited for."""
        passed = self._passed.get(stream, {})
        return {s: last for s, last in frontier.items() if passed.get(s, NONE) < last}

    def add(self, draft: Draft, after: Frontier) -> Frontier:
        """Returns the frontier of this operation alone."""
        stream, position = draft.stream, len(self.drafts)
        news = self.news(stream, joined(self.frontier(stream), after))
        draft.after = tuple(sorted(last for other, last in news.items() if other != stream))
        for message in draft.messages:
            message.position = position
        self.drafts.append(draft)
        self._passed.setdefault(stream, {}).update(news, **{stream: position})
        self._frontiers[stream] = alone = {stream: position}
        return alone
