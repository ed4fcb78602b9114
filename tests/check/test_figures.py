"""Activations, buffers and times."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipeproof.check.activations import peak_activations
from pipeproof.check.buffers import worst_buffers
from pipeproof.check.graph import build_graph
from pipeproof.check.listed import check_listed
from pipeproof.check.result import Span
from pipeproof.check.timing import critical_path
from pipeproof.commands.check import check
from pipeproof.core.actions import Kind
from pipeproof.core.costs import Costs
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from pipeproof.core.machines import COMMS_STYLES, MACHINES
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.strategies import schedules
from tests.brute_force import Meaning
from tests.building import collective, compute, plan, program, recv, send


def checked(*rows, costs=None, timeline=False, **options):
    return check("s", Settings(**options), costs or Costs(), source=plan(*rows), timeline=timeline)


def buffers_by_search(subject, message_bytes):
    meaning, buffers = Meaning(subject), []
    computes = {
        (op.action.kind == Kind.F, op.action.stage, op.action.microbatch): key
        for key, op in meaning.ops.items()
        if op.action and op.action.kind in (Kind.F, Kind.B, Kind.I)
    }
    for key, op in meaning.ops.items():
        for part in op.transfers:
            action = part.action
            forward = action.kind.name.endswith("F")
            user = ("finish", computes[forward, action.stage, action.microbatch])
            life = (user, ("finish", key)) if part.op == "send" else (("start", key), user)
            lower_stage = action.stage - (forward == (part.op == "recv"))
            buffers.append((part.op, key[0], life, message_bytes[lower_stage]))
    most = {(op, unit): [0] * subject.ranks for op in ("send", "recv") for unit in (len, sum)}
    for done in meaning.states():
        alive = [b for b in buffers if b[2][0] in done and b[2][1] not in done]
        for (op, unit), peaks in most.items():
            for rank, peak in enumerate(peaks):
                peaks[rank] = max(peak, unit([b[3] for b in alive if b[:2] == (op, rank)]))
    return [tuple(most[op, unit]) for unit in (len, sum) for op in ("send", "recv")]


@settings(max_examples=40)
@given(
    schedules(
        st.sampled_from([Size(2, 3), Size(3, 2), Size(2, 1, 2), Size(2, 2, 2)]), acyclic=True
    ),
    st.sampled_from(list(COMMS_STYLES)),
    st.sampled_from(list(MACHINES)),
    st.integers(0, 1),
)
def test_worst_buffers_equal_a_search_of_every_timing(drawn, comms, machine, buffer):
    subject = lower(drawn, "s", Settings(comms=comms, machine=machine, buffer=buffer)).program
    assume(not check_listed(subject))
    message_bytes = [10**stage for stage in range(drawn.stages)]
    found = worst_buffers(build_graph(subject), np.array(message_bytes, float))
    assert [found.send, found.recv, found.send_bytes, found.recv_bytes] == buffers_by_search(
        subject, message_bytes
    )


def test_a_split_backward_frees_its_activation_at_w():
    assert checked("0F0,0I0,0F1,0W0,0I1,0W1").peak_activations == (2,)
    assert checked("0F0,0I0,0W0,0F1,0B1").peak_activations == (1,)
    assert checked("0F0,0I0,0W0,0F1,0F2,0B1,0B2").peak_activations == (2,)


def test_the_peak_in_bytes_need_not_be_at_the_peak_in_count():
    row = "0F0,1F0,1B0,0B0,0F1,0F2,0F3,1F1,1B1,0B1,1F2,1B2,0B2,1F3,1B3,0B3"
    result = checked(row, costs=Costs(activation_bytes=(1, 100)))
    assert (result.peak_activations, result.peak_activation_bytes) == ((4,), (103,))


@pytest.mark.parametrize("model", ["fthenb", "1f1b", "eager-1f1b"])
def test_the_textbook_bubble(model):
    timing = check(model, Settings(pp=4, microbatches=8, machine="paddle-overlap")).timing
    assert timing.step_time == (8 + 4 - 1) * 3
    assert timing.bubble_share == pytest.approx(3 / 11)
    assert timing.rank_end_time == (33, 31, 29, 27)


def test_eager_1f1b_buys_time_with_memory_when_transfers_are_slow():
    overlap = Settings(pp=4, microbatches=16, comms="adjacent", machine="paddle-overlap")
    costs = Costs(transfer_time=(0.5,))
    plain, eager = (check(model, overlap, costs) for model in ("1f1b", "eager-1f1b"))
    assert eager.timing.step_time == 19 * 3 + 6 * 0.5  # only filling and draining pay the latency
    assert plain.timing.step_time > eager.timing.step_time + 5
    assert (plain.peak_activations[0], eager.peak_activations[0]) == (4, 7)


def test_overlap_costs_receive_buffers():
    off, on = (
        check("1f1b", Settings(pp=4, microbatches=8, comms="adjacent", machine=machine)).buffers
        for machine in ("paddle", "paddle-overlap")
    )
    assert off.recv == (1, 1, 1, 1)
    assert min(on.recv) > 1
    assert on.recv_bytes is None


def test_times_by_stage():
    costs = Costs((1, 10, 100), (2, 20, 200), (2, 5, 0), (7, 0, 0), (1000, 10000))
    timing = checked("0F0,0B0", "1F0,1I0,1W0", "2F0,2B0", costs=costs).timing
    assert timing.step_time == 111 + 200 + 15 + 2 + 7 + 2 * 11000
    assert timing.rank_bubble_share[0] == pytest.approx(1 - 10 / timing.step_time)


def test_a_buffered_message_travels_before_its_receive_starts():
    rows = ("0F0,0F1,0B0,0B1", "1F0,1F1,1B0,1B1")
    costs = Costs(forward_time=(1, 10), backward_time=(0,), transfer_time=(2,))
    for buffer, second_forward in ((0, 15), (2, 13)):
        result = checked(
            *rows, costs=costs, timeline=True, comms="adjacent", machine="gloo", buffer=buffer
        )
        assert [s.start for s in result.timeline.spans if s.label == "1F1"] == [second_forward]


def test_a_step_that_takes_no_time_has_no_bubble():
    assert checked("0F0,0B0", costs=Costs((0,), (0,))).timing.bubble_share == 0


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (Costs(forward_time=(1, 2, 3)), "--forward-time has 3 values, but the schedule has 2"),
        (Costs(message_bytes=(1, 2, 3)), "--message-bytes has 3 values"),
        (Costs(weight_time=(3,)), "cannot be larger"),
    ],
)
def test_costs_that_do_not_fit(costs, cause):
    with pytest.raises(InputError, match=cause):
        checked("0F0,0B0", "1F0,1B0", costs=costs)


def test_the_timeline_stops_where_the_ranks_hang():
    rows = ("0F0,0F1,0B0,0B1", "1F0,1B0,1F1,1B1")
    timeline = checked(*rows, comms="adjacent", timeline=True).timeline
    spans = {(span.rank, span.label): span for span in timeline.spans}
    done = spans[1, "1B0"]
    assert (done.start, done.end, done.action, done.stage, done.microbatch) == (2, 4, "B", 1, 0)
    assert (spans[0, "send 0F1 to rank 1"].start, spans[0, "send 0F1 to rank 1"].end) == (2, None)
    assert spans[0, "optimizer"] == Span(
        0, 8, "main", "compute", "optimizer", None, None, "OPTIMIZER"
    )
    arrows = [(timeline.spans[a].label, timeline.spans[b].label) for a, b in timeline.messages]
    assert len(arrows) == 4
    assert arrows[0] == ("send 0F0 to rank 1", "recv 0F0 from rank 0")


def test_the_critical_path_runs_through_partners():
    subject = program(
        [compute(), compute(), send(1), collective(), compute(stream="side")],
        [recv(0), compute(), collective()],
    )
    assert critical_path(subject) == 5
    assert critical_path(subject, np.array([1, 1, 1, 1, 50, 1, 1, 1.0])) == 50


@pytest.mark.parametrize(("latency", "end"), [(0, 2.25), (0.5, 1.25)])
def test_the_timeline_of_a_graph_program(latency, end):
    ops = [compute("work"), collective(stream="side", after=(0,))]
    subject = program([*ops, send(1)], [collective(), recv(0)])
    costs = Costs(forward_time=(0.25,), transfer_time=(latency,))
    spans = check("p", Settings(), costs, source=subject, timeline=True).timeline.spans
    met = (0.25 + end) / 2
    assert spans == (
        Span(0, 0, "main", "compute", "work", 0, 0.25),
        Span(0, 1, "side", "collective", "sum of x", 0.25, met),
        Span(0, 2, "main", "send", "send x to rank 1", met, end),
        Span(1, 0, "main", "collective", "sum of x", 0, met),
        Span(1, 1, "main", "recv", "recv x from rank 0", met, end),
    )


def test_times_that_are_not_whole():
    timing = checked("0F0,0B0", costs=Costs((0.1,), (0.2,))).timing
    assert (timing.step_time, timing.rank_end_time) == (0.3, (0.3,))


def test_what_holds_nothing_and_takes_no_time_has_zeros():
    alone = checked("0F0,0B0")
    assert (alone.buffers.send, alone.buffers.recv) == ((0,), (0,))
    assert peak_activations(program([compute()], [])) == (0, 0)
    assert critical_path(program([], [])) == 0
