from dataclasses import replace

import pytest
from hypothesis import given, settings

from pipeproof.check import cycles, listed, replay, sorting
from pipeproof.check.listed import check_listed
from pipeproof.core.errors import Unconfirmed
from pipeproof.core.findings import Place
from pipeproof.sources.program_file import read_program
from pipeproof.strategies import programs
from tests.brute_force import outcomes
from tests.building import DATA, batch, collective, compute, lowered, program, recv, send


def kinds(subject):
    return [fault.kind for fault in check_listed(subject)]


def lines(fault):
    return [f"{step.rank}: {step.operation} {step.reason}" for step in fault.steps]


@given(programs(events=(1, 4)))
def test_agrees_with_a_search_of_every_timing(subject):
    assert set(kinds(subject)) == outcomes(subject, every_timing=True) == outcomes(subject)


@settings(max_examples=300)
@given(programs(ranks=(2, 4), events=(1, 10)))
def test_both_ways_of_sorting_agree_with_brute_force(subject):
    faults = check_listed(subject)
    assert {fault.kind for fault in faults} == outcomes(subject)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "SCIPY_FROM_EDGES", 0)
        assert kinds(subject) == [fault.kind for fault in faults]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("crossed-sends", ["deadlock"]),
        ("crossed-sends-batched", []),
        ("lower-rank-receives-first", []),
        ("early-receive", ["deadlock"]),
        ("ring-sends-first", ["deadlock"]),
        ("four-way-batch-2-ranks", ["mispaired", "mispaired"]),
        ("four-way-batch-4-ranks", []),
        ("tags-ignored", ["mispaired"]),
        ("one-stage-reduces", ["mispaired", "deadlock"]),
    ],
)
def test_reductions_of_public_bugs(name, expected):
    assert kinds(read_program(DATA / "programs" / f"{name}.json")) == expected


def test_crossed_sends_are_explained_step_by_step():
    (fault,) = check_listed(read_program(DATA / "programs/crossed-sends.json"))
    assert (
        fault.message == "ranks 0 and 1 wait for each other: send f1 to rank 1 on rank 0 never ends"
    )
    assert lines(fault) == [
        "0: send f1 to rank 1 cannot finish before",
        "1: recv f1 from rank 0 starts, which is queued on stream main behind",
        "1: send b0 to rank 0 which cannot finish before",
        "0: recv b0 from rank 1 starts, which is queued on stream main behind send f1 to rank 1.",
    ]
    assert [step.position for step in fault.steps] == [1, 2, 1, 2]
    assert fault.ranks == (0, 1)
    assert fault.place == fault.steps[0].place
    assert fault.place.file.endswith("crossed-sends.json")


def test_each_kind_of_wait_has_its_reason():
    (fault,) = check_listed(
        program(
            [
                recv(1, "a", stream="s1", comm="one", writes=("v",)),
                compute("use", stream="s2", reads=("v", "w")),
                compute("reuse", stream="s3", writes=("w",)),
                compute("then", stream="s4", after=(2,)),
                send(1, "b", stream="s4", comm="two"),
            ],
            [
                recv(0, "b", stream="s1", comm="two"),
                send(0, "a", stream="s2", after=(0,), comm="one"),
            ],
        )
    )
    assert lines(fault)[3:] == [
        "0: send b to rank 1 starts, which is queued on stream s4 behind",
        "0: then which waits for",
        "0: reuse which overwrites w, and so waits for",
        "0: use which reads v, and so waits for recv a from rank 1.",
    ]


def test_a_communicator_orders_operations_on_different_streams():
    ranks = [[send(1 - r, stream="out"), recv(1 - r, stream="in")] for r in (0, 1)]
    (fault,) = check_listed(program(*ranks))
    assert fault.steps[1].reason == "starts, which is queued on communicator world behind"


def test_a_long_queue_is_one_step():
    ranks = [[send(1 - r), *[compute()] * 50, recv(1 - r)] for r in (0, 1)]
    (fault,) = check_listed(program(*ranks))
    assert [(step.rank, step.position) for step in fault.steps] == [
        (0, 0),
        (1, 51),
        (1, 0),
        (0, 51),
    ]


