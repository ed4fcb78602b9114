import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings

from pipeproof.races import decide as deciding
from pipeproof.races import graph
from pipeproof.races.decide import decide
from pipeproof.races.launches import is_allowed, listed_launch, relaunch
from pipeproof.races.result import Overtaking
from pipeproof.sources.program_file import read_program
from pipeproof.strategies import programs
from tests.brute_force import outcomes
from tests.building import DATA, batch, collective, compute, program, recv, send
from tests.races.launch_search import build_program, is_safe, racy_programs


def case(name, order):
    return replace(read_program(DATA / "programs" / f"{name}.json"), order=order)


def assert_agrees_with_brute_force(subject):
    decision = decide(subject)
    assert decision.verdict == ("ok" if is_safe(subject) else "fault")
    for fault in decision.faults:
        assert is_allowed(subject, fault.launch)
        assert fault.kind in outcomes(relaunch(subject, fault.launch))
    return decision


@pytest.fixture
def without_random_launches(monkeypatch):
    monkeypatch.setattr(deciding, "RANDOM_LAUNCHES", 0)


@settings(max_examples=max(300, settings().max_examples))
@given(racy_programs())
def test_agrees_with_brute_force(subject):
    assert_agrees_with_brute_force(subject)


@given(programs(events=(1, 4), order="any") | programs(events=(1, 5), order="chained"))
def test_agrees_with_brute_force_on_the_public_strategy(subject):
    assert_agrees_with_brute_force(subject)


def test_every_way_to_an_answer_is_taken_and_agrees(without_random_launches):
    ways = Counter()
    for seed in range(1200):
        decision = assert_agrees_with_brute_force(build_program(random.Random(seed).choice))
        if decision.overtakings:
            ways[decision.faults[0].kind] += 1
        elif decision.verdict == "ok":
            ways[next(w for w in ("common order", "no cycle", "z3") if w in decision.notes[0])] += 1
    assert len(ways) == 5
    assert min(ways.values()) >= 10
    assert ways["deadlock"] >= 100  # each found by z3


@pytest.mark.parametrize(
    ("name", "order", "kinds"),
    [
        ("flag-sync-races", "any", ["mispaired"]),
        ("flag-sync-races", "chained", []),
        ("flag-sync-races", "listed", []),
        ("flag-sync-ordered", "any", []),
        ("two-communicators-one-stream", "any", ["deadlock"]),
        ("two-communicators-one-stream", "chained", []),
        ("two-communicators-two-streams", "any", []),
        ("wait-through-compute", "chained", ["deadlock"]),
        ("one-race-of-three", "any", ["mispaired"]),
    ],
)
def test_known_programs(name, order, kinds):
    assert [fault.kind for fault in decide(case(name, order)).faults] == kinds


def test_a_witness_points_into_the_listing_and_names_the_overtaking():
    decision = decide(case("flag-sync-races", "any"))
    [fault] = decision.faults
    assert [(step.rank, step.position) for step in fault.steps] == [(0, 5), (1, 3)]
    assert decision.overtakings == (Overtaking(0, behind=3, ahead=5),)
    assert fault.launch[1] == tuple(range(6))
    assert "(flag_sync), ahead of operation 3" in fault.notes[0]


def test_a_random_witness_is_moved_back_to_the_listing_where_it_can_be():
    noise = [compute(stream="other") for _ in range(20)]
    rank = [*noise, collective("a", comm="a"), collective("b", comm="b")]
    [fault] = decide(program(rank, rank, order="any")).faults
    assert sorted(fault.launch) == [tuple(range(22)), (*range(20), 21, 20)]


def test_a_witness_that_both_hangs_and_mispairs_says_both():
    rank = [collective("a"), collective("other", comm="other"), collective("b")]
    pinned = [replace(op, after=(n - 1,) * bool(n)) for n, op in enumerate(rank)]
    rank[1] = pinned[1]
    decision = decide(program(rank, pinned, order="any"))
    assert {fault.kind for fault in decision.faults} == {"deadlock", "mispaired"}


