"""Acts out a Program's communicators, rendezvous and buffering on gloo.

A transfer is a header and then a payload. gloo finishes a send only once its receive is posted,
so waiting for a header is the rendezvous. The header also keeps a message of the wrong size
from aborting its receiver. The tag of a header names its communicator and nothing else, so
messages pair by order.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from hashlib import blake2b
from itertools import count
from typing import Protocol

import torch
from torch.distributed import ProcessGroup

from pipeproof.core.program import Program
from pipeproof.run.engine.groups import Groups
from pipeproof.run.engine.ledger import End, Ledger, Snapshot, Turn
from pipeproof.run.engine.link import Parcel

NO_PAYLOAD = -1


class Work(Protocol):
    def wait(self) -> object: ...


class GlooLink:
    device = torch.device("cpu")
    hang_seconds = 0.0
    hangs_on_misfit = False
    notes: tuple[str, ...] = (
        "This is certain, not a time-out: every stream was waiting, and for no partner "
        "that had started.",
    )

    def __init__(self, program: Program, ledger: Ledger, groups: Groups) -> None:
        self._buffer = program.buffer
        self._ledger = ledger
        self._wire = _Wire(groups.control, ledger.rank)
        self._comm_numbers = {comm: number for number, comm in enumerate(program.comms)}
        self._payload_tags = count(2 * len(program.comms))
        used = sorted(set(program.comm[program.rows_of("collective")].tolist()))
        comms = [program.comms[number] for number in used]
        self._groups = groups.of({comm: tuple(sorted(program.members_of(comm))) for comm in comms})
        self._buffered: defaultdict[End, deque[tuple[Turn, Work]]] = defaultdict(deque)
        self._payloads: list[Work] = []

    def launching(self, position: int) -> AbstractContextManager[None]:
        return nullcontext()

    def has_finished(self, position: int) -> bool:
        return True

    def share(self, tensors: Sequence[torch.Tensor]) -> None:
        pass

    def transfer(self, position: int, parcels: Sequence[Parcel]) -> None:
        arrivals, departures = [], []
        for parcel, part in zip(parcels, self._ledger.ops[position].transfers, strict=True):
            end = parcel.turn.end
            if end.role == "recv":
                header = _header()
                arrivals.append((parcel, header, self._wire.recv(header, end, self._tag(end))))
                continue
            tag = next(self._payload_tags)
            header = _header(tag, len(parcel.message), parcel.layout)
            buffered = self._buffered[end]
            buffered.append((parcel.turn, self._wire.send(header, end, self._tag(end))))
            self._payloads.append(self._wire.send(parcel.message, end, tag))
            while len(buffered) > max(self._buffer, part.slack):
                departures.append(buffered.popleft())
        for parcel, header, work in arrivals:
            self._wait(position, parcel.turn, work)
            self._take_payload(parcel.turn.end, header, parcel)
        for turn, work in departures:
            self._wait(position, turn, work)

    def meet(self, position: int, turns: Sequence[Turn], signature: str) -> ProcessGroup | None:
        """The members greet each other first. None where their calls differ, and would crash."""
        own = _header(0, 0, signature)
        greetings = [(turn, *self._greet(turn.end, own)) for turn in turns]
        for turn, _, works in greetings:
            for work in works:
                self._wait(position, turn, work)
        agreed = all(torch.equal(theirs, own) for _, theirs, _ in greetings)
        return self._groups[self._ledger.ops[position].comm] if agreed else None

    def release(self, snapshots: Sequence[Snapshot]) -> None:
        """Stands in for every partner that this rank still owes."""
        own = snapshots[self._ledger.rank].started
        owed = [
            theirs.partner
            for snapshot in snapshots
            for theirs, started in snapshot.started.items()
            if theirs.peer == self._ledger.rank
            for _ in range(started - own[theirs.partner])
        ]
        works, headers = [], []
        for end in owed:
            if end.role == "collective":
                works += self._greet(end, _header())[1]
            elif end.role == "send":
                works.append(self._wire.send(_header(), end, self._tag(end)))
            else:
                headers.append((end, _header()))
                works.append(self._wire.recv(headers[-1][1], end, self._tag(end)))
        for work in works:
            work.wait()
        for end, header in headers:
            self._take_payload(end, header, None)

    def close(self) -> None:
        headers = [work for buffered in self._buffered.values() for _, work in buffered]
        for work in headers + self._payloads:
            work.wait()

    def _tag(self, end: End) -> int:
        return 2 * self._comm_numbers[end.comm] + (end.role == "collective")

    def _wait(self, position: int, turn: Turn, work: Work) -> None:
        self._ledger.note_waiting(position, [turn])
        work.wait()
        self._ledger.note_waiting(position, [])

    def _greet(self, end: End, own: torch.Tensor) -> tuple[torch.Tensor, list[Work]]:
        theirs, tag = _header(), self._tag(end)
        return theirs, [self._wire.recv(theirs, end, tag), self._wire.send(own, end, tag)]

    def _take_payload(self, end: End, header: torch.Tensor, parcel: Parcel | None) -> None:
        tag, length, layout = header.tolist()
        if tag == NO_PAYLOAD:
            return
        if parcel and layout == _digest(parcel.layout):
            self._wire.recv(parcel.message, end, tag).wait()
        else:
            self._wire.recv(torch.empty(length, dtype=torch.uint8), end, tag).wait()


def _header(payload_tag: int = NO_PAYLOAD, length: int = 0, layout: str = "") -> torch.Tensor:
    return torch.tensor([payload_tag, length, _digest(layout)], dtype=torch.int64, device="cpu")


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="backslashreplace"), digest_size=7).digest())


class _Wire:
    """gloo's sends and receives, and the same between a rank and itself, which gloo lacks."""

    def __init__(self, group: ProcessGroup, rank: int) -> None:
        self._group = group
        self._rank = rank
        self._lock = threading.Lock()
        self._unmatched: defaultdict[tuple[int, bool], deque[tuple[torch.Tensor, threading.Event]]]
        self._unmatched = defaultdict(deque)

    def send(self, tensor: torch.Tensor, end: End, tag: int) -> Work:
        if end.peer == self._rank:
            return self._to_self(tensor, tag, sends=True)
        return self._group.send([tensor], end.peer, tag)

    def recv(self, tensor: torch.Tensor, end: End, tag: int) -> Work:
        if end.peer == self._rank:
            return self._to_self(tensor, tag, sends=False)
        return self._group.recv([tensor], end.peer, tag)

    def _to_self(self, tensor: torch.Tensor, tag: int, *, sends: bool) -> Work:
        with self._lock:
            if not self._unmatched[tag, not sends]:
                met = threading.Event()
                self._unmatched[tag, sends].append((tensor, met))
                return met
            other, met = self._unmatched[tag, not sends].popleft()
        source, target = (tensor, other) if sends else (other, tensor)
        target.copy_(source)
        met.set()
        return met
