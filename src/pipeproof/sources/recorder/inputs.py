"""Whether each marked action got its input from the neighbouring stage, in time.

With the send and the receive both missing, or both in the wrong place, nothing hangs or mispairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pipeproof.core.actions import PEER_OFFSET
from pipeproof.sources.recorder.journal import FEEDS, Call, Journal, Message

_CARRY_NO_INPUT = ("all_reduce", "reduce", "barrier")
_ALL_MEMBERS = -1  # the peer of a collective


def require_inputs(
    journals: Sequence[Journal], meetings: Iterable[Sequence[Message]], *, fully_marked: bool
) -> None:
    """Unless all is marked, any message that no mark names may be an action's input."""
    owners = {c.action.stage: journal.rank for journal, c in _actions(journals) if c.action}
    made = {
        (FEEDS[call.action.kind], call.action.stage, call.action.microbatch): position
        for journal in journals
        for position, call in enumerate(journal.calls)
        if call.action and call.action.kind in FEEDS
    }
    partners = {message: meeting for meeting in meetings for message in meeting}
    spare = {journal.rank: [] if fully_marked else _unnamed(journal) for journal in journals}
    for journal, call in _actions(journals):
        assert call.action is not None
        receive = replace(call.action, kind=FEEDS[call.action.kind])
        stage = receive.stage + PEER_OFFSET[receive.kind]
        source = owners.get(stage, journal.rank)
        if source == journal.rank:
            continue
        ready = made.get((receive.kind, stage, receive.microbatch), -1)
        if received := [got for got in call.received if got.peer == source]:
            early = [_sent_early(partners[got], source, ready) for got in received]
            # A send that a mark names otherwise is a mispairing, which `check` explains better.
            if not fully_marked and all(sent and not sent.action for sent in early) and early[0]:
                cause = f"the input of {call.action} is sent before it has been computed"
                sender = journals[source]
                raise sender.incomplete(cause, sender.calls[early[0].position].place)
            continue
        candidates = (
            got
            for got in spare[journal.rank]
            if got.peer in (source, _ALL_MEMBERS)
            and _has_arrived(journal, got, call)
            and not _sent_early(partners[got], source, ready)
        )
        if (got := next(candidates, None)) is None:
            cause = f"{call.action} runs before its input is received from rank {source}"
            raise journal.incomplete(cause, call.place)
        spare[journal.rank].remove(got)


def _sent_early(meeting: Sequence[Message], source: int, ready: int) -> Message | None:
    """The source's end of the meeting, if it starts before that position."""
    return next((m for m in meeting if m.rank == source and m.position < ready), None)


def _actions(journals: Sequence[Journal]) -> Iterator[tuple[Journal, Call]]:
    for journal in journals:
        yield from ((journal, c) for c in journal.calls if c.action and c.action.kind in FEEDS)


def _unnamed(journal: Journal) -> list[Message]:
    calls = (call for call in journal.calls if not call.kind.startswith(_CARRY_NO_INPUT))
    return [m for call in calls for m in call.messages if not (m.sends or m.readers)]


def _has_arrived(journal: Journal, got: Message, before: Call) -> bool:
    return before.waited.get(journal.calls[got.position].stream, -1) >= got.position
