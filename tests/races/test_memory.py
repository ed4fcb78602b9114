import random
from dataclasses import replace

import pytest
from hypothesis import given

from pipeproof.races import graph, memory
from pipeproof.races.memory import worst_memory
from tests.building import collective, compute, program
from tests.races.launch_search import build_program, is_safe, racy_programs, worst_bytes

SIZED = {"most": 3, "orders": ("any", "chained", "listed"), "sized": True}


def assert_agrees_with_brute_force(subject, must_be_exact):
    found = worst_memory(subject)
    for peak, exact, true in zip(found.peak_bytes, found.exact, worst_bytes(subject), strict=True):
        assert peak == true if exact else peak >= true
        assert exact or not must_be_exact
    return found


@given(racy_programs(**SIZED))
def test_a_safe_small_program_gets_its_exact_peak(subject):
    assert_agrees_with_brute_force(subject, must_be_exact=is_safe(subject))


def test_the_solver_tightens_the_cut_and_both_agree_with_brute_force(monkeypatch):
    subjects = [build_program(random.Random(seed).choice, **SIZED) for seed in range(200)]
    solved = [assert_agrees_with_brute_force(one, is_safe(one)) for one in subjects]
    monkeypatch.setattr(memory, "MAX_EXACT_OPERATIONS", 0)
    bounds = [assert_agrees_with_brute_force(one, False) for one in subjects]
    assert sum(a.peak_bytes != b.peak_bytes for a, b in zip(solved, bounds, strict=True)) >= 3
    monkeypatch.setattr(graph, "_MAX_ANCESTOR_BITS", 0)
    for subject in subjects[:60]:
        assert_agrees_with_brute_force(subject, False)


def producers_and_consumers(pairs, size=10):
    ops = []
    for n in range(pairs):
        ops += [compute(writes=(f"t{n}",)), compute(reads=(f"t{n}", "weight"))]
    sizes = {f"t{n}": size + n % 2 for n in range(pairs)} | {"weight": 1000}
    return program(ops, variable_bytes=sizes, order="any")


def test_a_dependency_saves_memory():
    free = producers_and_consumers(2)
    [[a, use_a, b, use_b]] = free.ops()
    ordered = free.with_ops([[a, use_a, replace(b, after=(1,)), use_b]])
    assert worst_memory(free) == memory.VariableMemory((1021,), (True,), (1011,))
    assert worst_memory(ordered) == memory.VariableMemory((1011,), (True,), (1011,))


def test_a_partner_can_keep_a_rank_from_its_own_worst_state():
    def with_partner(*partner):
        own = [
            collective("a", comm="a", stream="side"),
            compute(stream="side", after=(0,), writes=("late",)),
            compute(writes=("early",)),
            compute(reads=("early",)),
            collective("b", comm="b", after=(3,)),
        ]
        return worst_memory(program(own, partner, variable_bytes={"early": 1, "late": 2}))

    a, b = (collective(name, comm=name) for name in "ab")
    assert with_partner(a, b).peak_bytes[0] == 3
    assert with_partner(b, a).peak_bytes[0] == 2


@pytest.mark.parametrize("size", [10, 2**31, 2**50])
def test_a_large_program_gets_a_close_bound_at_any_scale(size):
    found = worst_memory(producers_and_consumers(500, size))
    true = 1000 + 500 * size + 250
    assert true <= found.peak_bytes[0] <= true * 1.001


def test_a_bound_says_that_it_is_one():
    ops = [compute(writes=(f"t{n}",)) for n in range(3)]
    subject = program(ops, variable_bytes={f"t{n}": 1 for n in range(3)}, order="any")
    assert worst_memory(subject) == memory.VariableMemory((1,), (True,), (1,))
    assert worst_memory(subject, seconds=1e-9) == memory.VariableMemory((3,), (False,), (1,))


def test_a_rank_without_operations_holds_nothing():
    subject = program([], [compute(writes=("t",))], variable_bytes={"t": 5, "unused": 9})
    assert worst_memory(subject) == memory.VariableMemory((0, 5), (True, True), (0, 5))
