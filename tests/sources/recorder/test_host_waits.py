"""Which calls hold the host until the GPU has caught up."""

import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from tests.sources.recorder.ranks import gpu, outcome


def to(tensor, non_blocking):
    return tensor.to("cuda", non_blocking=non_blocking)


def backward_to_the_host(copy):
    leaf = torch.ones(4, requires_grad=True)
    copy(leaf, non_blocking=True).sum().backward()
    assert leaf.grad.is_cpu


HOST_WAITS = {
    "item": (lambda: gpu().sum().item(), "deadlock"),
    "mask": (lambda: gpu()[gpu() > 0], "deadlock"),
    "to the GPU": (lambda: torch.tensor([1], device="cuda"), "deadlock"),
    "event": (lambda: torch.cuda.current_stream().record_event().synchronize(), "deadlock"),
    "indices in a list": (lambda: gpu()[[0, 1]], "deadlock"),
    "a put by the host": (
        lambda: gpu().index_put_((torch.arange(4),), gpu()),
        "deadlock",
    ),
    "floats in a list": (lambda: torch.tensor([gpu().sum(), gpu().sum()]), "deadlock"),
    "integers in a list": (lambda: torch.LongTensor([gpu().long().sum()]), "deadlock"),
    "truths in a list": (lambda: torch.tensor([gpu().bool().all()]), "deadlock"),
    "an inverse": (lambda: torch.linalg.inv(gpu().diag()), "deadlock"),
    "eigenvalues": (lambda: torch.linalg.eigvalsh(gpu(2, 2)), "deadlock"),
    "deviations": (lambda: torch.normal(0, gpu()), "deadlock"),
    "empty_cache": (lambda: torch.cuda.empty_cache(), "deadlock"),
    "the backward of to": (lambda: backward_to_the_host(to), "deadlock"),
    "the backward of copy_": (lambda: backward_to_the_host(gpu().copy_), "deadlock"),
    "a number at indices": (lambda: gpu().__setitem__(gpu().long(), 2.0), "deadlock"),
    "a GPU's number under a mask": (lambda: gpu().__setitem__(gpu() > 0, gpu().sum()), "deadlock"),
    "a GPU's number as a filling": (lambda: gpu().masked_fill(gpu() > 0, gpu().sum()), "deadlock"),
    "a number under a mask": (lambda: gpu().__setitem__(gpu() > 0, 2.0), "ok"),
    "a tensor at indices": (lambda: gpu().__setitem__(gpu().long(), gpu()), "ok"),
    "one_hot that counts": (lambda: F.one_hot(gpu().long()), "deadlock"),
    "one_hot": (lambda: F.one_hot(gpu().long(), 3), "ok"),
    "an unchecked inverse": (lambda: torch.linalg.inv_ex(gpu().diag()), "ok"),
    "a deviation": (lambda: torch.normal(gpu(), 1), "ok"),
    "indices": (lambda: gpu()[gpu().long()], "ok"),
    "clipping": (lambda: nn.utils.get_total_norm([gpu(), gpu()]), "ok"),
    "on the host": (lambda: torch.ones(1).item(), "ok"),
}


@pytest.mark.parametrize("name", HOST_WAITS)
def test_what_holds_the_host(name):
    """Rank 1 joins the all-reduce only on a signal, which rank 0 gives after this call."""
    call, expected = HOST_WAITS[name]

    def step(rank):
        signals = dist.new_group(backend="gloo")
        dist.all_reduce(gpu())
        if rank:
            dist.barrier(signals)
        dist.all_reduce(gpu())
        if not rank:
            call()
            dist.barrier(signals)

    assert outcome(step) == expected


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
