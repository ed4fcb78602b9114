"""What gloo does with a call whatever its partners do: it raises, misreads, or spoils a buffer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pipeproof.core.calls import Call
from pipeproof.core.columns import NONE
from pipeproof.lower.calls.drafts import Line, Objection
from pipeproof.lower.calls.host import Host

# The operators in place whose result does not depend on what the tensor held.
_OVERWRITING = (
    "copy_",
    "fill_",
    "zero_",
    "_foreach_copy_",
    "_foreach_zero_",
    "normal_",
    "uniform_",
)


class _Spoiled(NamedTuple):
    begin: int
    end: int
    row: int


def failing_calls(host: Host) -> Iterator[Objection]:
    for handle in host.handles.values():
        payload = handle.message.payload
        if not (payload and handle.machine.library.on_host):
            continue
        how, reason = payload.on_gloo, "is such a call."
        if payload.layout and handle.row.call != Call.COLLECTIVE:
            how, reason = "raises on a tensor that is not contiguous", f"is given {payload.layout}."
        if how:
            line = Line(host.rank, handle.message.position, reason)
            yield Objection("mispaired", f"gloo {how}, as on rank {host.rank}", (line,))


def spoiling_rows(host: Host) -> set[int]:
    """The calls of `reduce` that leave partial results in a tensor which they seem only to read."""
    return {
        row
        for row, handle in host.handles.items()
        if handle.machine.library.on_host and (payload := handle.message.payload)
        if payload.kind.startswith("reduce to rank ")
        if not payload.kind.startswith(f"reduce to rank {host.rank} ")
    }


def doubts_of_spoiled_reads(host: Host) -> Iterator[str]:
    """No fault, since code often works out on every rank what only the root goes on to use."""
    calls, spoiling = host.calls, spoiling_rows(host)
    spoiled: defaultdict[int, list[_Spoiled]] = defaultdict(list)  # by storage
    columns = (column.tolist() for column in vars(calls.uses).values()) if spoiling else ()
    for row, storage, begin, end, gaps, writes, name, place in zip(*columns, strict=True):
        met = [part for part in spoiled[storage] if max(part.begin, begin) < min(part.end, end)]
        operator = "" if name == NONE else calls.names[name]
        if met and not writes:
            reduced, read = calls.places[calls.rows.place[met[0].row]], calls.places[place]
            yield (
                f"On gloo, `reduce` leaves partial results on the ranks that are not its root. "
                f"Rank {host.rank} reads those of {reduced or 'one'} at {read or 'a later line'}."
            )
            return
        if writes and not gaps and (operator in _OVERWRITING or not operator.endswith("_")):
            for part in met:
                spoiled[storage].remove(part)
                rest = part._replace(end=begin), part._replace(begin=end)
                spoiled[storage] += [left for left in rest if left.begin < left.end]
        if row in spoiling:
            spoiled[storage].append(_Spoiled(begin, end, row))
