"""The tiny network that every loop trains, and its data."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 8
SHAPE = (2, 2, WIDTH)  # of a micro-batch, and of every message


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, rows, position_ids=None):
        return rows + self.linear(rows).tanh()


def blocks_of(loop, device):
    """One for each stage."""
    torch.manual_seed(0)
    return [Block().to(device) for _ in range(loop.pp * loop.chunks)]


def batch_of(loop, step, device):
    """The rows and labels of all replicas. No two micro-batches are alike."""
    chance = torch.Generator().manual_seed(step)
    count = loop.dp * loop.microbatches * SHAPE[0]
    rows = torch.randn(count, *SHAPE[1:], generator=chance)
    return rows.to(device), torch.randint(WIDTH, (count, SHAPE[1]), generator=chance).to(device)


def loss_of(output, labels):
    return functional.cross_entropy(output.flatten(0, 1), labels.flatten())
