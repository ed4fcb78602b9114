"""Schedules and modes that Hypothesis combines, each really trained and compared."""

from dataclasses import asdict

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeproof.core.modes import Modes
from pipeproof.sources.model_file import BUILT_IN

pytest.importorskip("torch")

from tests.run.training_runs import assert_ok, run_one

MOST_RANKS = 6
MESHES = [
    (dp, pp, tp)
    for pp in (2, 1, 3)
    for dp in (2, 1, 3)
    for tp in (1, 2, 4)
    if 1 < dp * pp * tp <= MOST_RANKS
]


@st.composite
def pipelines_with_modes(draw):
    dp, pp, tp = draw(st.sampled_from(MESHES))
    return pp, Modes(
        dp,
        tp,
        sequence_parallel=tp > 1 and draw(st.booleans()),
        sharding=draw(st.integers(0, 3)) if dp > 1 else 0,
        grad_reduce=draw(st.sampled_from(["sum", "avg"])),
        amp=draw(st.sampled_from([None, "bf16", "fp16"])),
        recompute=draw(st.booleans()),
        lazy_init=draw(st.booleans()),
    )


@settings(max_examples=max(1, settings().max_examples // 8))
@given(st.sampled_from(list(BUILT_IN)), pipelines_with_modes(), st.booleans(), st.integers(0, 99))
@example("zb-h1", (2, Modes(2, 2, True, 3, "avg", "bf16", True, True)), True, 0)
def test_any_combination_trains_to_the_same_numbers(model, pipeline, tied, seed):
    pp, modes = pipeline
    steps = 3 if modes.amp == "fp16" else 2
    result = run_one(
        model, pp, 2 * pp, tie_embeddings=tied, seed=seed, steps=steps, **asdict(modes)
    )
    summed = modes.dp > 2 or (tied and pp * result.size.chunks > 1)
    assert_ok(result, ["losses", "gradients"] if modes.tp > 1 else ["gradients"] * summed)
    assert result.skipped_steps == (1,) * (modes.amp == "fp16")


def test_pytorchs_runtime_adds_many_low_precision_gradients_up_in_fp32():
    assert_ok(run_one("torch:1F1B", 2, 128, steps=1, amp="bf16"), inexact=["gradients"])
