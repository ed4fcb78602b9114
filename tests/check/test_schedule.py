from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeproof.check.schedule import faults_of
from pipeproof.core.findings import Place, Size
from pipeproof.core.machines import MACHINES
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.strategies import schedules
from tests.building import lowered

WHOLE = ("0F0,0SEND_F0,0RECV_B0,0B0", "1RECV_F0,1F0,1B0,1SEND_B0")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["0F0,0F1,0B0"], "0B1 is missing on rank 0"),
        (["0F1,0B0,0B1"], "0F0 is missing on rank 0"),
        (["0F0,0F1,0F2"], "0B0 is missing on rank 0, with 2 others of its kind on that stage"),
        (["0F0,0I0"], "0W0 is missing on rank 0"),
        (["0F0,0W0"], "0I0 is missing on rank 0"),
        (["0F0,0B0", "2F0,2B0"], "no rank runs stage 1"),
        ([*WHOLE, "3F0,3B0"], "no rank runs stage 2"),
        (["0F0,0F1,0B0,0B1,0F1"], "0F1 on rank 0 is repeated"),
        (["0F0,0F0,0B0"], "0F0 on rank 0 is repeated"),
        (["0F0,0I0,0B0,0W0"], "0B0 on rank 0 is repeated"),
        (
            ["0F0,0B0,0W0,0F1,0I1,0W1"],
            "0W0 on rank 0 repeats work: B is the whole backward, I its first half",
        ),
        (["0B0,0F0"], "0B0 on rank 0 comes before its input, 0F0"),
        (["0F0,0W0,0I0"], "0W0 on rank 0 comes before its input, 0I0"),
        (["1F0,0F0,1B0,0B0"], "1F0 on rank 0 comes before its input, 0F0"),
        (["0F0,1F0,0B0,1B0"], "0B0 on rank 0 comes before its input, 1B0"),
        (["0F0,0RECV_B0,0B0", WHOLE[1]], "0SEND_F0 is missing on rank 0"),
        (["0F0,0SEND_F0,0B0", WHOLE[1]], "0RECV_B0 is missing on rank 0"),
        ([WHOLE[0], "1F0,1B0,1SEND_B0"], "1RECV_F0 is missing on rank 1"),
        ([WHOLE[0], "1RECV_F0,1F0,1B0"], "1SEND_B0 is missing on rank 1"),
        ([WHOLE[0] + ",0SEND_F0", WHOLE[1]], "0SEND_F0 on rank 0 is repeated"),
        (
            [WHOLE[0] + ",0SEND_B0", WHOLE[1]],
            "0SEND_B0 on rank 0 has no stage on another rank at its far end",
        ),
        (
            ["0SEND_F0,0F0,0RECV_B0,0B0", WHOLE[1]],
            "0SEND_F0 on rank 0 comes before its input, 0F0",
        ),
        (["0F0,0SEND_F0,0B0,0RECV_B0", WHOLE[1]], "0B0 on rank 0 comes before its input, 0RECV_B0"),
        ([WHOLE[0], "1F0,1RECV_F0,1B0,1SEND_B0"], "1F0 on rank 1 comes before its input, 1RECV_F0"),
        ([WHOLE[0], "1RECV_F0,1F0,1SEND_B0,1B0"], "1SEND_B0 on rank 1 comes before its input, 1B0"),
    ],
)
def test_each_way_of_being_incomplete(rows, message):
    assert [(f.kind, f.message) for f in faults_of(lowered(*rows))] == [("incomplete", message)]


@pytest.mark.parametrize("comms", ["adjacent", "fused", "torch"])
@pytest.mark.parametrize("rows", [["0UNSHARD"], ["0F0,0B0", "1UNSHARD"], ["0UNSHARD", "1F0,1B0"]])
def test_a_rank_with_nothing_but_fsdp_actions(rows, comms):
    assert {fault.kind for fault in faults_of(lowered(*rows, comms=comms))} == {"incomplete"}


@pytest.mark.parametrize("rows", [WHOLE, ["0F0,1F0,1I0,0B0,1W0"], ["0F0,0B0,0REDUCE_GRAD"]])
def test_complete_schedules(rows):
    assert faults_of(lowered(*rows)) == ()


def test_faults_point_to_their_cells():
    (early,) = faults_of(lowered("0F0,0B0", ",1B0,,1F0"))
    assert early.place == Place("s.csv", 2, 2)
    assert [(step.operation, step.place.cell) for step in early.steps] == [("1B0", 2), ("1F0", 4)]
    assert early.ranks == (1,)
    assert [(step.rank, step.reason) for step in early.steps] == [
        (1, "needs the result of the later"),
        (1, ""),
    ]
    (repeated,) = faults_of(lowered("0F0,0B0,0F0"))
    assert [step.place.cell for step in repeated.steps] == [3, 1]
    assert repeated.steps[0].reason == "does the work of the earlier"
    assert faults_of(lowered("0F0,0B0", "2F0,2B0"))[0].place == Place("s.csv")
    (missing,) = faults_of(lowered("0F0,0B0", "", "1F0"))
    assert (missing.place, missing.ranks) == (Place("s.csv", 3), (1,))


def test_only_a_few_faults_of_a_kind_are_listed():
    assert len(faults_of(lowered("0F0," * 30 + "0B0"))) == 5


def test_a_cycle_in_the_compute_order_stalls_placement():
    (fault,) = faults_of(lowered("0F0,0B0,0F1,0B1", "1F0,1F1,1B0,1B1"))
    assert fault.kind == "deadlock"
    assert (fault.ranks, fault.place) == ((0, 1), Place("s.csv", 1, 2))
    assert fault.message.startswith("the order of compute on ranks 0 and 1 has a cycle")
    assert [(s.rank, s.operation, s.reason, s.place.cell, s.position) for s in fault.steps] == [
        (0, "0B0", "needs the output of", 2, 3),
        (1, "1B0", "which is listed after", 3, 4),
        (1, "1F1", "which needs the output of", 2, 3),
        (0, "0F1", "which is listed after 0B0.", 3, 4),
    ]


def test_an_overlapped_cell_cannot_feed_itself_under_torch_placement():
    (fault,) = faults_of(lowered("(0F0;1F0)OVERLAP_F_B,1B0,0B0"))
    assert [step.reason for step in fault.steps] == [
        "needs the output of",
        "which shares a cell with 1F0.",
    ]


@given(schedules(), st.sampled_from(list(MACHINES)))
def test_torch_placement_is_safe_unless_it_stalls(plan, machine):
    result = lower(plan, "drawn", Settings(machine=machine))
    assert bool(faults_of(result)) == bool(result.stalled_at)


def test_a_recorded_program_is_checked_for_completeness_too():
    dropped = replace(lowered("0F0,0F1,0B0"), plan=None)
    assert [fault.message for fault in faults_of(dropped)] == ["0B1 is missing on rank 0"]
    early = replace(lowered("0B0,0F0"), plan=None)
    assert faults_of(early)[0].place == Place("s.csv", 1, 1)
    short = replace(lowered("0F0,0B0"), plan=None, size=Size(1, 2))
    assert faults_of(short)[0].message == "0F1 is missing on rank 0"
