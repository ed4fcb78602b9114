import ast
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import z3

from pipeproof.core.findings import Basis
from pipeproof.core.step import Phase
from pipeproof.gate.claims import read_claims
from pipeproof.gate.judge import Judge
from pipeproof.gate.verdict import result_of
from pipeproof.passes import Rule, last, ops
from pipeproof.prove.sharded import common_order
from pipeproof.prove.sharded.orderings import no_cycle, unordered
from pipeproof.prove.sharded.safety import chained_is_safe, races_remain, with_sharding_chained
from pipeproof.prove.sharded.samples import NO_PASS, Sample, samples
from pipeproof.prove.sharded.symbolic import Instance, SymbolicRank, before
from pipeproof.prove.sharded.theorems import ORDERINGS, PROVERS, THEOREMS
from pipeproof.races.decide import decide
from pipeproof.repair.rules import apply_pass, insertions
from pipeproof.sources import pass_file
from pipeproof.sources.paddle_ops import program_of
from pipeproof.sources.pass_file import load_pass, load_sharded_step

ROOT = Path(__file__).parents[3]
SPEC = ROOT / "specs" / "dependency-pass.toml"
STEP, PADDLE = load_sharded_step(), load_pass("paddle")
SECONDS = 300
BOUNDED = {"pass-leaves-races", "averaging-dependency-saves-memory"}


@pytest.mark.parametrize("name", THEOREMS)
def test_each_theorem_is_established_and_says_how_far(name):
    theorem = THEOREMS[name](SECONDS)
    assert (theorem.name, theorem.verdict) == (name, "ok")
    if name in BOUNDED:
        assert ("up to" in theorem.scope, theorem.basis) == (True, Basis.CHECKED)
    else:
        assert (theorem.scope, theorem.basis) == ("all sizes", Basis.PROVED)
        assert theorem.obligations


def test_the_spec_claims_every_theorem():
    assert {claim.question.theorem for claim in read_claims(SPEC)} - {None} == set(THEOREMS)


@pytest.mark.parametrize(
    "name", ["pass-creates-no-cycle", "common-order-cannot-hang", "pass-leaves-races"]
)
def test_without_time_nothing_is_established(name):
    assert THEOREMS[name](1e-9).verdict == "unknown"


def without_rule(source, name):
    tree = ast.parse(source)
    [rules] = (node for node in ast.walk(tree) if isinstance(node, ast.List))
    rules.elts = [rule for rule in rules.elts if rule.args[0].value != name]
    return ast.unparse(tree)


CAUGHT_BY = {
    "amp_flag_sync_dep": "pass-orders-flag-sync",
    "global_norm_sync_dep": "pass-orders-norm-sync",
    "check_finite_dep": "pass-orders-finite-check",
    "optimizer_order_dep": "pass-orders-optimizer",
}


@pytest.fixture
def gate_on_edited_pass(tmp_path, monkeypatch):
    def judge(edit, theorem):
        shutil.copytree(ROOT / "models", tmp_path / "models")
        model = tmp_path / "models" / "paddle_dependencies.py"
        model.write_text(edit(model.read_text()))
        monkeypatch.setattr(pass_file, "built_in_path", lambda file: tmp_path / "models" / file)
        [claim] = (claim for claim in read_claims(SPEC) if claim.question.theorem == theorem)
        with closing(Judge()) as gate:
            return result_of(claim, gate.answer(claim.question), None).verdict

    return judge


@pytest.mark.parametrize("rule", [rule.name for rule in PADDLE.rules])
def test_removing_any_one_rule_from_the_model_file_fails_the_gate(rule, gate_on_edited_pass):
    assert gate_on_edited_pass(lambda text: without_rule(text, rule), CAUGHT_BY[rule]) == "fault"


@pytest.mark.parametrize(
    ("old", "new", "theorem", "verdict"),
    [
        ("PaddlePaddle's", "Paddle's", "pass-orders-flag-sync", "ok"),
        ('stream="flags_sync_stream",', "", "pass-gives-flag-sync-a-stream", "fault"),
        ("rank.sharded and not", "rank.sharded and", "pass-orders-optimizer", "fault"),
        (", otherwise=last(is_reduce)", "", "pass-mends-sync-races", "fault"),
        ('"c_reduce_avg", ', "", "pass-orders-norm-sync", "fault"),
    ],
)
def test_other_edits_of_the_model_file(old, new, theorem, verdict, gate_on_edited_pass):
    def edit(text):
        assert old in text
        return text.replace(old, new)

    assert gate_on_edited_pass(edit, theorem) == verdict