def two_cycles():
    ring = [[send((r + 1) % 3), recv((r - 1) % 3)] for r in range(3)]
    return program(*ring, [send(4), recv(4)], [send(3), recv(3)])


def test_the_shortest_cycle_is_shown():
    assert check_listed(two_cycles())[0].ranks == (3, 4)


def test_a_cycle_that_is_one_operation_longer_is_not_preferred():
    plain = [send(1), recv(1)], [send(0), recv(0)]
    longer = [send(3), compute(stream="side", after=(0,)), recv(3)], [send(2), recv(2)]
    (fault,) = check_listed(program(*plain, *longer))
    assert fault.ranks == (0, 1)


def test_a_compute_that_waits_for_its_input_says_so():
    rows = "0F0,0RECV_B0,0B0,0SEND_F0", "1RECV_F0,1F0,1B0,1SEND_B0"
    (fault,) = check_listed(lowered(*rows, machine="gloo").program)
    assert "1: 1F0 which waits for its input from" in lines(fault)


def test_a_cycle_is_shown_even_without_a_budget_to_shorten_it(monkeypatch):
    monkeypatch.setattr(cycles, "SEARCH_BUDGET", 0)
    (fault,) = check_listed(two_cycles())
    assert (fault.ranks, len(fault.steps)) == ((0, 1, 2), 6)


def test_a_rank_that_only_waits_behind_the_cycle_is_left_out():
    (fault,) = check_listed(program([recv(1)], [send(2), recv(2), send(0)], [send(1), recv(1)]))
    assert fault.ranks == (1, 2)


@pytest.mark.parametrize("scipy_from", [0, 1000])
def test_a_rank_can_wait_for_itself(scipy_from, monkeypatch):
    monkeypatch.setattr(sorting, "SCIPY_FROM_EDGES", scipy_from)
    (fault,) = check_listed(program([send(0), recv(0)]))
    assert fault.message.startswith("rank 0 waits for itself")
    assert kinds(program([batch(send(0), recv(0))])) == []


def test_a_transfer_without_a_partner():
    (fault,) = check_listed(program([send(1), send(1, "y")], [recv(0), send(0, comm="other")]))
    assert fault.message == "send y to rank 1 on rank 0 never ends: it has no partner on rank 1"
    assert lines(fault) == [
        "0: send y to rank 1 is the 2nd send to rank 1 on communicator world, "
        "and rank 1 has 1 receive to match."
    ]
    (fault,) = check_listed(program([compute()], [recv(0)]))
    assert (
        "1st receive from rank 0 on communicator world, and rank 0 has 0 sends" in lines(fault)[0]
    )
    assert fault.ranks == (0, 1)


def test_a_collective_that_some_members_never_enter():
    (fault,) = check_listed(program(*[[collective()] * n for n in (2, 1, 2, 1)]))
    assert fault.steps[0].reason == (
        "is the 2nd collective on communicator world, and there is no 2nd one on ranks 1 and 3."
    )


def test_only_the_transfers_of_the_channel_are_counted_as_partners():
    first = batch(send(2), recv(1), send(1), send(1), place=Place("p.json", 7))
    others = [batch(send(0), recv(0), recv(2))], [batch(recv(0), send(1))]
    (fault,) = check_listed(program([first], *others))
    assert "2nd send to rank 1 on communicator world, and rank 1 has 1 receive " in lines(fault)[0]
    assert fault.place == Place("p.json", 7)


def test_only_members_are_missed():
    subject = program([collective(comm="pair")], [], [], members={"pair": (0, 2)})
    assert check_listed(subject)[0].ranks == (0, 2)


def test_only_members_are_awaited():
    pair = [collective(comm="pair")]
    assert kinds(program(pair, [compute()], pair, members={"pair": (0, 2)})) == []


