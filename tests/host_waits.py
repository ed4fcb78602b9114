"""Calls that hold the host until the GPU has caught up, and like ones that do not."""

import torch
from torch import nn
from torch.nn import functional as F

from tests.sources.recorder.ranks import gpu


def to(tensor, non_blocking):
    return tensor.to("cuda", non_blocking=non_blocking)


def backward_to_the_host(copy):
    leaf = torch.ones(4, requires_grad=True)
    copy(leaf, non_blocking=True).sum().backward()
    assert leaf.grad.is_cpu


HOLDING = {
    "item": lambda: gpu().sum().item(),
    "mask": lambda: gpu()[gpu() > 0],
    "to the GPU": lambda: torch.tensor([1], device="cuda"),
    "drawn on the host": lambda: torch.normal(0, 1, (3,), device="cpu").cuda(),
    "event": lambda: torch.cuda.current_stream().record_event().synchronize(),
    "indices in a list": lambda: gpu()[[0, 1]],
    "a put by the host": lambda: gpu().index_put_((torch.arange(4),), gpu()),
    "floats in a list": lambda: torch.tensor([gpu().sum(), gpu().sum()]),
    "integers in a list": lambda: torch.LongTensor([gpu().long().sum()]),
    "truths in a list": lambda: torch.tensor([gpu().bool().all()]),
    "an inverse": lambda: torch.linalg.inv(gpu().diag()),
    "eigenvalues": lambda: torch.linalg.eigvalsh(gpu(2, 2)),
    "deviations": lambda: torch.normal(0, gpu()),
    "empty_cache": lambda: torch.cuda.empty_cache(),
    "the backward of to": lambda: backward_to_the_host(to),
    "the backward of copy_": lambda: backward_to_the_host(gpu().copy_),
    "a number at indices": lambda: gpu().__setitem__(gpu().long(), 2.0),
    "a GPU's number under a mask": lambda: gpu().__setitem__(gpu() > 0, gpu().sum()),
    "a GPU's number as a filling": lambda: gpu().masked_fill(gpu() > 0, gpu().sum()),
    "one_hot that counts": lambda: F.one_hot(gpu().long()),
}
CALLS = HOLDING | {
    "a number under a mask": lambda: gpu().__setitem__(gpu() > 0, 2.0),
    "a tensor at indices": lambda: gpu().__setitem__(gpu().long(), gpu()),
    "one_hot": lambda: F.one_hot(gpu().long(), 3),
    "an unchecked inverse": lambda: torch.linalg.inv_ex(gpu().diag()),
    "drawn on the GPU": lambda: torch.normal(0, 1, (3,), device="cuda").cuda(),
    "a deviation": lambda: torch.normal(gpu(), 1),
    "indices": lambda: gpu()[gpu().long()],
    "clipping": lambda: nn.utils.get_total_norm([gpu(), gpu()]),
    "on the host": lambda: torch.ones(1).item(),
}
