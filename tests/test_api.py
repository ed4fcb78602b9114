import json
import re
from pathlib import Path

import numpy as np
import pytest

from pipeproof import api
from tests.building import DATA

ROOT = Path(__file__).parent.parent
SMALL = {"pp": 2, "microbatches": 4}


def test_the_examples_in_the_docs():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    assert len(examples) == 4
    for example in examples:
        exec(example, {})


def test_the_hand_written_loop_of_the_docs_hangs_until_it_has_two_groups():
    step = f"record:{ROOT}/examples/hand_written_loop.py:step"
    [hang] = api.check(step, pp=2, microbatches=2).faults
    assert (hang.kind, [line.place.line for line in hang.steps]) == ("deadlock", [26, 21, 36, 32])
    assert api.check(step, pp=2, microbatches=2, options={"two_groups": "true"}).verdict == "ok"


def test_a_path_is_a_subject_and_a_result_is_data():
    result = api.check(DATA / "paddle/VPP_4_2_8.csv", timeline=True)
    assert json.loads(api.to_json(result))["peak_activations"] == [11, 9, 7, 5]
    assert "VPP_4_2_8.csv" in api.to_html(result)


def test_wrong_input_raises():
    with pytest.raises(api.InputError, match="did you mean 'nccl'"):
        api.check("1f1b", pp=2, microbatches=2, machine="ncl")
    with pytest.raises(api.InputError, match="no operations"):
        api.check(api.Program.from_ops([[], []]))


def test_plain_python_values_are_taken():
    costs = api.Costs(transfer_time=0.5, activation_bytes=[np.int64(2**30)])
    result = api.check("1f1b", pp=np.int64(2), microbatches=4, costs=costs)
    assert json.loads(api.to_json(result))["peak_activation_bytes"] == [2**31, 2**30]
    assert api.prove("1f1b", peak_at_most=1).verdict == "fault"
    assert len(api.compare("1f1b", "fthenb", **SMALL, costs=costs, memory_limit="3GiB").ranked) == 1
    assert api.sweep("1f1b", pp=np.int64(2), microbatches=np.arange(1, 4)).count("safe") == 3
    deferred = api.check("torch:ZBVZeroBubble", **SMALL, options={"defer_pp_recv": True})
    assert deferred.verdict == "fault"


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.check("1f1b", pp=2.5, microbatches=4),
        lambda: api.Costs(forward_time="1"),
        lambda: api.Costs(forward_time=float("nan")),
        lambda: api.compare(**SMALL, memory_limit="40GiB"),
    ],
)
def test_values_of_a_wrong_type_are_input_errors(call):
    with pytest.raises(api.InputError):
        call()


def test_init_and_a_required_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert api.init(["fthenb"], workflow=False).verdict == "ok"
    assert [api.gate(require_baseline=on).verdict for on in (False, True)] == ["ok", "fault"]


def test_a_model_is_drawn_against_its_proved_bound():
    bound = api.check("1f1b", pp=2, microbatches=4, timeline=True).peak_bound
    assert (bound.peaks, bound.proved) == ((2, 1), True)


def test_prove_refutes_a_peak_that_is_one_too_low():
    result = api.prove("eager-1f1b", peak_at_most="2 * (pp - rank) - 2")
    assert [fault.kind for fault in result.faults] == ["memory"]


def test_repair_writes_a_safe_program(tmp_path):
    result = api.repair(DATA / "programs/flag-sync-races.json", output=tmp_path / "safe.json")
    assert (len(result.added), api.check(tmp_path / "safe.json").verdict) == (1, "ok")


def test_diff_compare_and_export():
    assert api.diff("1f1b", "eager-1f1b", pp=4, microbatches=[8]).verdict == "fault"
    assert api.compare(pp=2, microbatches=4, chunks=2).verdict == "ok"
    assert "0F0" in api.export("fthenb", pp=2, microbatches=2).csv


def test_gate(tmp_path):
    claim = 'holds = "deadlock-free"\ncomms = "adjacent"\nsizes = { pp = [2], microbatches = [2] }'
    for model, verdict in (("fthenb", "ok"), ("1f1b", "fault")):
        (tmp_path / "spec.toml").write_text(f'subject = "{model}"\n[[claim]]\n{claim}\n')
        assert api.gate(tmp_path, cache=None).verdict == verdict


def test_run():
    result = api.run("1f1b", pp=2, microbatches=2, training=api.Training(steps=1))
    assert result.verdict == "ok"
