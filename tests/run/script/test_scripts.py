"""`run` of trainer.py, laid out in many ways, with and without mistakes."""

import msgspec
import pytest

from pipeproof import api
from pipeproof.core.errors import InputError
from pipeproof.render.run import run_text
from pipeproof.run.result import RunResult
from tests.run.script.trainer_runs import assert_found, assert_right, assert_unknown, run, script
from tests.run.training_runs import ROOT


@pytest.mark.parametrize(
    ("flags", "how"),
    [
        ("--build kept --optimizer closure", "first values"),
        ("--build global --optimizer masters --dtype bfloat16", "names"),
        ("--layout replicas --optimizer flat", "first values"),
        ("--layout tensor --clip none", "first values"),
        ("--layout dtensor --clip none", "first values"),
    ],
)
def test_right_code_passes_however_its_parameters_are_held(flags, how):
    assert_right(flags, how)


@pytest.mark.parametrize(
    ("flags", "first", "found", "words"),
    [
        ("--mistake clip-by-stage --clip hand", (0, "clipped gradients"), "after-clipping", "norm"),
        (
            "--mistake seeded-apart --layout tensor --clip none",  # the shards' places are guessed
            (0, "starting weights"),
            "copies-differ",
            "seed them alike",
        ),
        ("--mistake no-decay", (0, "weights"), "one-stage", "weight_decay 0.0"),
        (
            "--mistake not-published --layout replicas --optimizer flat --dtype bfloat16",
            (1, "starting weights"),
            "copies-differ",
            "did not get their update",
        ),
    ],
)
def test_a_mistake_is_found_where_it_is_made(flags, first, found, words):
    assert_found(flags, first, found, words)


def test_a_factor_that_clipping_hides_is_named_and_drawn():
    result = api.run(script("--mistake scaled --build local"), ranks=2, steps=2)
    assert result.runs[0].diagnosis.factor == pytest.approx(4)
    assert "4 is the number of micro-batches" in run_text(result)
    assert api.to_html(result).count("nearest to 4 times the reference") == 13
    assert msgspec.json.decode(api.to_json(result), type=RunResult) == result


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dropout 0.1", "--against"),
        ("--mistake scaled --clip hidden", "4 times the reference's before the last scaling"),
        ("--mistake never-steps --layout replicas", "rank 1 takes no optimizer step"),
    ],
)
def test_what_cannot_be_told_is_unknown(flags, words):
    assert_unknown(flags, words)


def test_what_has_no_match_is_listed():
    result = run("", reference=script("--layers 4"))
    assert result.verdict == "unknown"
    assert "layers.3.down.weight [16, 32] of the reference" in result.unmatched
    assert "Not matched" in run_text(RunResult("unknown", (), (result,)))


def test_dropout_is_compared_against_the_same_ranks():
    same = run("--dropout 0.1", against=script("--dropout 0.1"))
    assert same.verdict == "ok" and all(c.bitwise for c in same.comparisons)
    wrong = run("--dropout 0.1 --mistake one-scaled --by 1.001", against=script("--dropout 0.1"))
    assert [p.name for p in wrong.diagnosis.parameters if not p.holds] == [
        "layers.0.down.weight (rank 1)"
    ]


def test_a_reference_may_initialise_its_shards_at_random():
    flags = "--layout dtensor --clip none --redraw --layers 1 --microbatches 1"
    result = run(flags, against=script(flags), steps=1)
    assert result.verdict == "ok", result.notes


def test_what_check_finds_is_reported():
    result = run("--mistake receives-first")
    assert result.faults[0].kind == "deadlock"
    assert "numbers" in result.not_checked


def test_a_reference_that_fails_is_no_fault_of_the_run():
    result = run("", reference=script("--no-such-flag"))
    assert result.verdict == "unknown" and "the reference fails" in result.notes[0]


@pytest.mark.parametrize(
    ("subject", "options", "words"),
    [
        (script(), {"ranks": 1}, "compared with itself"),
        (script(), {"ranks": 2, "dp": 2}, "only --steps applies"),
        (script(), {"ranks": 2, "reference": "train.py"}, "takes a command"),
        (script(), {"ranks": 2, "reference": "script:missing.py"}, "no such script"),
        (script(), {"ranks": 2, "reference": script(), "against": script()}, "either"),
        (script(), {"ranks": 2, "device": "tpu"}, "unknown device"),
        (script(), {"ranks": 2, "device": "cpu", "machine": "gloo"}, "nothing but the numbers"),
        ("1f1b", {"pp": 2, "microbatches": 2, "against": script()}, "for a training command"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(subject, options, words):
    with pytest.raises(InputError, match=words):
        api.run(subject, **options)


def test_pytorchs_trial_forward_is_no_micro_batch():
    command = f"script:PYTHONHASHSEED=0 {ROOT}/examples/summed_gradients.py --summed"
    (fault,) = api.run(command, ranks=2, steps=1).faults
    assert "4 is the number of micro-batches" in " ".join(fault.notes)
