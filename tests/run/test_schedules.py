import msgspec
import pytest

from pipeproof.commands.run import run
from pipeproof.core.errors import InputError
from pipeproof.core.settings import Settings
from pipeproof.render.json import to_json
from pipeproof.render.run import run_text
from pipeproof.run.result import RunResult
from pipeproof.run.training import Training
from pipeproof.sources.model_file import BUILT_IN
from tests.run.training_runs import ROOT, TORCH, assert_ok, kinds, run_one, workers

PROGRAMS = ROOT / "tests/data/programs"


def csv(tmp_path, text):
    path = tmp_path / "schedule.csv"
    path.write_text(text)
    return path


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_model_is_bitwise_and_holds_its_declared_peak(model):
    result = run_one(model, 2, 4)
    assert_ok(result)
    assert result.losses == result.reference_losses
    assert len({loss for step in result.losses for loss in step}) == 8
    assert result.activations.measured == result.activations.expected
    assert result.activations.expected_from == "the model's formula"


@pytest.mark.parametrize(
    "name", ["DualPipeV_2_2_4_compute_comms", "InterleavedZeroBubble_2_2_3_compute_only"]
)
def test_pytorchs_csvs_are_bitwise(name):
    assert_ok(run_one(TORCH / f"{name}.csv"))


def test_one_rank():
    assert_ok(run_one("zb-v", 1, 2))


def test_the_order_of_backwards_does_not_matter(tmp_path):
    text = "0F2,0F0,0F1,0B1,0B2,0B0\n1F2,1F0,1F1,1I1,1I2,1W2,1I0,1W0,1W1\n"
    assert_ok(run_one(csv(tmp_path, text)))


def test_swapped_messages_are_a_numerics_fault_with_a_place():
    result = run_one(TORCH / "ZBVZeroBubble-defer_2_2_3_compute_comms.csv", machine="gloo")
    assert kinds(result)[:2] == ["numerics", "mispaired"]
    assert result.faults[0].message.startswith("in step 0, the ")


def test_a_deadlock_is_reproduced_and_the_workers_stay_usable():
    result = run_one("1f1b", 2, 4, comms="adjacent", machine="nccl")
    assert kinds(result) == ["deadlock"]
    assert not result.comparisons
    assert_ok(run_one("1f1b", 2, 4, comms="adjacent", machine="paddle"))


@pytest.mark.parametrize(
    "text",
    [
        "0F0,0F1,0B0\n1F0,1B0,1F1,1B1\n",  # a backward is missing
        "0F0,0B0\n1F0,1I0\n",  # its second half is
        "0F0,0B0\n1F0,1W0,1I0\n",
        "0F0,0F0,0B0\n1F0,1B0\n",  # harmless to the numbers
        "0F0,0B0,0B0\n1F0,1B0\n",
        "0B0,0F0\n1F0,1B0\n",
        "0F0,0B0\n2F0,2B0\n",  # nobody runs stage 1
        "0F0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0\n",
        "0F0\n1F0\n",
    ],
)
def test_an_incomplete_schedule_is_never_ok(tmp_path, text):
    result = run_one(csv(tmp_path, text), steps=1)
    assert result.verdict == "fault"
    assert "incomplete" in kinds(result)
    assert run_text(RunResult("fault", result.faults, (result,))).count("incomplete:")


def test_a_dropped_backward_is_found_in_the_gradients_of_its_stage(tmp_path):
    text = "0F0,0F1,0SEND_F0,0SEND_F1,0RECV_B0,0B0,0RECV_B1\n"
    text += "1RECV_F0,1F0,1B0,1RECV_F1,1F1,1B1,1SEND_B0,1SEND_B1\n"
    fault = run_one(csv(tmp_path, text)).faults[0]
    assert (fault.kind, fault.ranks) == ("numerics", (0,))
    assert "in step 0, the gradient of blocks.0." in fault.message


def test_a_peak_that_is_one_too_low_is_a_memory_fault(monkeypatch):
    monkeypatch.setattr("pipeproof.commands.run.declared_peaks", lambda model, size: (1, 1))
    result = run_one("1f1b", 2, 4, steps=1)
    assert kinds(result) == ["memory"]
    assert result.faults[0].message.startswith("rank 0 held 2 activations at once")


def test_several_subjects_with_progress_and_json():
    seen = []
    result = run(
        ["1f1b", "eager-1f1b", "fthenb"],
        Settings(2, 2),
        Training(steps=2),
        workers=workers(),
        progress=lambda *state: seen.append(state),
    )
    assert [each.verdict for each in result.runs] == ["ok", "fault", "ok"]
    assert (result.verdict, kinds(result)) == ("fault", ["refused"])
    assert result.runs[0].losses == result.runs[2].losses
    assert [state[1:] for state in seen] == [(done, 4) for done in range(5)]
    assert msgspec.json.decode(to_json(result), type=RunResult) == result


def test_a_model_that_diverges_by_itself_is_unknown():
    result = run_one("1f1b", 2, 2, learning_rate=1e30, steps=3)
    assert result.verdict == "unknown"
    assert "not finite" in result.notes[0]


def test_programs_are_executed_as_they_are():
    assert kinds(run_one(PROGRAMS / "crossed-sends.json", steps=3)) == ["deadlock"]
    assert run_one(PROGRAMS / "crossed-sends-batched.json", steps=3).verdict == "ok"
    with pytest.raises(InputError, match="trains no network"):
        run_one(PROGRAMS / "crossed-sends.json", steps=3, dp=2)
