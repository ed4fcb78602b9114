import re

import numpy as np
import pytest

from pipeproof.prove.averaging import THEOREMS, equal_in_float32, equal_over_reals, nccl_average


def test_averaging_is_sum_and_scale_over_the_reals():
    assert equal_over_reals(60).verdict == "ok"


@pytest.mark.parametrize(
    "wrong",
    [
        lambda gradients, ranks: nccl_average(gradients, ranks) / ranks,
        lambda gradients, ranks: gradients[0] / ranks,
    ],
    ids=["scaled twice", "a rank left out"],
)
def test_a_wrong_average_is_refuted(wrong):
    assert equal_over_reals(60, {"wrong": wrong}).verdict == "fault"


def test_the_printed_counterexamples_hold_in_real_floats():
    nccl, gloo = (
        np.array(re.findall(r"\d+(?:\.\d+)?", fault.message), np.float32)
        for fault in equal_in_float32(60).faults
    )
    third = np.float32(1) / np.float32(3)
    x, y, z, scaled, averaged = nccl
    assert (x + y + z) * third == scaled != averaged == x * third + y * third + z * third
    x, y, z, scaled, averaged = gloo
    assert (x + y + z) * third == scaled != averaged == (x + y + z) / np.float32(3)


def test_on_two_ranks_there_is_no_counterexample():
    assert equal_in_float32(60, ranks=2).verdict == "ok"


@pytest.mark.parametrize("name", THEOREMS)
def test_no_time_gives_unknown(name):
    theorem = THEOREMS[name](0)
    assert (theorem.name, theorem.verdict) == (name, "unknown")
