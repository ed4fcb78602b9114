"""Running trainer.py, and what its results must say."""

from pathlib import Path

from pipeproof import api

TRAINER = Path(__file__).with_name("trainer.py")


def script(flags=""):
    return f"script:PYTHONHASHSEED=0 {TRAINER} {flags}"  # one seed, so one import of torch


def run(flags, **options):
    return api.run(script(flags), **{"ranks": 2, "steps": 2, **options}).runs[0]


def assert_right(flags, how):
    result = run(flags)
    assert (result.verdict, result.steps) == ("ok", 2), (result.faults, result.notes)
    assert any(note.endswith(f"matched by {how}.") for note in result.notes)
    assert {"gradients", "learning rates", "weights"} <= {c.quantity for c in result.comparisons}
    assert ("initialisation" in result.not_checked) == (how != "first values")
    assert "numbers" not in result.not_checked and result.peak_bytes


def assert_found(flags, first, found, words):
    result = run(flags)
    assert [fault.kind for fault in result.faults] == ["numerics"]
    assert (result.diagnosis.step, result.diagnosis.quantity) == first
    assert found in [pattern.kind for pattern in result.diagnosis.patterns]
    assert words in " ".join([result.faults[0].message, *result.faults[0].notes])


def assert_unknown(flags, words):
    result = run(flags)
    assert result.verdict == "unknown" and words in result.notes[0]
    assert not result.is_replay and sum(words in note for note in result.notes) == 1
