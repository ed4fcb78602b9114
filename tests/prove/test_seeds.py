import math
from itertools import product

import pytest

from pipeproof.core import seeds
from pipeproof.prove.seeds import (
    THEOREMS,
    keys_are_distinct,
    paddle_seed,
    paddle_seeds_are_distinct,
    smallest_paddle_collision,
)


def test_our_keys_never_collide():
    assert keys_are_distinct(60).verdict == "ok"


@pytest.mark.parametrize(
    "formula",
    [
        lambda origin, step, microbatch, layer: origin + step + microbatch + layer,
        lambda origin, step, microbatch, layer: origin + step * 2**32 + microbatch * 2**16 + layer,
    ],
    ids=["a plain sum", "distinct only in the high bits"],
)
def test_a_weaker_key_is_refuted(formula):
    assert keys_are_distinct(60, formula).verdict == "fault"


def test_the_bounds_cannot_be_raised(monkeypatch):
    monkeypatch.setattr(seeds, "MAX_STEPS", seeds.MAX_STEPS + 1)
    assert keys_are_distinct(60).verdict == "fault"


def test_paddles_seeds_collide_on_36_ranks():
    theorem = paddle_seeds_are_distinct(60)
    assert theorem.verdict == "fault"
    assert theorem.faults[0].message.startswith("ranks 7 and 28 of mesh [3, 2, 3, 2]")


def test_enumeration_finds_no_smaller_mesh():
    for mesh in product(range(1, 36), repeat=4):
        if math.prod(mesh) < 36:
            drawn = {paddle_seed(0, 0, at) for at in product(*map(range, mesh))}
            assert len(drawn) == math.prod(mesh)


@pytest.mark.parametrize(
    ("axes", "collision"), [(1, None), (2, ((24, 12), (11, 276))), (3, ((6, 5, 2), (8, 51)))]
)
def test_the_smallest_collision_with_fewer_axes(axes, collision):
    assert smallest_paddle_collision(axes, 60)[0] == collision


@pytest.mark.parametrize("name", THEOREMS)
def test_no_time_gives_unknown(name):
    theorem = THEOREMS[name](0)
    assert (theorem.name, theorem.verdict) == (name, "unknown")
