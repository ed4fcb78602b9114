import random

import pytest
import torch

from pipeproof.run.match.flat import stretches
from pipeproof.run.match.parts import Part, copies_from, covers, layers_of, span


def layout(seed):
    """Matrices, norms and biases in one buffer, with each number's parameter and place in it."""
    choose, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    values = []
    for _ in range(4):
        values += [torch.randn(choose.randrange(40, 80), generator=generator)]
        values += choose.sample([torch.zeros(6), torch.ones(6)], choose.randrange(3))
    order = range(len(values))[:: choose.choice([1, -1])]
    flat, truth = [], []
    for number in order:
        padding = -len(values[number]) % choose.choice([1, 8])
        flat += [values[number], torch.zeros(padding)]
        truth += [(number, at) for at in range(len(values[number]))] + [None] * padding
    return values, torch.cat(flat), truth


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_a_shard_is_placed_rightly_or_called_a_guess(shards):
    sure = total = 0
    for seed in range(40):
        values, flat, truth = layout(seed)
        for indices in torch.arange(len(flat)).chunk(shards):
            own = [truth[at] for at in indices]
            live = torch.tensor([each is not None for each in own])
            total += int(live.sum())
            for stretch in stretches(flat[indices], live, values) or ():
                places = range(stretch.within.start, stretch.within.stop)
                if not stretch.is_guess:
                    assert own[stretch.own] == [(stretch.candidate, at) for at in places], seed
                    sure += len(places)
    assert sure > 0.85 * total


@pytest.mark.parametrize("direction", [1, -1])
def test_layers_that_start_alike_are_told_apart_by_their_neighbours(direction):
    """Stages with one seed draw the same values, and a tied layer is copied from another stage."""
    weight, bias, last, last_bias = torch.arange(100.0).split([40, 10, 40, 10])
    values = [weight, bias, weight, bias, last, last_bias]
    flat = torch.cat(values[::direction])
    shard = flat[70:] if direction == 1 else flat[:80]
    found = stretches(shard, torch.ones(len(shard)) > 0, values)
    assert [stretch.candidate for stretch in found] == [2, 3, 4, 5][::direction]


def test_a_buffer_with_other_numbers_is_not_placed():
    values, flat, _ = layout(0)
    assert (
        stretches(torch.cat([flat, torch.ones(3) * 7]), torch.ones(len(flat) + 3) > 0, values)
        is None
    )


def test_shards_make_one_copy_and_replicas_another():
    parts = [Part(rank, 0, span(2), span(2, 2 * (rank % 2))) for rank in range(3)]
    layers = layers_of(parts, 4)
    assert covers(layers, 4) and not covers(layers[1:], 4)
    copies = copies_from(layers, 4, lambda part: torch.full((2,), part.rank + 1.0))
    assert [(c.ranks, c.tensor.tolist()) for c in copies] == [
        ((0, 1), [1, 1, 2, 2]),
        ((2,), [3, 3, 2, 2]),
    ]
