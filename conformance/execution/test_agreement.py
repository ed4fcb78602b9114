"""Real execution against the checker's verdict."""

from dataclasses import replace

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from pipeproof.check.listed import check_listed
from pipeproof.core.machines import COMMS_STYLES, MACHINES
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.run.graph import execute_listed
from pipeproof.strategies import programs, schedules, sizes
from tests.run.engine import jobs
from tests.run.engine.outcomes import assert_agree, kinds, listed_issues, really_issued
from tests.run.training_runs import workers


@pytest.fixture(scope="module")
def pool():
    return workers().pool(3)


@st.composite
def lowered_schedules(draw):
    plan = draw(schedules(sizes((2, 3), (1, 3), (1, 2))))
    chosen = Settings(
        comms=draw(st.sampled_from(sorted(COMMS_STYLES))),
        machine=draw(st.sampled_from(sorted(MACHINES))),
        buffer=draw(st.integers(0, 1)),
    )
    return lower(plan, "drawn", chosen).program


@st.composite
def mutated_schedules(draw):
    """One operation is moved, dropped or repeated. Each keeps the waits that still point back."""
    program = draw(lowered_schedules())
    ranks = program.ops()
    rank = draw(st.integers(0, program.ranks - 1))
    order = list(range(len(ranks[rank])))
    victim = draw(st.sampled_from(order))
    mutation = draw(st.sampled_from(["move", "drop", "repeat"]))
    if mutation != "repeat":
        order.remove(victim)
    if mutation != "drop":
        order.insert(draw(st.integers(0, len(order))), victim)
    ranks[rank] = [
        replace(op, after=tuple(order.index(old) for old in op.after if old in order[:position]))
        for position, op in enumerate(ranks[rank][old] for old in order)
    ]
    return program.with_ops(ranks)


def agree(pool, program):
    [outcome] = execute_listed(pool, [program])
    event(str(sorted(kinds(outcome.faults))))
    assert_agree(outcome.faults, check_listed(program))


@settings(max_examples=2 * settings().max_examples)
@given(program=programs(events=(1, 7)))
def test_random_programs(pool, program):
    agree(pool, program)


@given(program=lowered_schedules() | mutated_schedules())
def test_random_and_mutated_schedules(pool, program):
    agree(pool, program)


@settings(max_examples=settings().max_examples // 3)
@given(program=programs(events=(3, 8), safe=True))
def test_what_is_issued_is_the_program(pool, program):
    execution = pool.run(jobs.execute, program)[0]
    assert really_issued(execution) == listed_issues(program)
