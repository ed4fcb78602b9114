"""The built-in workload: a small GPT on sequences of unequal length."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeproof.core.seeds import mask_key, origin_of
from pipeproof.lower.parallel.layout import gpt_blocks
from pipeproof.run.model.task import Colwise, Even, Rowwise, Task, TensorParallel
from pipeproof.run.training import DEFAULT_DROPOUT

VOCABULARY, WIDTH, HEADS, LENGTH, ROWS = 64, 32, 4, 16, 2
PADDING = -100


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        # The number of heads is read from the tensor, since a rank may hold only some.
        query, key, value = self.qkv(x).unflatten(2, (3, -1, WIDTH // HEADS)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, dropout_p=DEFAULT_DROPOUT, is_causal=True
        )
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(functional.gelu(self.up(x)))
        return result


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attn_norm = nn.LayerNorm(WIDTH)
        self.attn = Attention()
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.mlp = Mlp()
        self.drop = nn.Dropout(DEFAULT_DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attn(self.attn_norm(x)))
        result: Tensor = x + self.drop(self.mlp(self.mlp_norm(x)))
        return result


class Gpt(nn.Module):
    def __init__(self, blocks: int, tied: bool) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.drop = nn.Dropout(DEFAULT_DROPOUT)
        self.blocks = nn.Sequential(*(Block() for _ in range(blocks)))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        if tied:
            self.head.weight = self.tokens.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(LENGTH, device=tokens.device))
        logits: Tensor = self.head(self.norm(self.blocks(self.drop(x))))
        return logits


def gpt_task(stages: int, seed: int, tied: bool) -> Task:
    return Task(
        model=partial(Gpt, gpt_blocks(stages), tied),
        batch=partial(_batch, seed),
        loss=_loss,
        split=Even("blocks"),
        count=lambda batch: int((batch[1] != PADDING).sum()),
        tensor_parallel=TensorParallel(
            {
                "blocks.*.attn.qkv": Colwise(parts=3),
                "blocks.*.attn.out": Rowwise(),
                "blocks.*.mlp.up": Colwise(),
                "blocks.*.mlp.down": Rowwise(),
            },
            heads=HEADS,
            sequence=("drop", "norm"),
        ),
        weights=partial(_weight, seed),
    )


def _batch(seed: int, step: int, microbatch: int) -> tuple[Tensor, Tensor]:
    """Each row counts round a few tokens in steps of 1 to 3, so there is something to learn."""
    generator = torch.Generator().manual_seed(mask_key(seed, step, microbatch, 0, "samples"))
    strides = torch.randint(1, 4, (ROWS, LENGTH + 1), generator=generator)
    start = torch.randint(VOCABULARY, (ROWS, 1), generator=generator)
    text = (start + strides.cumsum(1)) % (VOCABULARY // 4)
    # Long and short micro-batches alternate, so that a mean of their means is never right.
    shortest, longest = (3, LENGTH // 2) if microbatch % 2 else (LENGTH - 4, LENGTH)
    lengths = torch.randint(shortest, longest + 1, (ROWS, 1), generator=generator)
    return text[:, :-1], text[:, 1:].masked_fill(torch.arange(LENGTH) >= lengths, PADDING)


def _loss(model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    tokens, targets = batch
    return functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())


def _weight(seed: int, name: str, shape: tuple[int, ...]) -> Tensor:
    """No value is zero or one, so that a lost or doubled bias shows in the first step."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(origin_of(seed, name)))
    if len(shape) > 1:
        scaled: Tensor = noise * shape[-1] ** -0.5
        return scaled
    return 0.02 * noise + float(name.endswith("weight"))