def test_a_rule_that_waits_for_a_later_operation_is_refuted():
    backwards = Rule("backwards", "", ops("c_allreduce_max"), last(ops("adamw")), "X")
    theorem = no_cycle("", STEP, replace(PADDLE, rules=[backwards]), SECONDS)
    assert theorem.verdict == "fault"


def test_a_collective_that_only_the_owner_joins_is_refuted():
    *phases, publish = STEP.phases
    lonely = Phase([replace(publish.families[0], owner_only=True)], "ascending")
    theorem = chained_is_safe("", replace(STEP, phases=[*phases, lonely]), PADDLE, SECONDS)
    assert [fault.kind for fault in theorem.faults] == ["deadlock"]


def test_a_race_that_is_not_on_the_list_is_refuted():
    assert races_remain("", STEP, NO_PASS, SECONDS).verdict == "fault"


def test_a_rule_that_the_proofs_cannot_follow_is_unknown():
    both = replace(PADDLE, rules=[*PADDLE.rules, *load_pass("paddle-averaging").rules])
    assert PROVERS["pass-creates-no-cycle"]("", STEP, both, SECONDS).verdict == "unknown"


@pytest.mark.parametrize("left_out", range(6))
def test_the_common_order_proof_needs_its_premises(left_out, monkeypatch):
    facts = common_order._stopped_short
    monkeypatch.setattr(
        common_order, "_stopped_short", lambda op: facts(op)[:left_out] + facts(op)[left_out + 1 :]
    )
    assert common_order.common_order("", SECONDS).verdict == "unknown"


@pytest.mark.parametrize("setting", list(STEP.settings())[::5], ids=str)
def test_larger_steps_behave_as_the_theorems_say(setting):
    owners = (2, 0, 0, 1, 2)
    for ordering in ORDERINGS.values():
        assert unordered(ordering, Sample(STEP, setting, (1, 0, 0, 1, 0, 1), PADDLE)) is None
    lists = [STEP.op_list(setting, owners, rank, 4) for rank in range(4)]
    for subject in (lists, [apply_pass(PADDLE, one) for one in lists]):
        assert decide(program_of(subject)).verdict == "ok"
        assert decide(replace(program_of(subject), order="any")).verdict == "fault"
    assert (
        decide(with_sharding_chained(Sample(STEP, setting, (1, 0, 1, 1), PADDLE))).verdict == "ok"
    )


@pytest.mark.parametrize("sample", list(samples(STEP, PADDLE))[::47], ids=str)
def test_the_symbolic_step_and_pass_are_the_concrete_ones(sample):
    rank = SymbolicRank(STEP)
    solver = z3.Solver()
    solver.add(rank.parameters == len(sample.owners))
    solver.add(rank.switched({switch: [value] for switch, value in sample.setting.items()}))
    solver.add([rank.owns(j) == (owner == 0) for j, owner in enumerate(sample.owners)])
    candidates = [
        Instance(entry, z3.IntVal(j))
        for entry in rank.entries
        for j in range(1 if entry.parameters == "once" else len(sample.owners))
    ]
    present = [op for op in candidates if solver.check(rank.present(op)) == z3.sat]
    listed = sorted(
        present, key=lambda op: sum(z3.is_true(z3.simplify(before(o, op))) for o in present)
    )
    instances = list(STEP.instances(sample.setting, sample.owners, 0))
    assert [(op.family, op.parameter.as_long()) for op in listed] == instances

    for one in insertions(PADDLE, sample.before[0]):
        choices = list(rank.priors(one.rule, one.rule.prior, listed[one.target]))
        [choice] = (c for c in choices if solver.check(c.condition) == z3.sat)
        source = listed[one.source]
        assert choice.source.entry is source.entry
        assert (
            solver.check(choice.condition, choice.source.parameter != source.parameter) == z3.unsat
        )
        names = choice.variable.names(source.parameter.as_long(), len(sample.owners), [])
        assert tuple(names) == one.nop.reads
