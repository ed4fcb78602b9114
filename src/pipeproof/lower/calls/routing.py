"""From Calls to a Program: each call gets its stream and communicator, and each wait its place."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pipeproof.core.calls import Call, Calls, How
from pipeproof.core.columns import where
from pipeproof.core.findings import Fault, FaultKind, Place, Step
from pipeproof.core.limits import MAX_OPERATIONS, require_at_most
from pipeproof.core.machines import Machine
from pipeproof.core.program import Program
from pipeproof.lower.calls.assembling import assemble
from pipeproof.lower.calls.batches import needing_chains
from pipeproof.lower.calls.drafts import Line, Objection
from pipeproof.lower.calls.gloo import doubts_of_spoiled_reads, failing_calls
from pipeproof.lower.calls.groups import RoutedGroup, disagreements, route_groups
from pipeproof.lower.calls.host import Host
from pipeproof.lower.calls.inputs import marked_actions, missing_inputs, unbalanced
from pipeproof.lower.calls.leaving import doubts_of_early_ends
from pipeproof.lower.calls.marks import Meanings, follow_marks
from pipeproof.lower.calls.naming import count_unvouched, name_gradients, name_meeting
from pipeproof.lower.calls.openings import Openings
from pipeproof.lower.calls.partners import meet, presume_partners
from pipeproof.lower.calls.rows import Rules
from pipeproof.lower.calls.touching import frees_under_sends, touches_of

__all__ = ["Routed", "Rules", "route_calls"]

_MOST_OBJECTIONS = 5


@dataclass(frozen=True, eq=False)
class Routed:
    program: Program
    machines: tuple[Machine, ...]  # of the groups; the default group's is the first
    faults: tuple[Fault, ...]  # those that show in the calls themselves
    doubts: tuple[str, ...]  # sentences; with any, there is no `ok`
    remarks: Mapping[tuple[int, FaultKind], str]  # on a row, for a fault that it is part of
    unvouched: int  # messages that only their size, dtype and layout tell apart
    posted_ahead: int  # receives for a step that was not recorded
    threaded: bool  # several threads communicate
    freed_sends: tuple[Place | None, ...] = ()  # where a send's buffer is emptied before its wait


def route_calls(calls: Calls, machine: Machine, rules: Rules, buffer: int = 0) -> Routed:
    require_at_most(sum(map(len, calls.ranks)), MAX_OPERATIONS, "the number of calls")
    groups = route_groups(calls, machine)
    members: dict[str, tuple[int, ...]] = {}
    by_offset = needing_chains(calls, groups)
    meanings = [follow_marks(rank, own) for rank, own in enumerate(calls.ranks)]
    hosts = []
    for rank, own in enumerate(calls.ranks):
        openings = Openings(rank, len(calls.ranks), members)
        hosts.append(host := Host(rank, own, groups[rank], openings, members, by_offset, rules))
        host.run(_reading_on_host(host, meanings[rank]))
        for row, handle in host.handles.items():
            handle.message.label = meanings[rank].labels.get(row, "")
            handle.message.action = meanings[rank].actions.get(row)
    marked = [marked_actions(host) for host in hosts]
    for host in hosts if rules.bare or any(marked) else ():
        host.end_with_optimizer()

    meetings = meet(hosts)
    unanswered, posted_ahead = presume_partners(hosts, members)
    for partners in meetings:
        comm = hosts[partners[0].rank].streams.drafts[partners[0].position].comm
        name_meeting(partners, members[comm], fully_marked=calls.stand_ins)
    unvouched = count_unvouched(meetings, name_gradients(hosts))

    touches = [touches_of(host, meaning) for host, meaning in zip(hosts, meanings, strict=True)]
    program = replace(assemble(hosts, touches, members, calls.about), buffer=buffer)
    searches = (
        (objection for meaning in meanings for objection in meaning.objections),
        missing_inputs(hosts, marked, meanings, fully_marked=calls.stand_ins),
        () if program.is_one_step else unbalanced(marked),
        _disagreeing_groups(hosts, groups),
        (objection for host in hosts for objection in host.objections),
        (objection for host in hosts for objection in failing_calls(host)),
    )
    objections = (found for search in searches for found in islice(search, _MOST_OBJECTIONS))
    doubts = (doubt for host in hosts for doubt in _doubts(host))
    return Routed(
        program,
        _machines(groups) or (machine,),
        tuple(_fault(program, objection) for objection in objections),
        (*doubts, *unanswered, *doubts_of_early_ends(hosts)),
        dict(_remarks(hosts)),
        unvouched,
        posted_ahead,
        any(len({h.row.thread for h in host.handles.values()} | {0}) > 1 for host in hosts),
        tuple(place for host in hosts for place in frees_under_sends(host)),
    )


def _reading_on_host(host: Host, meanings: Meanings) -> set[int]:
    how = host.calls.rows.how
    return {
        row
        for row, received in meanings.received.items()
        if any(not how[receive] & How.ON_DEVICE for receive, _ in received)
    }


def _machines(groups: Sequence[Sequence[RoutedGroup]]) -> tuple[Machine, ...]:
    every = [routed for own in groups for routed in reversed(own)]
    defaults = [routed for routed in every if routed.group.is_default]
    defaults.sort(key=lambda routed: not routed.used)
    used = (routed for routed in every if routed.used)
    return tuple(dict.fromkeys(routed.machine for routed in (*defaults[:1], *used)))


def _remarks(hosts: Sequence[Host]) -> Iterator[tuple[tuple[int, FaultKind], str]]:
    for row, draft in enumerate(draft for host in hosts for draft in host.streams.drafts):
        if draft.rule:
            yield (row, "deadlock"), draft.rule
        yield from (((row, "mispaired"), m.remark) for m in draft.messages if m.remark)


def _doubts(host: Host) -> Iterator[str]:
    yield from host.threads.doubts.values()
    yield from host.doubts[:1]
    yield from doubts_of_spoiled_reads(host)
    for what, place in host.calls.gaps:
        yield f"On rank {host.rank}{f', at {place}' if place else ''}: {what.rstrip('.')}."


def _disagreeing_groups(
    hosts: Sequence[Host], groups: Sequence[Sequence[RoutedGroup]]
) -> Iterator[Objection]:
    for ends in disagreements(groups):
        lines, sides = [], []
        reasons = ("gets the same name, from the count of the rank's groups, as", "")
        for (rank, number), reason in zip(ends, reasons, strict=True):
            host, group = hosts[rank], groups[rank][number].group
            row = int(where(host.calls.rows.call == Call.GROUP)[number])
            lines += [Line(rank, host.positions[row], reason)] if row in host.positions else []
            sides.append(f"rank {rank} makes it on {group.backend} for ranks {list(group.members)}")
        name = groups[ends[0][0]][ends[0][1]].group.name
        message = (
            f"two groups are both named {name}: {sides[0]}, and {sides[1]}. "
            "Every rank must make every group, in one order"
        )
        yield Objection("mispaired", message, tuple(lines))


def _fault(program: Program, objection: Objection) -> Fault:
    steps = []
    for rank, position, reason in objection.lines:
        op = program.op(int(program.rank_start[rank]) + position)
        steps.append(Step(rank, str(op), reason, position, op.place))
    place = objection.place or (steps[-1].place if steps else None)
    ranks = tuple(sorted({*objection.ranks, *(step.rank for step in steps)}))
    return Fault(objection.kind, objection.message, tuple(steps), place, ranks=ranks)
