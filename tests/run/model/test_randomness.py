from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from pipeproof.run.model.randomness import DrawKeys, KeyedDraws

KEYS = DrawKeys(seed=0, step=1, microbatch=2)
SHAPE = (2, 4, 64)


def mask(keys, shape=SHAPE):
    with KeyedDraws(keys):
        return functional.dropout(torch.ones(shape), 0.5)


def test_a_mask_depends_on_its_key_alone():
    first = mask(KEYS)
    torch.manual_seed(5)
    assert mask(KEYS).equal(first)
    assert set(first.unique().tolist()) == {0, 2}
    assert first.mean() == pytest.approx(1, abs=0.15)
    for change in ({"seed": 1}, {"step": 2}, {"microbatch": 1}, {"first_layer": 1}, {"name": "b"}):
        assert not mask(replace(KEYS, **change)).equal(first)


def test_ranks_draw_independently_along_a_sharded_axis_and_alike_along_a_replicated_one():
    ranks = [replace(KEYS, whole_shapes=[SHAPE], tp_rank=rank) for rank in range(2)]
    shards = [mask(keys, (2, 2, 64)) for keys in ranks]
    assert not shards[0].equal(shards[1])
    assert torch.cat(shards, 1).equal(mask(KEYS))
    assert mask(ranks[0]).equal(mask(ranks[1]))


@pytest.mark.parametrize(
    ("draw", "mean", "spread"),
    [
        (torch.randn_like, 0, 1),
        (torch.rand_like, 0.5, 12**-0.5),
        (lambda x: torch.randn(x.shape, dtype=x.dtype), 0, 1),
        (lambda x: x.normal_(3, std=2), 3, 2),
        (lambda x: x.uniform_(2, to=8), 5, 3**0.5),
    ],
)
def test_noise_is_the_same_in_every_type_and_is_sliced(draw, mean, spread):
    def noise(keys, shape, dtype):
        with KeyedDraws(keys):
            return draw(torch.zeros(shape, dtype=dtype))

    whole = noise(KEYS, SHAPE, torch.float32)
    assert (whole.mean(), whole.std()) == pytest.approx((mean, spread), abs=0.15 * spread)
    assert noise(KEYS, SHAPE, torch.float64).equal(whole.double())
    ranks = [replace(KEYS, whole_shapes=[SHAPE], tp_rank=rank) for rank in range(2)]
    assert torch.cat([noise(keys, (2, 2, 64), torch.float32) for keys in ranks], 1).equal(whole)


def test_uniform_noise_never_rounds_up_to_one():
    with KeyedDraws(KEYS):
        assert torch.rand(10_000, dtype=torch.bfloat16).max() < 1


def test_a_later_stage_goes_on_counting_where_the_earlier_one_stopped():
    with KeyedDraws(KEYS):
        torch.randn(3)
        second = torch.randn(3)
    with KeyedDraws(replace(KEYS, first_layer=1)):
        assert torch.randn(3).equal(second)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"attn_mask": torch.eye(5, dtype=torch.bool), "scale": 0.3},
        {"attn_mask": torch.arange(25.0).view(5, 5) / 9, "enable_gqa": True},
    ],
)
def test_written_out_attention_is_torchs(options):
    query, key, value = torch.randn(3, 2, 4, 5, 8, generator=torch.Generator().manual_seed(0))
    if options.get("enable_gqa"):
        key, value = key[:, :2], value[:, :2]
    with KeyedDraws(replace(KEYS, dropout=0.0)):
        ours = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.1, **options)
    torch.testing.assert_close(
        ours, functional.scaled_dot_product_attention(query, key, value, **options)
    )
