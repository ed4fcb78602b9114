"""The most bytes of variables that each rank can hold, over all launch orders and timings."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import z3

from pipeproof.check.result import VariableMemory
from pipeproof.core.errors import Undecided
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.core.program import Program
from pipeproof.formulas.deadline import Deadline
from pipeproof.races.channels import Meeting, channels_of, whole_meetings
from pipeproof.races.exact import Window, launch_in, require_one_by_one
from pipeproof.races.graph import RankGraph, rank_graphs
from pipeproof.races.launches import Launch, launch_by, listed_launch
from pipeproof.races.lifetimes import Lifetimes, State, certain_waits, cut_bound, lifetimes_of
from pipeproof.races.smt import Query, all_of, at_most_one, count, no, values_of

MAX_EXACT_OPERATIONS = 600  # on all ranks together
MAX_SECONDS = 30.0
_MAX_REPLAYED_OPERATIONS = 100_000  # each rank's figure takes one replay of the whole program


def worst_memory(
    program: Program, seconds: float = SOLVER_SECONDS, ranks: Sequence[int] | None = None
) -> VariableMemory:
    """Every figure is an upper bound. It is called exact only if a launch was seen to reach it."""
    graphs, deadline = rank_graphs(program), Deadline.after(min(seconds, MAX_SECONDS))
    meetings = [
        m for channel in channels_of(program) for m in whole_meetings(channel, program.buffer)
    ]
    listed = listed_launch(program)
    peaks, exact, as_listed = [], [], []
    everyone = lifetimes_of(program)
    ranks = range(program.ranks) if ranks is None else ranks
    for turn, rank in enumerate(ranks):
        lifetimes = everyone[rank]
        listed_bytes, listed_state = lifetimes.one_by_one(len(graphs[rank]))
        bound, state = cut_bound(graphs[rank], lifetimes)
        if bound == listed_bytes:
            state = listed_state
        toward = (*listed[:rank], _order_toward(graphs[rank], state), *listed[rank + 1 :])
        reached = (
            lifetimes.bytes_in(state) == bound
            and len(program) * len(ranks) <= _MAX_REPLAYED_OPERATIONS
            and _reaches(graphs, meetings, toward, rank, state)
        )
        if not reached and len(program) <= MAX_EXACT_OPERATIONS:
            share = Deadline.after(deadline.left / (len(ranks) - turn))
            bound, reached = _solved(graphs, meetings, rank, lifetimes, share) or (bound, False)
        peaks.append(bound)
        exact.append(reached)
        as_listed.append(listed_bytes)
    return VariableMemory(tuple(peaks), tuple(exact), tuple(as_listed))


def _order_toward(graph: RankGraph, state: State) -> tuple[int, ...]:
    stage = [(op not in state.started) + (op not in state.finished) for op in range(len(graph))]
    return launch_by(graph, stage)


def _solved(
    graphs: Sequence[RankGraph],
    meetings: Sequence[Meeting],
    rank: int,
    lifetimes: Lifetimes,
    deadline: Deadline,
) -> tuple[int, bool] | None:
    """The heaviest state of all ranks that agrees with some launch, and whether it was reached.

    In a safe program every such state occurs. In another, it may lie behind a cycle of waits.
    """
    query = Query()
    windows = {r: Window(query, r, graph, range(len(graph))) for r, graph in enumerate(graphs)}
    for window in windows.values():
        _require_possible(window)
    for number, meeting in enumerate(meetings):
        done = query.number(f"n{number}")
        for r, ops in meeting.holders:
            query.require(f"(<= {count(map(windows[r].finished, ops))} (+ {done} {meeting.lag}))")
        for r, ops in meeting.awaited:
            query.require(f"(<= {done} {count(map(windows[r].started, ops))})")
    own = windows[rank]
    wishes = [
        f"(assert-soft {all_of([own.started(users[0]), no(all_of(map(own.finished, users)))])}"
        f" :weight {size})"
        for size, users in lifetimes.temporaries
    ]
    optimizer = z3.Optimize()
    optimizer.from_string("\n".join([query.text(), *wishes]))
    try:
        values = values_of(optimizer, deadline)
    except Undecided:
        return None
    assert values is not None, "the state before any operation always satisfies the query"
    states = [
        State(
            *(frozenset(op for op in w.ops if values[has(op)]) for has in (w.started, w.finished))
        )
        for w in windows.values()
    ]
    launches = (tuple(map(_order_toward, graphs, states)), launch_in(values, graphs, windows))
    reached = any(_reaches(graphs, meetings, launch, rank, states[rank]) for launch in launches)
    return lifetimes.bytes_in(states[rank]), reached


def _require_possible(window: Window) -> None:
    query, graph = window.query, window.graph
    for op, firsts in enumerate(certain_waits(graph)):
        query.require(no(window.finished(op)), window.started(op))
        query.require(no(window.started(op)), all_of(map(window.finished, firsts)))
    for lane, ops in graph.lanes.items():
        if graph.order == "chained":
            require_one_by_one(window, ops, f"c{window.rank}_{lane}")
        else:  # under `any`, the finished operations can always be launched first
            query.require(at_most_one(map(window.running, ops)))


def _reaches(
    graphs: Sequence[RankGraph],
    meetings: Sequence[Meeting],
    launch: Launch,
    rank: int,
    state: State,
) -> bool:
    """Runs the launch, with `rank` held back at the state, and sees whether it gets there."""
    # Events are (rank, operation, whether it is the finish), or a meeting's k-th round.
    needs: dict[object, list[object]] = {}
    turns = [{op: turn for turn, op in enumerate(order)} for order in launch]
    for r, graph in enumerate(graphs):
        for op, firsts in enumerate(graph.waits):
            needs[r, op, False] = [(r, first, True) for first in firsts]
            needs[r, op, True] = [(r, op, False)]
        for lane in graph.lanes_among(launch[r]).values():
            for first, then in pairwise(lane):
                needs[r, then, False].append((r, first, True))
    for meeting in meetings:
        awaited = [(r, sorted(ops, key=turns[r].__getitem__)) for r, ops in meeting.awaited]
        for k in range(min(len(ops) for _, ops in awaited)):
            needs[meeting, k] = [(r, ops[k], False) for r, ops in awaited]
        for r, ops in meeting.holders:
            for k, op in enumerate(sorted(ops, key=turns[r].__getitem__)[meeting.lag :]):
                needs[r, op, True].append((meeting, k))
    wanted = {(rank, op, False) for op in state.started} | {
        (rank, op, True) for op in state.finished
    }
    for op in range(len(graphs[rank])):
        for event in {(rank, op, False), (rank, op, True)} - wanted:
            del needs[event]
    return wanted <= _happening(needs)


def _happening(needs: dict[object, list[object]]) -> set[object]:
    """The events whose needs all happen. One that is not a key never does."""
    missing = Counter({event: len(needed) for event, needed in needs.items()})
    enables: dict[object, list[object]] = {}
    for event, needed in needs.items():
        for need in needed:
            enables.setdefault(need, []).append(event)
    happened = [event for event, number in missing.items() if not number]
    for event in happened:
        for later in enables.get(event, ()):
            missing[later] -= 1
            if not missing[later]:
                happened.append(later)
    return set(happened)
