"""The ranks' journals, put together as a Program."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from pipeproof.core.actions import Action, Kind
from pipeproof.core.operations import Op
from pipeproof.core.program import Program
from pipeproof.sources.recorder.inputs import require_inputs
from pipeproof.sources.recorder.journal import Call, Journal, Message

_OPTIMIZER = Action(Kind.OPTIMIZER)


def assemble(journals: Sequence[Journal], *, fully_marked: bool, about: str = "") -> Program:
    """Unless every compute is marked, an end with no name means what its partner does."""
    for journal in journals:
        if all(call.action != _OPTIMIZER for call in journal.calls):
            journal.compute(_OPTIMIZER)
    meetings = _partners(journals)
    require_inputs(journals, meetings, fully_marked=fully_marked)
    for partners in meetings:
        _show_disputed_share(partners)
        _name_alike(partners, fully_marked)
    return Program.from_ops(
        [[_op(call) for call in journal.calls] for journal in journals],
        members={comm: group for journal in journals for comm, group in journal.members.items()},
        about=about,
    )


def _partners(journals: Sequence[Journal]) -> list[list[Message]]:
    """The messages that meet: by their order between two ranks, or on a communicator."""
    lanes: dict[object, dict[object, list[Message]]] = defaultdict(lambda: defaultdict(list))
    for journal in journals:
        for call in journal.calls:
            for message in call.messages:
                ends = (journal.rank, message.peer)
                if call.op == "collective":
                    lanes[call.comm][journal.rank].append(message)
                else:
                    channel = (call.comm, ends if message.sends else ends[::-1])
                    lanes[channel][message.sends].append(message)
    return [
        [message for message in meeting if message]
        for lane in lanes.values()
        for meeting in zip_longest(*lane.values())
    ]


def _show_disputed_share(partners: list[Message]) -> None:
    """In an all-to-all only the two ends of each share must agree on its size."""
    claimed: dict[tuple[int, int], int] = {}
    for message in partners:
        for source, target, count in message.shares:
            other = claimed.setdefault((source, target), count)
            if other != count:
                way = f"from rank {source} to rank {target}"
                for partner in partners:
                    partner.contents += f", {count if partner is message else other} {way}"
                return


def _name_alike(partners: list[Message], fully_marked: bool) -> None:
    """Leave in each label all that must agree between the partners, and no more."""
    labelled = any(message.label for message in partners)
    names = [m.label if labelled or not m.action else m.action.message for m in partners]
    known = "" if fully_marked else next(filter(None, names), "")
    alike = len({message.contents for message in partners}) == 1
    for message, own in zip(partners, names, strict=True):
        name = own or known
        if name and not alike:
            name += f" ({message.contents})"
        message.label = name or message.contents


def _op(call: Call) -> Op:
    parts = tuple(
        Op("send" if m.sends else "recv", peer=m.peer, data=m.label, action=m.action)
        for m in call.messages
    )
    alone = parts[0] if parts and call.op != "batch" else Op("compute", action=call.action)
    return Op(
        call.op,
        name=call.name,
        stream=call.stream,
        comm=call.comm,
        peer=alone.peer,
        data=alone.data,
        kind=call.kind,
        parts=parts if call.op == "batch" else (),
        after=call.after,
        action=alone.action,
        place=call.place,
    )
