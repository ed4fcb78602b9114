"""What builds a PyTorch schedule and takes its order, and stages that have no model."""

from contextlib import nullcontext
from typing import Any

from pipeproof.sources.lift.stand_ins import NotFollowedError
from pipeproof.sources.lift.stand_ins.wire import P2POp, Tensor, Wire, irecv, isend, nothing


class _Stage:
    """PyTorch numbers micro-batches as `chunk`."""

    def __init__(self, wire: Wire) -> None:
        self.group = wire
        self.stage_index = self.group_rank = wire.rank()
        self.num_stages = self.group_size = wire.size()
        self.is_first = wire.rank() == 0
        self.is_last = wire.rank() == wire.size() - 1
        self.submod = self.output_chunks = None
        self.is_reduced = False

    def _transfer(self, call: Any, kind: str, chunk: int, offset: int) -> list[P2POp]:
        peer = self.group.rank() + offset
        return [P2POp(call, Tensor(kind, chunk), peer, self.group)]

    def get_fwd_recv_ops(self, chunk: int) -> list[P2POp]:
        return [] if self.is_first else self._transfer(irecv, "RECV_F", chunk, -1)

    def get_fwd_send_ops(self, chunk: int) -> list[P2POp]:
        return [] if self.is_last else self._transfer(isend, "SEND_F", chunk, 1)

    def get_bwd_recv_ops(self, chunk: int) -> list[P2POp]:
        return [] if self.is_last else self._transfer(irecv, "RECV_B", chunk, 1)

    def get_bwd_send_ops(self, chunk: int) -> list[P2POp]:
        return [] if self.is_first else self._transfer(isend, "SEND_B", chunk, -1)

    def forward_one_chunk(self, fwd_chunk_id: int, *_inputs: object, **_named: object) -> Tensor:
        self._require_not_reduced()
        self.group.compute("F", fwd_chunk_id, "RECV_F")
        return Tensor("SEND_F", fwd_chunk_id)

    def backward_one_chunk(
        self, bwd_chunk_id: int, loss: object = None, full_backward: bool = True, **_named: object
    ) -> None:
        self._require_not_reduced()
        self.group.compute("B" if full_backward else "I", bwd_chunk_id, "RECV_B")

    def backward_weight_one_chunk(self, bwd_chunk_id: int, last_backward: bool = False) -> None:
        self._require_not_reduced()
        self.group.compute("W", bwd_chunk_id, None)

    def perform_reduce_grad(self, _scale: int) -> None:
        self.is_reduced = True

    def _require_not_reduced(self) -> None:
        if self.is_reduced:
            raise NotFollowedError("an action comes after the gradients are reduced")

    clear_runtime_states = nothing


def _no_loss(output: Tensor, _target: object, **_named: object) -> Tensor:
    return output


def one_stage(
    cls: Any, pp: int, rank: int, microbatches: int, switches: dict[str, Any]
) -> list[str]:
    """A step like every one after the first, which also agrees on shapes."""
    stage = _Stage(Wire(pp, rank))
    schedule = cls(stage, microbatches, loss_fn=_no_loss, **switches)
    schedule._initialize_stage = nothing
    if stage.is_first:
        schedule.step(Tensor(), target=Tensor() if stage.is_last else None)
    else:
        schedule.step(target=Tensor() if stage.is_last else None)
    return stage.group.finish()


def split_inputs(
    _args: object, _kwargs: object, chunks: int, *_specs: object
) -> tuple[list[object], list[object]]:
    return [()] * chunks, [{}] * chunks


def split_tensor(tensor: Tensor, _spec: object, chunks: int) -> list[Tensor]:
    return [tensor] * chunks


def is_grad_enabled() -> bool:
    return True


def record_function(_name: object) -> nullcontext[None]:
    return nullcontext()


class _AnyStage:
    """Stands for each of a rank's stages, so it has only what they share."""

    def __init__(self, pp: int, chunks: int, rank: int, asked: int) -> None:
        self.group_size = pp
        self.group_rank = rank
        self.asked = asked  # the rank whose order is wanted
        self.num_stages = pp * chunks
        self.submod = None

    @property
    def stage_index(self) -> int:
        raise NotFollowedError("a stage's own index is not followed; compute it from the rank")

    @property
    def stage_index_to_group_rank(self) -> object:
        raise NotFollowedError("a stage's mapping is not followed; use the schedule's own")

    @stage_index_to_group_rank.setter
    def stage_index_to_group_rank(self, _mapping: object) -> None:
        """The runtime takes it anew from the order."""


class _Lowered:
    """What the runtime would follow: the order, with the transfers that PyTorch adds."""

    def __init__(self, cells: list[str]) -> None:
        self.cells = cells

    def __getitem__(self, _rank: int) -> None:
        raise NotFollowedError("the order with transfers is not followed; change the order before")


def several_stages(
    cls: Any,
    pp: int,
    builder: int,
    microbatches: int,
    chunks: int,
    switches: dict[str, Any],
    rank: int,
) -> list[str]:
    """Each rank works out the lists of all. This is that of `rank`, as `builder` works it out."""
    stage = _AnyStage(pp, chunks, builder, rank)
    schedule = cls([stage] * chunks, microbatches, loss_fn=_no_loss, **switches)
    lowered = schedule.pipeline_order_with_comms
    if not isinstance(lowered, _Lowered) or schedule._comp_type_to_function_map:
        raise NotFollowedError("the runtime is given transfers or functions of the schedule's own")
    if schedule._n_microbatches != microbatches or schedule._num_stages != pp * chunks:
        raise NotFollowedError("the schedule changes its number of micro-batches or of stages")
    if schedule.rank != builder or not schedule._has_backward:
        raise NotFollowedError("the schedule changes its rank, or leaves out its backward passes")
    return lowered.cells


def prepare_schedule_with_comms(
    schedule: Any, actions: dict[int, list[Any]], format: str = "compute_only"
) -> None:
    if schedule._defer_pp_recv or format != "compute_only":
        raise NotFollowedError("only the default placement of transfers is followed")
    stage = schedule._stages[0]
    if len(actions) != stage.group_size or schedule.pp_group_size != stage.group_size:
        raise NotFollowedError("there is not one list of actions for each rank")
    cells = [_cell(action) for action in actions[stage.asked] if action is not None]
    schedule.pipeline_order_with_comms = _Lowered(cells)


def _cell(action: Any) -> str:
    if not action.is_compute_op:
        raise NotFollowedError("the order has an action that is not compute")
    if action.sub_actions is None:
        return f"{action.stage_index}{action.computation_type.value}{action.microbatch_index}"
    return (
        f"({';'.join([_cell(part) for part in action.sub_actions])}){action.computation_type.value}"
    )


class RankOfStage:
    def __init__(self, pp_size: int, num_stages: int, style: str = "loop") -> None:
        if style not in ("loop", "v") or pp_size < 1 or num_stages % pp_size != 0:
            raise NotFollowedError("this mapping of stages to ranks is not followed")
        self.pp = pp_size
        self.stages = num_stages
        self.style = style

    def __getitem__(self, stage: int) -> int:
        if not 0 <= stage < self.stages:
            raise KeyError(stage)
        runs_back = self.style == "v" and stage // self.pp % 2 == 1
        return self.pp - 1 - stage % self.pp if runs_back else stage % self.pp


class StagesOfRank(RankOfStage):
    def __getitem__(self, rank: int) -> Any:
        if not 0 <= rank < self.pp:
            raise KeyError(rank)
        other = self.pp - 1 - rank if self.style == "v" else rank
        return [n * self.pp + (other if n % 2 else rank) for n in range(self.stages // self.pp)]
