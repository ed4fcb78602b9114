"""Which calls hold the host until the GPU has caught up."""

import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn import functional as F

from tests.host_waits import CALLS, HOLDING
from tests.sources.recorder.ranks import gpu, outcome


@pytest.mark.parametrize("name", CALLS)
def test_what_holds_the_host(name):
    """Rank 1 joins the all-reduce only on a signal, which rank 0 gives after this call."""
    call = CALLS[name]

    def step(rank):
        signals = dist.new_group(backend="gloo")
        dist.all_reduce(gpu())
        if rank:
            dist.barrier(signals)
        dist.all_reduce(gpu())
        if not rank:
            call()
            dist.barrier(signals)

    assert outcome(step) == ("deadlock" if name in HOLDING else "ok")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("TORCH_NCCL_BLOCKING_WAIT", "0", "ok"),
        ("TORCH_NCCL_BLOCKING_WAIT", "1", "deadlock"),
        ("TORCH_NCCL_BLOCKING_WAIT", "True", "deadlock"),
        ("CUDA_LAUNCH_BLOCKING", "1", "unknown"),
    ],
)
def test_variables_that_make_the_host_wait(name, value, expected):
    def step(rank):
        with mock.patch.dict(os.environ, {name: value}):
            group, signals = dist.new_group(), dist.new_group(backend="gloo")
            dist.all_reduce(gpu(), group=group)
            if rank:
                dist.barrier(signals)
            dist.all_reduce(gpu(), group=group, async_op=True).wait()
            if not rank:
                dist.barrier(signals)

    assert outcome(step) == expected


def test_one_hot_has_the_values_of_the_hosts():
    def step(rank):
        classes = torch.tensor([[0, 2], [1, 1]])
        assert torch.equal(F.one_hot(classes.cuda(), num_classes=4).cpu(), F.one_hot(classes, 4))

    assert outcome(step, 1) == "ok"


def test_a_gradient_from_the_host_goes_on_on_the_gpu():
    def step(rank):
        leaf = gpu().requires_grad_()
        (leaf * leaf).cpu().sum().backward()
        assert leaf.grad.is_cuda and leaf.grad.tolist() == [2] * 4

    assert outcome(step, 1) == "ok"
