"""A process that ends closes its gloo connections, and a member that is still making them fails.

Making a group is no barrier, so a rank must have heard from every member since, if only by way
of other ranks.
"""

import re
from collections.abc import Iterator, Sequence

from pipeproof.core.calls import Call
from pipeproof.core.columns import NONE, where
from pipeproof.lower.calls.drafts import Message
from pipeproof.lower.calls.host import Host
from pipeproof.lower.calls.rows import Handle

_ROOTED = re.compile(r"\w+ (to|from) rank (\d+)")


def doubts_of_early_ends(hosts: Sequence[Host]) -> Iterator[str]:
    made = [_gloo_groups(host) for host in hosts]
    for host in (host for host in hosts if host.ends_its_process):
        needed = {
            rank: row
            for rank, own in enumerate(made)
            for key, row in own.items()
            if rank != host.rank and key in made[host.rank]
        }
        if unheard := _unheard(hosts, host.rank, needed):
            calls = hosts[rank := min(unheard)].calls
            place = calls.places[calls.rows.place[needed[rank]]]
            yield (
                f"Rank {host.rank} may end while rank {rank} is still making the gloo group"
                f"{f' of {place}' if place else ''}, which then fails there. A barrier after "
                "making it prevents this."
            )
            return


def _gloo_groups(host: Host) -> dict[object, int]:
    """Those that the rank is a member of, each with the row that makes it."""
    rows = where(host.calls.rows.call == Call.GROUP).tolist()
    return {
        routed.key: row
        for routed, row in zip(host.groups, rows, strict=True)
        if routed.machine.library.on_host and host.rank in routed.group.members
    }


def _unheard(hosts: Sequence[Host], leaver: int, needed: dict[int, int]) -> set[int]:
    """The ranks that are not known to have got past their row, by the time the leaver ends."""
    unheard, reached = set(needed), {leaver: len(hosts[leaver].calls)}
    waits: dict[int, list[Handle]] = {}  # those that are still to be followed, the first one last
    news = [leaver]
    while news and unheard:
        if (rank := news.pop()) not in waits:
            awaited = (handle for handle in hosts[rank].handles.values() if handle.waits)
            waits[rank] = sorted(awaited, key=lambda handle: -handle.waits[0].number)
        while unheard and waits[rank] and waits[rank][-1].waits[0].number < reached[rank]:
            for partner in _heard_in(waits[rank].pop()):
                if partner.row > reached.get(partner.rank, NONE):
                    reached[partner.rank] = partner.row
                    news.append(partner.rank)
                if partner.row > needed.get(partner.rank, NONE):
                    unheard.discard(partner.rank)
    return unheard


def _heard_in(handle: Handle) -> list[Message]:
    """The partners that have made their call once this one has ended."""
    message, payload = handle.message, handle.message.payload
    if not payload or handle.row.call != Call.COLLECTIVE or not handle.machine.library.on_host:
        return message.partners
    if not (payload.elements or payload.gives or payload.kind == "barrier"):
        return []
    if not (rooted := _ROOTED.match(payload.kind)) or len(message.partners) == 2:
        return message.partners
    if rooted[1] == "to":
        return message.partners if int(rooted[2]) == message.rank else []
    return [partner for partner in message.partners if partner.rank == int(rooted[2])]
