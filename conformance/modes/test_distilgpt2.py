"""The pretrained distilgpt2 from Hugging Face, on real text. It is downloaded on first use."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from pipeproof.commands.run import run
from tests.run.training_runs import ROOT, assert_ok, split_options

TASK = f"{ROOT}/examples/tasks/distilgpt2.py:task"


@pytest.mark.parametrize(
    ("options", "inexact"),
    [
        ({"steps": 2}, ["gradients"]),
        pytest.param(
            {"steps": 1, "tp": 2, "sequence_parallel": True, "amp": "bf16", "lazy_init": True},
            ["losses", "gradients"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["pp2", "pp2-tp2-bf16"],
)
def test_distilgpt2_trains_to_the_same_numbers(options, inexact):
    settings, training = split_options(2, 2, {"model": TASK, "learning_rate": 5e-5, **options})
    (result,) = run(["zb-h1"], settings, training).runs  # on workers of its own: they grow large
    assert_ok(result, inexact)
    assert "transformer.wte.weight is tied" in result.comparisons[1].reason
    # Guessing among its 50,257 tokens would cost 10.8, so these are the pretrained weights.
    assert all(2 < loss < 7 for loss in result.losses[0])
