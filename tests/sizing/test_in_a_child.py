from pathlib import Path

import pytest

from pipeproof import api
from tests.cli.calling import call

FILE = Path(__file__).parents[1] / "data/sized_model.py"
HELD = (1630856, 1638144)  # by the file as a script, which conformance/test_sizing.py confirms


def test_each_rank_is_planned_with_what_the_script_holds_or_a_little_more():
    (entry,) = api.compare("zb-v", pp=2, microbatches=4, model=f"{FILE}:task").ranked
    ratios = [planned / real for planned, real in zip(entry.rank_bytes, HELD, strict=True)]
    assert 0.999 < min(ratios) <= max(ratios) < 1.05


def test_a_checkpoint_in_pytorchs_split_backward_is_not_planned():
    given = {"pp": 2, "microbatches": 4, "model": f"{FILE}:task", "recompute": True}
    result = api.compare("zb-v", "1f1b", **given)
    assert [entry.subject for entry in result.ranked] == ["1f1b"]
    assert result.left_out[0].reason.startswith("unknown: in a split backward")
    assert api.compare("zb-v", runtime="lean", **given).ranked


def compared(factory, more=""):
    return call(f"compare 1f1b --pp 2 --microbatches 4 {more} --model", f"{FILE}:{factory}")


def test_a_measured_model_fits_or_does_not():
    called = compared("task", "--memory-limit 4MiB")
    assert (called.status, "safe and fit" in called.out) == (0, True)
    answer = compared("task", "--memory-limit 1MiB --json").json
    assert (answer["verdict"], answer["faults"][0]["ranks"]) == ("fault", [0])
    assert "overheads" in answer["not_checked"] and "weights" not in answer["not_checked"]


@pytest.mark.parametrize(("factory", "words"), [("picky", "needs values"), ("curious", "looks at")])
def test_nothing_fits_that_shapes_do_not_decide(factory, words):
    called = compared(factory, "--memory-limit 1GiB")
    assert (called.status, " fit" in called.out) == (3, False)
    assert words in called.out and "sized_model.py:" in called.out