def test_a_fault_of_the_listing_has_the_listing_as_its_witness():
    subject = case("crossed-sends", "any")
    decision = decide(subject)
    assert decision.faults[0].launch == listed_launch(subject)
    assert not decision.overtakings


def test_a_host_that_queues_ahead_can_hang(without_random_launches):
    """Rank 0 hangs only if it launches `use` while the input of `use` is still unfinished."""
    first = [
        collective("a", comm="a", stream="side", writes=("x",)),
        collective("b", comm="b"),
        compute("use", reads=("x",)),
    ]
    second = [collective("b", comm="b"), collective("a", comm="a", after=(0,))]
    [fault] = decide(program(first, second, order="any")).faults
    assert (fault.kind, fault.launch[0]) == ("deadlock", (0, 2, 1))


def test_unordered_collectives_on_the_same_data_are_safe():
    rank = [collective() for _ in range(300)]
    assert decide(program(*[rank] * 4, order="any")).verdict == "ok"


def test_batches_that_repeat_one_pattern_may_swap():
    sends = [batch(send(1, "a"), send(1, "b")), batch(*[send(1, "a"), send(1, "b")] * 2)]
    receives = [recv(0, data, after=(n - 1,) if n else ()) for n, data in enumerate("ababab")]
    assert decide(program(sends, receives, order="any")).verdict == "ok"
    sends = [batch(send(1, "a"), send(1, "b"), send(1, "a")), batch(*(send(1, d) for d in "bab"))]
    assert decide(program(sends, receives, order="any")).faults[0].kind == "mispaired"


def test_a_rank_that_sends_to_itself_swaps_both_ends_at_once():
    together = [batch(send(0, data), recv(0, data)) for data in "ab"]
    assert decide(program(together, order="any")).verdict == "ok"
    apart = [send(0, "a"), send(0, "b"), batch(recv(0, "a"), recv(0, "b"), after=(0, 1))]
    assert decide(program(apart, order="any", buffer=2)).faults[0].kind == "mispaired"


def one_rank_reorders():
    free = [collective(comm=name, stream=name) for name in "ab"]
    return program([collective(comm=name) for name in "ab"], free, order="any")


def test_a_solver_that_gives_up_is_unknown():
    assert "z3 shows" in decide(one_rank_reorders()).notes[0]
    decision = decide(one_rank_reorders(), seconds=1e-9)
    assert (decision.verdict, decision.faults) == ("unknown", ())
    assert "--solver-seconds" in decision.notes[0]


def test_a_suspect_that_passes_its_replay_is_unknown(monkeypatch):
    subject = one_rank_reorders()
    monkeypatch.setattr(deciding, "hanging_launch", lambda *_: listed_launch(subject))
    assert decide(subject).verdict == "unknown"


def test_ranks_too_long_to_search_are_never_cleared_without_a_common_order(monkeypatch):
    monkeypatch.setattr(graph, "_MAX_ANCESTOR_BITS", 1)
    assert decide(case("two-communicators-two-streams", "any")).verdict == "unknown"
    assert decide(case("two-communicators-one-stream", "any")).verdict == "fault"
    assert decide(case("flag-sync-ordered", "any")).verdict == "ok"


def test_a_race_deep_in_a_long_chain_is_found(without_random_launches):
    def rank(broken):
        return [
            collective(
                f"g{n}",
                comm=f"c{n % 2}",
                after=(n - 1,) if n not in (0, broken) else (n - 2,) * bool(n),
            )
            for n in range(400)
        ]

    decision = decide(program(rank(None), rank(399), rank(None), order="any"))
    assert decision.overtakings == (Overtaking(1, 398, 399),)


def test_programs_without_operations_are_safe():
    assert decide(program([], [], order="any")).verdict == "ok"


def test_collectives_of_a_single_member_cannot_mispair():
    alone = [collective(data, comm="own") for data in "ab"]
    assert decide(program(alone, [], members={"own": [0]}, order="any")).verdict == "ok"
