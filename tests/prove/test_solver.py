import pytest

from pipeproof.core.errors import Undecided
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import TRUE
from pipeproof.formulas.model import MICROBATCHES, PP, Rule
from pipeproof.formulas.obligation import Obligation
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Solver

ENOUGH = MICROBATCHES >= PP


def ask(name, rules=(), sizes=None, seconds=600):
    solver = Solver(rules, Deadline.after(seconds))
    return solver.ask(Obligation(name, TRUE, ENOUGH), sizes or Sizes()).query


def test_a_proof_is_reused_only_under_the_same_rules_and_sizes(monkeypatch):
    rules, alone = [Rule("enough", ENOUGH)], Sizes.fixing(1, None, None)
    first = ask("first", rules)
    assert [first.status, ask("alone", sizes=alone).status] == ["unsat", "unsat"]
    assert [ask("any").status, ask("two", sizes=Sizes.fixing(2, None, None)).status] == ["sat"] * 2
    monkeypatch.delattr(Solver, "_put_to_z3")
    again = ask("again", rules)
    assert (again.name, again.body, again.status) == ("again", first.body, "unsat")
    with pytest.raises(Undecided):
        ask("late", rules, seconds=0)
