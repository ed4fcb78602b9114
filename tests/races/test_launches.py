import subprocess
import sys
from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from pipeproof.races.graph import rank_graphs
from pipeproof.races.launches import allows, is_allowed, random_launch, relaunch
from pipeproof.strategies import programs
from tests.building import collective, compute, program
from tests.races.launch_search import orders_of, racy_programs, relisted


@given(racy_programs(orders=("any", "chained", "listed")))
def test_the_allowed_orders_are_those_of_the_definition(subject):
    for graph, ops in zip(rank_graphs(subject), subject.ops(), strict=True):
        allowed = [order for order in permutations(range(len(ops))) if allows(graph, order)]
        assert allowed == list(orders_of(ops, subject.order))


@given(programs(order="any"), st.integers(0, 1000))
def test_a_relaunch_is_the_same_operations_in_the_drawn_order(subject, seed):
    launch = random_launch(subject, seed)
    assert is_allowed(subject, launch)
    assert launch == random_launch(subject, seed)
    relaunched = relaunch(subject, launch)
    assert relaunched.order == "listed"
    assert relaunched.ops() == list(map(relisted, subject.ops(), launch))


def test_every_allowed_order_is_drawn():
    ops = [collective("a"), compute(), collective("b"), compute(after=(0,))]
    drawn = {random_launch(program(ops, order="chained"), seed)[0] for seed in range(200)}
    assert drawn == set(orders_of(ops, "chained"))


def test_a_launch_must_hold_each_operation_of_each_rank_once():
    subject = program([compute(), compute()], [compute()], order="any")
    assert is_allowed(subject, [[1, 0], [0]])
    for launch in ([[1, 0]], [[0, 0], [0]], [[0], [0]], [[0, 2], [0]]):
        assert not is_allowed(subject, launch)


def test_launching_needs_no_solver():
    script = "import sys, pipeproof.races.launches; sys.exit('z3' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
