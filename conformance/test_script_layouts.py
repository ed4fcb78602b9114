"""More layouts and mistakes of the trainer that tests/run/script/test_scripts.py runs."""

from pathlib import Path

import pytest

from pipeproof import api
from tests.run.script.trainer_runs import assert_found, assert_right, assert_unknown, run, script

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"


@pytest.mark.parametrize(
    ("flags", "how"),
    [
        ("--build copied --optimizer two --clip hand", "first values"),
        ("--build local", "order"),
        ("--layout fsdp", "first values"),
        ("--layout replicas --optimizer zero", "first values"),
    ],
)
def test_right_code_passes(flags, how):
    assert_right(flags, how)


@pytest.mark.parametrize(
    ("flags", "quantity", "found", "words"),
    [
        ("--mistake cut-off --clip none", "gradients", "zero", "Only stage 0"),
        ("--mistake nan --dropout 0.1", "gradients", "not-finite", "in stage 0"),
        ("--mistake left-out", "gradients", "one-stage", "reaches no optimizer"),
        ("--mistake norms-not-reduced --layout replicas", "gradients", "copies-differ", "norm"),
        ("--mistake input-not-summed --layout tensor", "gradients", "copies-differ", "norm"),
        ("--mistake seeded-apart --layout replicas", "starting weights", "copies-differ", "seed"),
    ],
)
def test_a_mistake_is_found_in_the_first_step(flags, quantity, found, words):
    assert_found(flags, (0, quantity), found, words)


def test_another_batch_or_number_of_steps_is_unknown():
    assert_unknown("--mistake batch-grows --layout replicas", "the same global batch")
    assert_unknown("--mistake ends-early", "ends after 1 optimizer steps")


def test_one_layout_and_precision_against_another():
    result = run("--dtype bfloat16", against=script("--layout replicas --optimizer flat"))
    assert result.verdict == "ok", (result.faults, result.notes)


def test_a_norm_that_fsdp1_cuts_between_ranks_is_compared_on_both():
    script = f"script:{PROGRAMS}/original_parameters.py"
    assert api.run(script, ranks=2).verdict == "ok"
    (fault,) = api.run(f"{script} --mistake", ranks=2).faults
    assert "the gradient of 1.weight departs" in fault.message


def test_masters_that_start_alike_are_matched_group_by_group():
    assert api.run(f"script:{PROGRAMS}/grouped_masters.py", ranks=2).verdict == "ok"


@pytest.mark.parametrize(("optimizer", "ranks"), [("mixed", 2), ("distributed", 4)])
def test_megatrons_optimizers_pass_though_its_stages_repeat_names(framework, optimizer, ranks):
    framework("megatron:1f1b")
    script = f"script:{PROGRAMS}/megatron_gpt.py --optimizer {optimizer}"
    assert api.run(script, ranks=ranks, steps=2).verdict == "ok"
