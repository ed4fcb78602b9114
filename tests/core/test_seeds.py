import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeproof.core import seeds
from pipeproof.core.errors import InputError
from pipeproof.core.seeds import mask_key

masks = st.tuples(
    *(st.integers(0, n - 1) for n in (seeds.MAX_STEPS, seeds.MAX_MICROBATCHES, seeds.MAX_LAYERS))
)


@given(st.integers(), st.text(), masks, masks)
def test_keys_fit_in_32_bits_and_differ_between_masks(base, name, one, other):
    first, second = mask_key(base, *one, name), mask_key(base, *other, name)
    assert 0 <= first < 2**32
    assert (first == second) == (one == other)


def test_near_base_seeds_and_other_names_share_no_early_key():
    keys = [
        mask_key(base, step, microbatch, layer, name)
        for base, name in ((0, ""), (1, ""), (0, "eval"), (2**32, ""))
        for step in range(4)
        for microbatch in range(8)
        for layer in range(8)
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("mask", [(4096, 0, 0), (0, 1024, 0), (0, 0, 1024), (0, -1, 0)])
def test_a_mask_beyond_the_proved_bounds_is_refused(mask):
    with pytest.raises(InputError):
        mask_key(0, *mask)


def test_the_generator_uses_exactly_the_low_32_bits():
    torch = pytest.importorskip("torch")

    def draw(seed):
        return tuple(torch.rand(4, generator=torch.Generator().manual_seed(seed)).tolist())

    assert draw(5) == draw(5 + seeds.GENERATOR_SEEDS)
    assert len({draw(0), *(draw(1 << bit) for bit in range(32))}) == 33
