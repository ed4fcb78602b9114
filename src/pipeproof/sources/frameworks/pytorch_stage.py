"""A stage with no model, for PyTorch's schedules to drive while they are recorded."""

from collections import defaultdict
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from pipeproof.core.actions import Action, Kind
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Fault, Place, Size
from pipeproof.sources.recorder.capture import here
from pipeproof.sources.recorder.marks import mark_compute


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
        self.reduced_at: Place | None = None
        self.unreduced: Action | None = None  # the first gradient since then
        self._buffers: dict[tuple[Kind, int], Tensor] = defaultdict(lambda: torch.empty(1))

    def __getattr__(self, name: str) -> NoReturn:
        raise StandInError(f"a stage's {name!r} is not available, since no network runs here")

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
        self._mark(Action(Kind.W, self.stage_index, bwd_chunk_id))

    def perform_reduce_grad(self, *_arguments: object, **_named: object) -> None:
        self.reduced_at, self.unreduced = here() or Place("the schedule"), None

    def _mark(self, action: Action, reads: object = None, writes: object = None) -> None:
        mark_compute(action, reads, writes)
        if self.reduced_at and action.kind in (Kind.B, Kind.W):
            self.unreduced = self.unreduced or action

    def _compute(self, kind: Kind, chunk: int, reads: Kind, writes: Kind) -> Tensor:
        output = self._buffers[writes, chunk]
        self._mark(Action(kind, self.stage_index, chunk), self._buffers[reads, chunk], output)
        return output

    def _nothing_to_record(self, *_arguments: object, **_named: object) -> None:
        return None

    set_local_fwd_input = set_local_bwd_input = get_local_bwd_output = _nothing_to_record
    clear_runtime_states = _nothing_to_record
    scale_grads = perform_reduce_grad


def no_loss(output: Tensor, _target: Tensor, **_named: object) -> Tensor:
    return output


def run_step(schedule: Any, stages: list[StandInStage], microbatches: int) -> None:
    """A step like every one after the first, which also agrees on shapes."""
    schedule._initialize_stage = schedule._initialize_stages = stages[0]._nothing_to_record
    batch = torch.zeros(microbatches, 1)
    inputs = [batch] if any(stage.is_first for stage in stages) else []
    schedule.step(*inputs, target=batch if any(stage.is_last for stage in stages) else None)
    for stage in stages:
        if stage.unreduced:
            message = (
                f"{stage.unreduced} on rank {stage.group_rank} comes after stage "
                f"{stage.stage_index}'s last REDUCE_GRAD, so nothing reduces or scales its gradient"
            )
            raise Refused(
                Fault("incomplete", message, (), stage.reduced_at, ranks=(stage.group_rank,))
            )
