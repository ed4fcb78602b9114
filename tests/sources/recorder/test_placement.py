"""Where a tensor is made does not depend on where the operator before it ran."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from tests.sources.recorder.ranks import outcome


def work_elsewhere(device):
    torch.ones(1, device="cpu" if device == "cuda" else "cuda").add_(1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_what_torch_makes_for_its_work_is_with_the_arguments(device):
    def step(rank):
        x = torch.ones(1, 2, 4, 4, device=device, requires_grad=True)
        mask, part = x > 0, x.split(1, dim=1)[0]
        gradient = torch.ones_like(part)
        for call in (
            lambda: x.new(3),
            lambda: x.new([1.0]),
            lambda: torch.where(mask, 1.0, 0.0),
            lambda: F.scaled_dot_product_attention(x, x, x, mask),
            lambda: F.scaled_dot_product_attention(x, x, x, is_causal=True, dropout_p=0.1),
            lambda: torch.autograd.grad(part, x, gradient)[0],
        ):
            work_elsewhere(device)
            assert call().device.type == device

    assert outcome(step, 1) == "ok"


def test_a_factory_that_names_no_device_is_on_the_host():
    def step(rank):
        for make in (
            lambda: torch.Tensor(2, 3),
            lambda: torch.FloatTensor(3),
            lambda: torch.normal(0, 1, (3,)),
            lambda: torch.hann_window(4),
        ):
            work_elsewhere("cpu")
            assert make().is_cpu

    assert outcome(step, 1) == "ok"


def test_ddp_and_functional_collectives_after_work_on_the_host():
    def step(rank):
        from torch.distributed._functional_collectives import all_gather_tensor

        layers = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).cuda()
        x = torch.ones(2, 4, device="cuda")
        work_elsewhere("cuda")
        model = nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=True)
        for _ in range(3):  # the second step makes the buckets anew
            work_elsewhere("cuda")
            model(x).sum().backward()
            assert layers[0].weight.grad.is_cuda
        work_elsewhere("cuda")
        assert (all_gather_tensor(x, 0, dist.group.WORLD) + 1).is_cuda

    assert outcome(step) == "ok"
