"""Training on NCCL, in each mode and in all at once."""

import pytest

from pipeproof.core.findings import Basis
from pipeproof.run.workers import Workers

pytest.importorskip("torch", reason="no GPU found: torch is not installed")

from pipeproof.commands.run import injected_faults, run
from tests.run.training_runs import REVERSER, split_options

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def workers():
    with Workers(backend="nccl") as workers:
        yield workers


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("1f1b", {}),
        ("zb-v", {"recompute": True}),
        ("1f1b", {"dp": 3, "grad_reduce": "avg"}),
        ("1f1b", {"dp": 2, "sharding": 1, "grad_reduce": "avg"}),
        ("1f1b", {"dp": 2, "sharding": 2, "amp": "fp16", "steps": 3}),
        ("looped-bfs", {"dp": 2, "sharding": 3, "tie_embeddings": True}),
        ("zb-h1", {"tp": 2}),
        ("1f1b", {"model": REVERSER}),
        ("1f1b", {"dp": 2, "tp": 2, "sequence_parallel": True, "amp": "bf16", "lazy_init": True}),
    ],
    ids=str,
)
def test_modes_train_to_the_same_numbers_on_nccl(workers, model, options):
    (result,) = run([model], *split_options(2, 4, dict(options)), workers=workers).runs
    assert result.verdict == "ok", (result.faults, result.notes)
    assert result.basis == Basis.NCCL and result.device != "cpu"
    assert result.activations.measured == result.activations.expected


def test_injected_faults_are_found_on_nccl(workers):
    result = injected_faults(workers=workers)
    assert (result.verdict, result.basis) == ("ok", Basis.NCCL), result.faults
