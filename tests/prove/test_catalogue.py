"""The built-in models ship with what their proofs need. What holds of them is in specs/."""

from dataclasses import replace

import pytest

from pipeproof.commands.prove import prove
from pipeproof.core.findings import Basis
from pipeproof.gate.suite import read_suite
from pipeproof.sources.model_file import BUILT_IN
from tests.gate.scratch import PROJECT


def one_claim_of_each_style():
    """For each model and comms style. The machines on which it holds take turns."""
    tables = {}
    for claim in read_suite([PROJECT / "specs"])[0].claims:
        question = claim.question
        is_plain = question.settings.modes.plain and not question.settings.buffer
        holds = question.property == "deadlock-free" and not claim.known_failure
        if question.subject in BUILT_IN and question.sizes == "all" and is_plain and holds:
            tables.setdefault((question.subject, question.settings.comms), []).append(question)
    return [each[n % len(each)] for n, each in enumerate(tables.values())]


@pytest.mark.parametrize(
    "question", one_claim_of_each_style(), ids=lambda q: f"{q.subject}-{q.settings.comms}"
)
def test_no_ranking_has_to_be_synthesized(question):
    settings = replace(question.settings, solver_seconds=300)
    result = prove(question.subject, settings, claims=["deadlock-free"])
    assert (result.verdict, result.basis, result.notes) == ("ok", Basis.PROVED, ())
    assert result.theorems[0].scope == "all sizes"
    assert "synthesis" not in " ".join(result.theorems[0].evidence)
