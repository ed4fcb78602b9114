"""What a script is meant to print: as if each call took effect where it stands.

An exchange's ends are known by its number, and never by their order, so nothing here knows how
gloo or pipeproof would pair them.
"""

import operator
from collections import defaultdict
from functools import reduce
from math import nan
from typing import NamedTuple

from conformance.gloo.scripts import Call, Fill, Read, calls_in

_REDUCTIONS = {
    "SUM": sum,
    "AVG": lambda values: sum(values) / len(values),
    "MAX": max,
    "MIN": min,
    "BOR": lambda values: reduce(operator.or_, map(int, values)),
}


class _Promise(NamedTuple):
    rank: int
    call: Call
    index: int  # within its outputs


def meant_output(script):
    """For each rank, the numbers of each line. `nan`, which equals nothing, where none is meant."""
    given = defaultdict(dict)  # by exchange, then by rank
    printed = [_follow(rank, own, given) for rank, own in enumerate(script.ranks)]
    results = {}

    def value_of(held):
        if not isinstance(held, _Promise):
            return held
        rank, call, index = held
        if (rank, call) not in results:
            results[rank, call] = []  # a result that depends on itself has no value
            inputs = {r: list(map(value_of, cells)) for r, cells in given[call.exchange].items()}
            results[rank, call] = _result(call, rank, script.members(rank, call.group), inputs)
        return results[rank, call][index] if index < len(results[rank, call]) else nan

    return [[list(map(value_of, line)) for line in lines] for lines in printed]


def _follow(rank, statements, given):
    memory, printed = defaultdict(int), []
    for statement in statements:
        if isinstance(statement, Fill):
            memory.update(zip(statement.view.cells, statement.values, strict=True))
        elif isinstance(statement, Read):
            printed.append([memory[cell] for cell in statement.view.cells])
        for call in calls_in(statement):
            if call.inputs:
                given[call.exchange][rank] = [memory[c] for v in call.inputs for c in v.cells]
            cells = (cell for view in call.outputs for cell in view.cells)
            memory.update((cell, _Promise(rank, call, index)) for index, cell in enumerate(cells))
    return printed


def _result(call, rank, members, inputs):
    """Empty if some end gives nothing, or not as much as this one takes."""
    if call.kind in ("recv", "broadcast", "scatter"):
        parts = list(inputs.values())
    else:
        parts = [inputs.get(member, []) for member in members]
    if call.kind.startswith(("scatter", "reduce_scatter", "all_to_all")):
        share = [len(part) // len(members) for part in parts]
        own = members.index(rank)
        parts = [part[own * n : (own + 1) * n] for part, n in zip(parts, share, strict=True)]
    if call.kind.startswith(("reduce", "all_reduce")):
        columns = zip(*parts, strict=True) if len(set(map(len, parts))) == 1 else ()
        combine = _REDUCTIONS[call.reduction]
        result = [nan if any(x != x for x in column) else combine(column) for column in columns]
    else:
        result = [value for part in parts for value in part]
    return result if len(result) == sum(view.size for view in call.outputs) else []
