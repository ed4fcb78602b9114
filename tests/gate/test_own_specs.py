"""`pipeproof gate` judges this project's specs. These tests only see that none is missing."""

from pipeproof.core.machines import COMMS_STYLES, MACHINES
from pipeproof.gate.judge import known_theorems
from pipeproof.gate.suite import read_suite
from pipeproof.sources.model_file import BUILT_IN
from tests.gate.scratch import PROJECT


def questions(asked):
    [folder] = read_suite([PROJECT / "specs"])
    return [claim.question for claim in folder.claims if claim.question.property == asked]


def test_every_model_has_a_claim_for_every_comms_style_and_machine():
    claimed = {
        (q.subject, q.settings.comms, q.settings.machine) for q in questions("deadlock-free")
    }
    assert claimed >= {(m, c, k) for m in BUILT_IN for c in COMMS_STYLES for k in MACHINES}
    for asked in ("peak-activations", "same-losses"):
        assert {question.subject for question in questions(asked)} >= set(BUILT_IN)


def test_every_theorem_is_claimed():
    assert {question.theorem for question in questions("theorem")} == set(known_theorems())


def test_the_baseline_has_just_the_claims_of_the_specs():
    [folder] = read_suite([PROJECT / "specs"])
    assert folder.dropped() == []
    assert [claim.name for claim in folder.claims if folder.recorded(claim) is None] == []
