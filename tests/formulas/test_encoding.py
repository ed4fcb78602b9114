"""One formula means the same to Python, to numpy and to the solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Size
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import TRUE, all_of, build, call, evaluate, number, variable, where
from pipeproof.formulas.formula import formula_text, parse_formula
from pipeproof.formulas.model import MICROBATCHES, PP, RANK, Rule
from pipeproof.formulas.unroll import evaluate_on
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Obligation, Solver

X, Y = variable("x"), variable("y")
small = st.integers(-7, 7)
formulas = st.recursive(
    st.sampled_from([X, Y]) | small.map(number),
    lambda parts: (
        st.builds(build, st.sampled_from(["+", "-", "*", "//", "%", "min", "max"]), parts, parts)
        | st.builds(
            where, st.builds(build, st.sampled_from(["<", "<=", "=="]), parts, parts), parts, parts
        )
    ),
    max_leaves=6,
)


def solver(*rules, seconds=60):
    return Solver([Rule("", rule) for rule in rules], Deadline.after(seconds))


def holds(premise, goal):
    return solver().prove([Obligation("", premise, goal)], Sizes()) is not None


@given(formulas, small, small)
def test_every_reading_of_a_formula_agrees(formula, x, y):
    values = {"x": x, "y": y}
    value = evaluate(formula, values)
    text = formula_text(formula)
    assert evaluate_on(formula, {"x": np.array([x]), "y": y}) == value
    assert evaluate(parse_formula(text, names=values).expr, values) == value
    here = all_of([X.equals(x), Y.equals(y)])
    assert holds(here, formula.equals(value))
    assert not holds(here, formula.equals(value + 1))


@pytest.mark.parametrize(("x", "y"), [(-7, 2), (7, -2), (-7, -2), (7, 2), (-6, -2)])
def test_division_rounds_as_in_python(x, y):
    assert holds(X.equals(x) & Y.equals(y), (X // Y).equals(x // y) & (X % Y).equals(x % y))


def test_products_are_related_without_leaving_linear_arithmetic():
    obligation = Obligation("", (X < Y) & (RANK < PP), X * PP + RANK < Y * PP)
    assert [query.logic for query in solver().prove([obligation], Sizes())] == ["QF_LIA"]


def test_a_counterexample_about_products_is_a_real_one():
    values = solver().ask(Obligation("", X > 1, ~(X * X).equals(49)), Sizes()).counterexample
    assert values["x"] == 7
    assert holds((X > 0) & (X < 10), ~(X * X).equals(50))


def test_an_unknown_function_is_a_function_and_nothing_more():
    assert holds(X.equals(Y), call("f", X).equals(call("f", Y)))
    assert not holds(X < Y, call("f", X) <= call("f", Y))


def test_smallest_is_by_pp_and_then_by_microbatches():
    late = Obligation("", TRUE, (PP < 90) & ((PP < 37) | (MICROBATCHES < 1234)))
    other = Obligation("", TRUE, (PP < 37) | (MICROBATCHES < 1233))
    assert solver().smallest_violation([late], Sizes()) == Size(37, 1234)
    assert solver().smallest_violation([late, other], Sizes()) == Size(37, 1233)


def test_a_rule_is_held_to_on_a_rank_in_the_middle():
    picky = solver(~RANK.equals(5) | (MICROBATCHES >= 40))
    assert picky.smallest_accepted(Sizes(pp=(20, None))) == Size(20, 40)


def test_the_parts_below_a_size_are_all_the_earlier_sizes():
    box = Sizes((1, 4), (1, 4), (1, 3))
    below = [size for part in box.below(Size(3, 2, 3)) for size in part.listed(100)]
    assert below == [size for size in box.listed(100) if size < Size(3, 2, 3)]


def test_a_hard_question_ends_at_the_time_limit():
    z = variable("z")
    cubes = (X * X * X + Y * Y * Y + z * z * z).equals(33)
    with pytest.raises(Undecided):
        solver(seconds=0.2).ask(Obligation("", TRUE, ~cubes), Sizes())
