import random
from dataclasses import replace

import pytest
from hypothesis import given

from pipeproof.races.decide import decide
from pipeproof.repair import minimal
from pipeproof.repair.cost import critical_path_of
from pipeproof.repair.minimal import Edge, mend, with_edges
from pipeproof.repair.result import CriticalPath
from pipeproof.sources.program_file import read_program
from tests.brute_force import outcomes
from tests.building import DATA, collective, compute, program
from tests.races.launch_search import build_program, is_safe, racy_programs

SECONDS = 300


def assert_safe_and_minimal(subject):
    mended = mend(subject, SECONDS)
    edges = set(mended.reasons)
    if outcomes(subject):
        assert (mended.decision.verdict, edges) == ("fault", set())
        return edges
    assert mended.decision.verdict == "ok"
    assert is_safe(mended.program)
    assert all(mended.reasons.values())
    for edge in edges:
        assert edge.first < edge.then
        assert not is_safe(with_edges(subject, edges - {edge}))
    return edges


@given(racy_programs())
def test_the_repair_is_safe_and_needs_each_of_its_dependencies(subject):
    assert_safe_and_minimal(subject)


@pytest.mark.parametrize("rounds", [24, 0], ids=["grown", "pinned"])
def test_so_it_is_on_programs_that_race(rounds, monkeypatch):
    monkeypatch.setattr(minimal, "_GROWING_ROUNDS", rounds)
    subjects = (build_program(random.Random(seed).choice) for seed in range(480))
    counts = [len(assert_safe_and_minimal(one)) for one in subjects if decide(one).overtakings]
    assert len(counts) >= 50
    assert max(counts) >= 3


@pytest.mark.parametrize(
    ("name", "order", "edges"),
    [
        ("flag-sync-races", "any", [Edge(0, 3, 5)]),
        ("flag-sync-ordered", "any", []),
        ("two-communicators-two-streams", "any", []),
        ("one-race-of-three", "any", [Edge(0, 0, 1), Edge(1, 0, 1)]),
        ("wait-through-compute", "chained", [Edge(0, 1, 2)]),
    ],
)
def test_known_programs(name, order, edges):
    subject = replace(read_program(DATA / "programs" / f"{name}.json"), order=order)
    assert list(mend(subject, SECONDS).reasons) == edges


def test_chaining_that_would_hang_is_not_chosen():
    """The ranks list a and b in opposite orders, which is safe only while they overlap."""
    a, b = (collective(name, comm=name, stream=name) for name in "ab")
    c, d = (collective(name, comm="c", stream="c") for name in "cd")
    edges = assert_safe_and_minimal(program([a, b, c, d], [b, a, c, d], order="any"))
    assert edges == {Edge(0, 2, 3), Edge(1, 2, 3)}


def test_out_of_time_the_repair_is_safe_but_not_called_minimal():
    rank = [collective(name, comm=name) for name in "ab"]
    mended = mend(program(rank, rank, order="any"), seconds=1e-9)
    assert mended.decision.verdict == "ok"
    assert list(mended.reasons.values()) == [None, None]


def test_the_critical_path_shows_the_overlap_that_is_lost():
    rank = [collective("a", stream="one"), collective("b", stream="two"), compute()]
    subject = program(rank, rank, order="any")
    assert critical_path_of(subject) == CriticalPath(free=1, listed=2)
    assert critical_path_of(mend(subject, SECONDS).program) == CriticalPath(free=2, listed=2)
    assert critical_path_of(program(rank, rank[::-1])) is None
