"""A quick slice of benchmarks/model_mutants.py."""

import pytest

from pipeproof.prove import deadlock
from tests.model_mutants import Mutant, Settings, judged, load_model, mutant


@pytest.mark.parametrize("seed", range(12))
def test_prove_never_contradicts_check(seed):
    outcomes = list(judged(mutant(seed, solver_seconds=5), 4, 8))
    assert [wrong for _, _, wrong in outcomes] == [None, None]


def test_a_prover_that_forgets_the_transfers_is_caught(monkeypatch):
    monkeypatch.setattr(deadlock, "transfer_edges", lambda model, *_: deadlock.compute_edges(model))
    _, verdict, wrong = next(judged(Mutant(load_model("1f1b"), Settings(comms="adjacent")), 3, 3))
    assert verdict == "unknown"
    assert "the proof went through, yet" in wrong
