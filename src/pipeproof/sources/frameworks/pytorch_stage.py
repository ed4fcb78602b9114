"""A stage with no model, for PyTorch's schedules to drive while they are recorded."""

from collections import defaultdict
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from pipeproof.core.actions import Action, Kind
from pipeproof.core.findings import Size
from pipeproof.sources.recorder.recording import mark_compute


class StandInError(AttributeError):
    """The schedule wants more of a stage than the stand-in has."""


class StandInStage:
    """The methods are those of torch's PipelineStage, and number micro-batches as `chunk`."""

    def __init__(self, index: int, rank: int, size: Size) -> None:
        self.stage_index = index
        self.num_stages = size.pp * size.chunks
        self.group_rank = rank
        self.group_size = size.pp
        self.group = None
        self.device = torch.device("cpu")
        self.submod = torch.nn.Identity()
        self.is_first = index == 0
        self.is_last = index == self.num_stages - 1
        self.has_backward = True
        self.output_chunks: list[Tensor] = []
        self.stage_index_to_group_rank = {s: s % size.pp for s in range(self.num_stages)}
        self._buffers: dict[tuple[Kind, int], Tensor] = defaultdict(lambda: torch.zeros(1))

    def __getattr__(self, name: str) -> NoReturn:
        raise StandInError(f"a stage's {name!r} is not available, since no model runs here")

    def get_fwd_recv_ops(self, chunk: int) -> list[dist.P2POp]:
        return [] if self.is_first else [self._transfer(dist.irecv, Kind.RECV_F, chunk, -1)]

    def get_fwd_send_ops(self, chunk: int) -> list[dist.P2POp]:
        return [] if self.is_last else [self._transfer(dist.isend, Kind.SEND_F, chunk, 1)]

    def get_bwd_recv_ops(self, chunk: int) -> list[dist.P2POp]:
        return [] if self.is_last else [self._transfer(dist.irecv, Kind.RECV_B, chunk, 1)]

    def get_bwd_send_ops(self, chunk: int) -> list[dist.P2POp]:
        return [] if self.is_first else [self._transfer(dist.isend, Kind.SEND_B, chunk, -1)]

    def _transfer(self, call: Any, kind: Kind, chunk: int, offset: int) -> dist.P2POp:
        peer = self.stage_index_to_group_rank[self.stage_index + offset]
        return dist.P2POp(call, self._buffers[kind, chunk], peer)

    def forward_one_chunk(self, fwd_chunk_id: int, *_inputs: object, **_named: object) -> Tensor:
        output = self._compute(Kind.F, fwd_chunk_id, Kind.RECV_F, Kind.SEND_F)
        self.output_chunks.append(output)
        return output

    def backward_one_chunk(
        self, bwd_chunk_id: int, loss: object = None, full_backward: bool = True, **_named: object
    ) -> None:
        self._compute(Kind.B if full_backward else Kind.I, bwd_chunk_id, Kind.RECV_B, Kind.SEND_B)

    def backward_weight_one_chunk(self, bwd_chunk_id: int, last_backward: bool = False) -> None:
        mark_compute(Action(Kind.W, self.stage_index, bwd_chunk_id))

    def _compute(self, kind: Kind, chunk: int, reads: Kind, writes: Kind) -> Tensor:
        output = self._buffers[writes, chunk]
        mark_compute(Action(kind, self.stage_index, chunk), self._buffers[reads, chunk], output)
        return output

    def _nothing_to_record(self, *_arguments: object, **_named: object) -> None:
        return None

    set_local_fwd_input = set_local_bwd_input = get_local_bwd_output = _nothing_to_record
    clear_runtime_states = scale_grads = perform_reduce_grad = _nothing_to_record


def no_loss(output: Tensor, _target: Tensor, **_named: object) -> Tensor:
    return output


def run_step(schedule: Any, stages: list[StandInStage], microbatches: int) -> None:
    """A step like every one after the first, which also agrees on shapes."""
    schedule._initialize_stage = schedule._initialize_stages = stages[0]._nothing_to_record
    batch = torch.zeros(microbatches, 1)
    inputs = [batch] if any(stage.is_first for stage in stages) else []
    schedule.step(*inputs, target=batch if any(stage.is_last for stage in stages) else None)
