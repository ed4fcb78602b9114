import pytest
import torch

from pipeproof.run.match.by_name import by_order
from pipeproof.run.match.parts import Part, span
from pipeproof.run.match.side import Parameter

STAGES, SHARDS = 3, 2


def parameter(name, first, gradient, rank=0):
    parts = [Part(rank, 0, span(first.numel()), span(first.numel()))]
    shape = tuple(first.shape)
    return Parameter((name,), "Model", 0, shape, parts, first.flatten(), gradient.flatten())


def whole_model(layers):
    """Names, values and gradients. Every norm starts alike."""
    draw = torch.Generator().manual_seed(0)
    shapes = {"words": (8, 4)}
    for n in range(layers):
        shapes |= {f"{n}.norm": (4,), f"{n}.up": (6, 4)}
    drawn = {name: torch.randn(2, *shape, generator=draw) for name, shape in shapes.items()}
    return {
        name: (torch.ones(4) if "norm" in name else first, gradient)
        for name, (first, gradient) in drawn.items()
    }


def on_ranks(model, replicas):
    """As Megatron has it: names local to a stage, rows cut by hand, and the words at both ends."""
    for rank in range(STAGES * replicas * SHARDS):
        stage, shard = rank // (replicas * SHARDS), rank % SHARDS
        names = {"words": "words"} if stage == 0 else {}
        names |= {"0.norm": f"{stage}.norm", "0.up": f"{stage}.up"}
        names |= {"head": "words"} if stage == STAGES - 1 else {}
        for local, name in names.items():
            own = (t if t.ndim == 1 else t.chunk(SHARDS)[shard] for t in model[name])
            yield parameter(local, *own, rank)


@pytest.mark.parametrize("replicas", [1, 2])
def test_shards_with_names_local_to_their_stage_are_guessed(replicas):
    model = whole_model(STAGES)
    reference = [parameter(name, *tensors) for name, tensors in model.items()]
    run = list(on_ranks(model, replicas))
    links = by_order(run, reference)
    for own in run:
        [link] = links[own]
        assert link.is_guess and reference[link.target].gradient[link.where].equal(own.gradient)


def test_a_model_with_another_layer_is_not_matched():
    reference = [parameter(name, *tensors) for name, tensors in whole_model(STAGES + 1).items()]
    assert by_order(list(on_ranks(whole_model(STAGES), 1)), reference) == {}
