"""The built-in GPT, cut by hand, which takes its tokens and targets from the schedule.

The executor acts the step out too, for the machine's rules and the activations held.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.distributed.pipelining import PipelineStage
from torch.nn import functional

from pipeproof.core.actions import Action, Kind
from pipeproof.run.model.gpt import PADDING, Gpt
from pipeproof.run.model.randomness import KeyedDraws
from pipeproof.run.runtime.trainer import RuntimeTrainer


class _GptStage(nn.Module):
    def __init__(
        self, model: Gpt, names: Sequence[str], draws: Callable[[int], KeyedDraws]
    ) -> None:
        super().__init__()
        owned = {name.rpartition(".")[0] for name in names}
        blocks = (b for n, b in enumerate(model.blocks) if f"blocks.{n}.attn_norm" in owned)
        self.embeddings = nn.ModuleList([model.tokens, model.positions] * ("tokens" in owned))
        self.drop = model.drop
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Sequential(model.norm, model.head) if "head" in owned else nn.Identity()
        self._draws = draws

    def forward(self, x: Tensor, microbatch: Tensor) -> Tensor:
        low = next(self.parameters()).dtype
        with (
            torch.autocast(x.device.type, low, low.itemsize == 2, cache_enabled=False),
            self._draws(int(microbatch)),
        ):
            if self.embeddings:
                tokens, positions = self.embeddings
                x = self.drop(tokens(x) + positions(torch.arange(x.shape[1], device=x.device)))
            result: Tensor = self.head(self.blocks(x))
        return result


class GptOnRuntime(RuntimeTrainer):
    def pipeline_stage(self, index: int, group: ProcessGroup | None) -> PipelineStage:
        part = self.part
        assert isinstance(part.model, Gpt)
        module = _GptStage(part.model, part.pipeline.parameters[index], partial(self._draws, index))
        return PipelineStage(module, index, self.setup.stages, part.precision.device, group=group)

    def batch(self) -> tuple[Tensor, Tensor]:
        tokens, targets = zip(*(sample.batch for sample in self.samples), strict=True)
        return torch.cat(tokens), torch.cat(targets)

    def loss(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        with self.part.precision.autocast():
            loss = functional.cross_entropy(output.flatten(0, 1), target.flatten())
        return loss, (target != PADDING).sum() / sum(sample.count for sample in self.samples)

    def _draws(self, stage: int, microbatch: int) -> KeyedDraws:
        code = self.route(microbatch).stages[stage]
        keys = self.keys(Action(Kind.F, stage, microbatch))
        return KeyedDraws(replace(keys, first_layer=code.calls[0].first_draw))
