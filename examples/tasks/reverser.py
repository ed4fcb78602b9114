"""An encoder and a decoder that learn to reverse a sequence.

Three tensors of different shapes and types cross the cut, and both stages use the embedding.

    pipeproof run 1f1b --pp 2 --microbatches 4 --model examples/tasks/reverser.py:task
"""

import torch
from torch import nn
from torch.nn import functional

from pipeproof.task import END, Colwise, Rowwise, Task, TensorParallel

TOKENS, WIDTH, LENGTH, ROWS = 20, 16, 6, 4
PADDING = 0


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 2, 32, batch_first=True)
        self.decoder = nn.TransformerDecoderLayer(WIDTH, 2, 32, batch_first=True)
        self.head = nn.Linear(WIDTH, TOKENS, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, source, written):
        padding = source == PADDING
        start = self.embed(written)
        memory = self.encoder(self.embed(source), src_key_padding_mask=padding)
        future = torch.ones(LENGTH - 1, LENGTH - 1, dtype=torch.bool, device=source.device).triu(1)
        return self.head(self.decoder(start, memory, future, memory_key_padding_mask=padding))


def batch(step, microbatch):
    # The global generator is seeded from the step and the micro-batch before this is called.
    lengths = torch.randint(3, LENGTH + 1, (ROWS,))
    rows = [torch.randint(1, TOKENS, (length,)) for length in lengths.tolist()]
    return {"source": padded(rows), "target": padded([row.flip(0) for row in rows])}


def padded(rows):
    return torch.stack([functional.pad(row, (0, LENGTH - len(row))) for row in rows])


def loss(model, batch):
    logits = model(batch["source"], batch["target"][:, :-1])
    return functional.cross_entropy(logits.mT, batch["target"][:, 1:], ignore_index=PADDING)


def task():
    return Task(
        model=Reverser,
        batch=batch,
        loss=loss,
        count=lambda batch: (batch["target"][:, 1:] != PADDING).sum(),
        split={"encoder": END},
        tensor_parallel=TensorParallel({"*.linear1": Colwise(), "*.linear2": Rowwise()}),
    )
