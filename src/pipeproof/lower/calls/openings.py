"""Where the host waits for other hosts: to make a group, and to open a communicator or a link.

Each is an ordinary transfer or collective on the host's stream, on a communicator of its own.
"""

from collections.abc import Sequence

from pipeproof.core.columns import NONE
from pipeproof.core.findings import Place
from pipeproof.lower.calls.drafts import Draft, Message
from pipeproof.lower.calls.groups import RoutedGroup, members_text

_GLOO_GROUP = "On gloo, making a group holds the host until every member makes it."
_EAGER_GROUP = (
    "With `device_id`, making a group holds the host until all ranks make one, members or not."
)
_COMMUNICATOR = (
    "The first call on a communicator holds the host until all its ranks make one. A pair's lone "
    "transfers have one communicator, and a group's batches and collectives another."
)
_COLLECTIVE = "A communicator's first collective holds the host until every member's host makes it."
_LINK = (
    "The first transfer in each direction holds the host until the peer's host makes the matching "
    "call, and a batch launches nothing before all its links are open."
)
_BOTH_WAYS = (
    "Two ranks that are half a communicator apart, as any pair is, must open the same directions "
    "between them in one call."
)


class Openings:
    """One rank's. The drafts' streams are left to the caller."""

    def __init__(self, rank: int, ranks: int, members: dict[str, tuple[int, ...]]) -> None:
        self._rank, self._everyone, self._members = rank, tuple(range(ranks)), members
        self._open: set[object] = set()

    def of_group(self, routed: RoutedGroup, place: Place | None) -> Draft:
        group = routed.group
        call = "init_process_group" if group.is_default else "new_group"
        if routed.machine.eager:
            parent = group.parent or self._everyone
            comm = f"making groups ({members_text(parent)})"
            return self._meeting(call, "a group", comm, parent, place, _EAGER_GROUP)
        listed = f"ranks {members_text(group.members)}"
        if routed.meets_when_made and self._rank in group.members:
            comm = f"making {routed.title or 'the default group'}"
            return self._meeting(call, listed, comm, group.members, place, _GLOO_GROUP)
        return Draft("compute", "", place, f"{call} of {listed}")

    def of_communicator(
        self, routed: RoutedGroup, comm: str, place: Place | None, *, collective: bool
    ) -> list[Draft]:
        members = self._members[comm]
        firsts = [] if routed.machine.eager else [("opening", _COMMUNICATOR)]
        firsts += [("connecting", _COLLECTIVE)] if collective else []
        return [
            self._meeting(verb, f"communicator {comm}", f"{verb} {comm}", members, place, rule)
            for verb, rule in firsts
            if len(members) > 1 and self._is_first((verb, comm))
        ]

    def of_links(self, comm: str, parts: Sequence[Message], place: Place | None) -> list[Draft]:
        """These run side by side."""
        new = [
            (part.peer, part.sends)
            for part in parts
            if part.peer != self._rank and self._is_first((comm, part.peer, part.sends))
        ]
        if not new:
            return []
        members = self._members[comm]
        across = members[(members.index(self._rank) + len(members) // 2) % len(members)]
        across = self._rank if len(members) % 2 else across
        both = [link for link in new if link[0] == across and (across, not link[1]) in new]
        drafts = []
        for name, links in (
            (f"links of {comm}", [link for link in new if link not in both]),
            (f"links of {comm}, both ways", both),
        ):
            if not links:
                continue
            self._members[name] = members
            ends = tuple(
                Message(self._rank, "a handshake", sends, peer, slack=NONE) for peer, sends in links
            )
            rule = f"{_LINK} {_BOTH_WAYS}" if across in dict(links) else _LINK
            draft = Draft("batch", "", place, None, name, ends, rule=rule)
            if len(ends) == 1:
                draft.op = "send" if ends[0].sends else "recv"
            drafts.append(draft)
        return drafts

    def _is_first(self, what: object) -> bool:
        is_new = what not in self._open
        self._open.add(what)
        return is_new

    def _meeting(
        self,
        kind: str,
        data: str,
        comm: str,
        members: tuple[int, ...],
        place: Place | None,
        rule: str,
    ) -> Draft:
        self._members[comm] = members
        share = (Message(self._rank, data),)
        return Draft("collective", "", place, None, comm, share, kind, rule=rule, is_fence=True)
