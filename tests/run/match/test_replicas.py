import torch

from pipeproof.run.match.parts import Part, span
from pipeproof.run.match.replicas import without_replicas
from pipeproof.run.match.side import Parameter


def held(rank, name, first, gradient):
    """With no gradient, another replica's optimizer has it, as under ZeRO."""
    holder = (0, name) if gradient is None else 0
    parts = [Part(rank, holder, span(2), span(2))]
    values, gradients = torch.full((2,), first), torch.full((2,), gradient or 0.0)
    return Parameter((name,), "Stage", 0, (2,), parts, values, gradients)


def two_stages(weights):
    """Two replicas of each. Their biases have one name and start alike."""
    return [
        *(held(0, "weight", weights[0], None), held(0, "bias", 0.0, 1.0)),
        *(held(1, "weight", weights[0], 2.0), held(1, "bias", 0.0, None)),
        *(held(2, "weight", weights[1], 3.0), held(2, "bias", 0.0, None)),
        *(held(3, "weight", weights[1], None), held(3, "bias", 0.0, 4.0)),
    ]


def ranks_of(groups):
    return [[parameter.rank for parameter in group] for group in groups]


def test_a_name_that_stages_repeat_does_not_join_them():
    assert ranks_of(without_replicas(two_stages((0.5, 0.7)))) == [[0, 1], [0, 1], [2, 3], [2, 3]]


def test_nothing_is_joined_by_name_where_stages_are_seeded_alike():
    assert {len(group) for group in without_replicas(two_stages((0.5, 0.5)))} == {1}


def test_a_tied_weight_is_joined_across_stages_by_its_gradient():
    parameters = two_stages((0.5, 0.7))
    parameters[-1].gradient.fill_(1.0)
    assert ranks_of(without_replicas(parameters)) == [[0, 1], [0, 1, 2, 3], [2, 3]]