@pytest.mark.parametrize(
    ("buffer", "expected"), [(0, ["deadlock"]), (1, ["mispaired", "deadlock"]), (2, ["mispaired"])]
)
def test_buffered_messages_that_nobody_receives(buffer, expected):
    faults = check_listed(program([send(1, "a"), send(1, "b")], [compute()], buffer=buffer))
    assert [fault.kind for fault in faults] == expected
    if buffer:
        assert faults[0].message == "rank 0 sends a to rank 1, which never receives it"


def test_swapped_messages():
    (fault,) = check_listed(
        program(
            [send(1, "first"), batch(send(1, "a"), send(1, "b"))],
            [recv(0, "first"), recv(0, "b"), recv(0, "a")],
        )
    )
    assert fault.message == "rank 1 expects b from rank 0, and gets a"
    assert lines(fault) == [
        "0: batch [send a to rank 1, send b to rank 1] has a as the 2nd send to rank 1 on "
        "communicator world, so it meets",
        "1: recv b from rank 0 the 2nd receive from rank 0, which expects b.",
    ]
    assert fault.ranks == (0, 1)


@pytest.mark.parametrize("other", [collective("y"), collective(kind="max")])
def test_collectives_that_differ_in_data_or_kind(other):
    same = collective("first")
    (fault,) = check_listed(program([same, collective()], [same, collective()], [same, other]))
    assert fault.message == f"sum of x on rank 0 meets {other} on rank 2"
    assert "2nd collective" in fault.steps[0].reason
    assert fault.ranks == (0, 2)


@pytest.mark.parametrize("last", [(send(1, "a"), recv(0, "b")), (collective("a"), collective("b"))])
def test_a_mispairing_behind_a_hang_comes_second(last):
    hang, hidden = check_listed(program(*[[send(1 - r), recv(1 - r), last[r]] for r in (0, 1)]))
    assert (hang.kind, hidden.kind) == ("deadlock", "mispaired")
    assert hidden.notes == ("The program hangs before it gets this far.",)


@pytest.mark.parametrize("stuck", [0, 1])
@pytest.mark.parametrize("last", [(send(1, "a"), recv(0, "b")), (collective("a"), collective("b"))])
def test_a_mispairing_is_not_reached_if_either_end_is_not(last, stuck):
    ranks = [
        [*[compute()] * 3, recv(2, comm="never") if r == stuck else compute(), last[r]]
        for r in (0, 1)
    ]
    assert kinds(program(*ranks, [compute()] * 9)) == ["deadlock", "mispaired"]


@pytest.mark.parametrize("last", [(send(1, "a"), recv(0, "b")), (collective("a"), collective("b"))])
def test_a_mispairing_is_placed_at_its_second_end(last):
    ranks = [[replace(op, place=Place("p.json", line))] for line, op in enumerate(last, 1)]
    (fault,) = check_listed(program(*ranks))
    assert fault.place == Place("p.json", 2)
    assert fault.steps[0].reason.startswith("is ")


def test_only_a_few_mispairings_are_listed():
    others = range(1, 9)
    faults = check_listed(
        program([send(r, "a") for r in others], *[[recv(0, "b")] for _ in others])
    )
    assert [fault.ranks for fault in faults] == [(0, r) for r in range(1, 6)]


def test_a_search_that_overlooks_a_fault_cannot_say_ok(monkeypatch):
    monkeypatch.setattr(listed, "find_mispairs", lambda graph: ([], []))
    monkeypatch.setattr(listed, "find_deadlock", lambda graph: None)
    for name in ("crossed-sends", "tags-ignored"):
        with pytest.raises(Unconfirmed, match="no certificate"):
            check_listed(read_program(DATA / "programs" / f"{name}.json"))


@pytest.mark.parametrize(
    ("rule", "subject"),
    [
        ("is_cycle", two_cycles()),
        ("lacks_partner", program([send(1)], [])),
        ("transfer_mispairs", program([send(1, "a")], [recv(0, "b")])),
        ("collectives_mispair", program([collective("a")], [collective("b")])),
    ],
)
def test_a_witness_that_does_not_replay_is_not_reported(monkeypatch, rule, subject):
    monkeypatch.setattr(replay, rule, lambda *witness: False)
    with pytest.raises(Unconfirmed):
        check_listed(subject)
