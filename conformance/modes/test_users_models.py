import re

import pytest

from pipeproof.core.errors import InputError
from tests.run.training_runs import REVERSER, ROOT, assert_ok, kinds, run_one, run_task

TASKS = "tests.run.user_tasks"


def test_several_tensors_and_a_shared_weight_cross_a_cut():
    result = run_one("zb-h1", 2, 3, model=REVERSER)
    assert_ok(result, inexact=["gradients"])
    assert "embed.weight is tied" in result.comparisons[1].reason


def test_a_users_model_under_tensor_parallelism():
    result = run_one("1f1b", 2, 2, model=REVERSER, tp=2, amp="bf16", recompute=True)
    assert_ok(result, inexact=["losses", "gradients"])


def test_a_skip_passes_through_a_stage(capfd):
    cuts = ("first:end", "second:end", "third:beginning")
    assert_ok(run_one("zb-v", 2, 3, model=f"{TASKS}:branching", split=cuts, recompute=True))
    assert not capfd.readouterr().out


def test_cuts_inside_a_block_with_the_sequence_cut():
    cuts = ("blocks.0.attn:end",)
    result = run_one("1f1b", 2, 2, split=cuts, tp=2, sequence_parallel=True, steps=1)
    assert_ok(result, inexact=["losses", "gradients"])


@pytest.mark.parametrize("model", ["transposed", "channels_last"])
def test_strides_survive_a_cut(model):
    assert_ok(run_task("zb-h1", f"{TASKS}:{model}"))


def test_batch_norm_in_low_precision():
    assert_ok(run_task("1f1b", f"{TASKS}:branching", amp="bf16"))


@pytest.mark.parametrize(
    ("model", "verdict"),
    [("noisy", "ok"), ("noisy_with_a_wrong_plan", "fault"), ("noisy_by_type", "unknown")],
)
def test_a_models_own_noise_is_not_taken_for_rounding(model, verdict):
    result = run_task("1f1b", f"{TASKS}:{model}", tp=2, sequence_parallel=True)
    assert result.verdict == verdict
    assert verdict == "unknown" or all(c.tolerance < 1e-5 for c in result.comparisons)


@pytest.mark.parametrize(
    "model",
    [
        *("reads_a_value", "logs_its_loss", "changes_shape", "picks_rows", "draws_at_times"),
        *("leaks", "autocast", "halves_gradients", "counts"),
        *("keeps_its_outputs", "weight_norm_from_a_checkpoint", "has_backward_hooks"),
    ],
)
def test_the_habits_of_real_models_stay_bitwise(model):
    assert_ok(run_task("zb-h1", f"{TASKS}:{model}"))


@pytest.mark.parametrize(
    ("model", "modes"),
    [
        ("blocks", {}),
        ("autocast", {}),
        ("has_a_fused_norm", {}),
        ("has_backward_hooks", {"sequence_parallel": True}),
        ("gates_its_heads", {"recompute": True}),
        ("gates_its_heads", {"sequence_parallel": True}),
        ("halves_gradients", {"sequence_parallel": True}),
        ("mixes_positions", {"sequence_parallel": True}),
    ],
)
def test_what_is_whole_and_meets_a_part_gets_its_whole_gradient(model, modes):
    result = run_task("1f1b", f"{TASKS}:{model}", tp=2, steps=1, **modes)
    assert_ok(result, inexact=["losses", "gradients"])
    assert result.comparisons[1].tolerance < (0.2 if model == "autocast" else 1e-4)
    assert "1.*.absent" in result.notes[0]


def test_a_router_may_break_near_ties_either_way():
    result = run_task("1f1b", f"{TASKS}:routes", tp=2, steps=1)
    assert_ok(result, inexact=["losses", "gradients"])
    assert result.comparisons[1].tolerance < 1e-4
    alone, together = result.reference_losses[0], result.losses[0]
    assert alone != pytest.approx(together, rel=1e-4)  # by itself, one process picks others


@pytest.mark.parametrize(
    ("model", "modes", "reason"),
    [
        ("spoils_gradients", {}, "one plain process itself gets numbers that are not finite"),
        ("spoils_gradients_of_a_checkpoint", {"lazy_init": True}, "not finite"),
        ("halves_accumulated_gradients", {}, "cannot split .* after its gradient is accumulated"),
        ("divides_by_its_loss", {}, r"cannot split .* into a Python value \(item\)"),
        ("shares_a_list", {}, "cannot split .* may share state"),
        ("counts", {"recompute": True}, "cannot split .* keep some"),
        ("normalises_gradients", {"tp": 2}, "sees only a part of its gradient"),
    ],
)
def test_what_cannot_be_split_rightly_is_unknown(model, modes, reason):
    result = run_task("1f1b", f"{TASKS}:{model}", **modes)
    assert (result.verdict, result.faults) == ("unknown", ())
    assert re.search(reason, result.notes[0])


def test_a_wrong_schedule_is_not_excused(tmp_path):
    (tmp_path / "s.csv").write_text("0F1,0F0,0B0,0B1\n1F1,1F0,1B0,1B1\n")
    assert kinds(run_one(tmp_path / "s.csv", model=f"{TASKS}:counts", steps=1)) == ["numerics"]


def test_a_whole_activation_that_a_part_is_written_into_is_refused():
    with pytest.raises(InputError, match="neither whole nor a part"):
        run_task("1f1b", f"{TASKS}:writes_heads_into_its_gate", tp=2)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("nonsense", "as --model package.module:factory"),
        ("no_such_module:task", "ModuleNotFoundError"),
        ("no/such/file.py:task", "No such file"),
        (f"{TASKS}:branchin", "did you mean 'branching'"),
        (f"{TASKS}:no_task", "must return a pipeproof.task.Task, not Branching"),
        (f"{TASKS}:raises", r"user_tasks.py:\d+: the first forward pass raised ZeroDivisionError"),
        (f"{TASKS}:no_number", "must return one number"),
        (f"{TASKS}:no_tokens", "has a count of 0"),
        (f"{TASKS}:never_repeats", "two different batches"),
        (f"{TASKS}:builds_once", "the same layers twice"),
        (f"{TASKS}:own_backward", "autograd.Function"),
        (f"{TASKS}:checkpointed", "inside torch.utils.checkpoint"),
        (f"{TASKS}:picks_rows_by_its_weights", "hands on a tensor of shape"),
        (f"{ROOT}/README.md:task", "file.py:factory"),
    ],
)
def test_a_task_that_cannot_work_gets_one_clear_error(model, cause):
    with pytest.raises(InputError, match=cause):
        run_task("1f1b", model, learning_rate=0.1)
