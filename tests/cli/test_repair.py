from pathlib import Path

import pytest

from pipeproof.sources.paddle_files import read_op_lists
from tests.building import DATA
from tests.cli.calling import call

RACES = DATA / "programs" / "flag-sync-races.json"
REAL = DATA / "paddle" / "dp2-pp2-s2-amp-clip"
AVERAGING = Path(__file__).parents[2] / "examples" / "averaging"


def test_it_says_what_it_added_and_why_and_at_what_cost():
    called = call("repair", RACES)
    assert called.status == 0
    for words in (
        "(flag_sync) waits for reduce_sum of g1",
        "swap on communicator world",
        "critical path",
    ):
        assert words in called.out


@pytest.mark.parametrize("subject", [RACES, REAL / "before"], ids=["program", "paddle"])
def test_the_written_program_is_safe_and_needs_no_more(subject, tmp_path):
    output = tmp_path / "repaired.json"
    first = call("repair --order any --json", subject, "-o", output).json
    assert first["added"]
    assert all(one["needed"] for one in first["added"])
    assert first["critical_path_after"]["free"] >= first["critical_path_before"]["free"]
    assert call("check --json", output).json["order"] == "any"
    again = call("repair --json", output)
    assert (again.status, again.json["added"]) == (0, [])


def test_paddles_rules_write_what_paddle_wrote(tmp_path):
    result = call("repair --rules paddle --json", REAL / "before", "-o", tmp_path).json
    assert (result["verdict"], len(result["added"])) == ("ok", 12)
    assert {one["implied"] for one in result["added"]} == {True, False}
    for ours, theirs in zip(read_op_lists(tmp_path), read_op_lists(REAL / "after"), strict=True):
        assert [op.attributes for op in ours.ops] == [op.attributes for op in theirs.ops]


def test_paddles_rules_are_not_enough_under_any():
    called = call("repair --rules paddle --order any", REAL / "before")
    assert called.status == 1
    assert "The pass alone is not enough" in called.out


def test_the_averaging_dependency_saves_memory_and_costs_overlap():
    result = call("repair --rules paddle-averaging --json", AVERAGING).json
    buckets = [
        [size >> 26 for size in result[k]["peak_bytes"]] for k in ("memory_before", "memory_after")
    ]
    assert buckets == [[6, 6], [4, 3]]
    assert [one["saves_bytes"] >> 26 for one in result["added"]] == [0, 1, 0, 0, 1, 1]
    assert result["critical_path_after"]["listed"] > result["critical_path_before"]["listed"]


@pytest.mark.parametrize("order", ["listed", "chained", "any"])
def test_what_cannot_be_mended_gets_its_fault_and_no_file(order, tmp_path):
    output = tmp_path / "repaired.json"
    called = call(
        f"repair --json --order {order}", DATA / "programs" / "crossed-sends.json", "-o", output
    )
    assert (called.status, called.json["added"]) == (1, [])
    assert called.json["faults"][0]["kind"] == "deadlock"
    assert any("No dependency can mend it" in note for note in called.json["notes"])
    assert not output.exists()


def test_a_users_own_pass_is_applied(tmp_path):
    rules = tmp_path / "chain.py"
    rules.write_text(
        "from pipeproof.passes import Pass, Rule, ops, previous\n"
        "reduce = ops('c_reduce_sum')\n"
        "model = Pass('mine', [Rule('chain', 'in order', reduce, previous(reduce), 'X')])\n"
    )
    result = call("repair --json", REAL / "before", "--rules", rules).json
    assert [one["rule"] for one in result["added"]] == ["chain"] * 4


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("model = 3", "defines no pass"),
        ("model = Pass('p', [3])", "must be a Rule"),
        ("model = Pass('p', [Rule('r', '', 'sgd', itself(), 'X')])", "target"),
        ("model = Pass('p', [Rule('r', '', ops('cast'), itself(), 'X')])", "listed after"),
        ("model = Pass('p', [Rule('r', '', lambda op: op.kind, itself(), 'X')])", "AttributeError"),
    ],
)
def test_a_wrong_pass_is_refused(body, cause, tmp_path):
    rules = tmp_path / "wrong.py"
    rules.write_text(f"from pipeproof.passes import *\n{body}\n")
    called = call("repair", REAL / "before", "--rules", rules)
    assert called.status == 2
    assert cause in called.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["1f1b"], "is a schedule"),
        ([RACES, "--rules", "paddle"], "folder of Paddle op lists"),
        ([REAL / "before", "--rules", "padle"], "did you mean 'paddle'"),
        ([RACES, "-o", "somewhere"], "must end in .json"),
        ([RACES, "--order", "random"], "unknown order"),
        ([RACES, "--machine", "nccl"], "--machine"),
    ],
)
def test_a_wrong_call_is_refused(arguments, cause):
    called = call("repair", *arguments)
    assert (called.status, called.out) == (2, "")
    assert cause in called.err
