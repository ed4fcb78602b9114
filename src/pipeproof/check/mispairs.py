"""Messages and collectives that meet the wrong partner."""

from dataclasses import replace

import numpy as np

from pipeproof.check import replay
from pipeproof.check.graph import Graph
from pipeproof.check.wording import MOST_FAULTS_OF_A_KIND, ordinal, step_at
from pipeproof.core.columns import NONE, Flags, Ints, where
from pipeproof.core.errors import Unconfirmed
from pipeproof.core.findings import Fault


def find_mispairs(graph: Graph) -> tuple[list[Fault], list[Fault]]:
    """The first on each channel: those that a run reaches, and those that a hang comes before."""
    found = [*_transfer_faults(graph), *_collective_faults(graph)]
    found.sort(key=lambda entry: not entry[1])
    shown = found[:MOST_FAULTS_OF_A_KIND]
    hidden = ("The program hangs before it gets this far.",)
    return (
        [fault for fault, reached in shown if reached],
        [replace(fault, notes=hidden) for fault, reached in shown if not reached],
    )


def _first_of_each(lane: Ints, reached: Flags) -> list[int]:
    """Indices of the first entry of each lane, those that are reached in front."""
    first = np.sort(np.unique(lane, return_index=True)[1])
    chosen: list[int] = first[np.argsort(~reached[first], kind="stable")].tolist()
    return chosen[:MOST_FAULTS_OF_A_KIND]


def _transfer_faults(graph: Graph) -> list[tuple[Fault, bool]]:
    program, pairing, parts = graph.program, graph.pairing, graph.program.transfers
    if not len(parts.op):
        return []
    differs = (pairing.partner != NONE) & (parts.data != parts.data.take(pairing.partner))
    unreceived = (pairing.partner == NONE) & (pairing.awaited != NONE)
    sends = where(parts.sends & (differs | unreceived))
    if not len(sends):
        return []
    rows = parts.op[sends]
    other_rows = np.where(unreceived[sends], rows, parts.op[pairing.partner[sends]])
    reached = ~graph.sorted.stuck[2 * rows] & ~graph.sorted.stuck[2 * other_rows]
    ends = program.rank[rows] * program.ranks + parts.peer[sends]
    channel = ends * np.int64(len(program.comms)) + program.comm[rows]
    return [
        (_transfer_fault(graph, int(sends[at])), bool(reached[at]))
        for at in _first_of_each(channel, reached)
    ]


def _transfer_fault(graph: Graph, index: int) -> Fault:
    program, parts = graph.program, graph.program.transfers
    if not replay.transfer_mispairs(program, index):
        raise Unconfirmed("a mispaired message did not replay")
    row, send = int(parts.op[index]), program.transfer(index)
    rank, number = int(program.rank[row]), ordinal(int(graph.pairing.number[index]))
    position = f"the {number} send to rank {send.peer} on communicator {program.op(row).comm}"
    lead = f"has {send.data} as" if program.op(row).op == "batch" else "is"
    partner = int(graph.pairing.partner[index])
    if partner == NONE:
        message = f"rank {rank} sends {send.data} to rank {send.peer}, which never receives it"
        steps = [step_at(program, row, f"{lead} {position}, and stays in the buffer.")]
    else:
        expected = program.transfer(partner).data
        message = f"rank {send.peer} expects {expected} from rank {rank}, and gets {send.data}"
        steps = [
            step_at(program, row, f"{lead} {position}, so it meets"),
            step_at(
                program,
                int(parts.op[partner]),
                f"the {number} receive from rank {rank}, which expects {expected}.",
            ),
        ]
    ranks = tuple(sorted({rank, send.peer}))
    return Fault("mispaired", message, tuple(steps), steps[-1].place, ranks=ranks)


def _collective_faults(graph: Graph) -> list[tuple[Fault, bool]]:
    program, pairing = graph.program, graph.pairing
    rows = pairing.collectives
    if not len(rows):
        return []
    first = rows[np.unique(pairing.meeting, return_index=True)[1]][pairing.meeting]
    odd = where(
        (program.kind[rows] != program.kind[first]) | (program.data[rows] != program.data[first])
    )
    odd = odd[np.argsort(pairing.meeting[odd], kind="stable")]
    reached = ~graph.sorted.stuck[2 * rows[odd]] & ~graph.sorted.stuck[2 * first[odd]]
    found = []
    for at in _first_of_each(program.comm[rows[odd]], reached):
        one, other = int(first[odd[at]]), int(rows[odd[at]])
        if not replay.collectives_mispair(program, one, other):
            raise Unconfirmed("a mispaired collective did not replay")
        number = ordinal(int(pairing.meeting_number[pairing.meeting[odd[at]]]))
        comm = program.op(one).comm
        a = step_at(program, one, f"is its {number} collective on communicator {comm}, so it meets")
        b = step_at(program, other, f"the {number} there on rank {program.rank[other]}.")
        message = f"{a.operation} on rank {a.rank} meets {b.operation} on rank {b.rank}"
        fault = Fault("mispaired", message, (a, b), b.place, ranks=(a.rank, b.rank))
        found.append((fault, bool(reached[at])))
    return found
