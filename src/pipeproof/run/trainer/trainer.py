"""The Workload of one rank: what each operation of a training step does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from pipeproof.core.actions import COMPUTE, PEER_OFFSET, Action, Kind
from pipeproof.core.operations import Op
from pipeproof.lower.parallel.syncs import Payload, Sync, all_syncs
from pipeproof.run.engine.workload import TensorSpec
from pipeproof.run.model.building import Sample
from pipeproof.run.model.pipeline import Route
from pipeproof.run.model.randomness import DrawKeys
from pipeproof.run.model.trace import Value
from pipeproof.run.setup import Setup
from pipeproof.run.trainer import collectives
from pipeproof.run.trainer.activations import ActivationMeter
from pipeproof.run.trainer.buckets import FlatBucket
from pipeproof.run.trainer.part import Part
from pipeproof.run.trainer.report import BucketReport, Flat, StepReport
from pipeproof.run.trainer.stage import Stage
from pipeproof.run.trainer.strides import restrided
from pipeproof.run.trainer.update import Update


class Trainer:
    """In a faulty schedule an input may be missing. Zeros stand in, and the comparison tells.

    Between `begin_step` and `report` the host only queues work. If it waited for the device, it
    would wait for other ranks in a way that the Program does not show.
    """

    def __init__(self, part: Part, setup: Setup, can_average: bool) -> None:
        self.part, self.setup = part, setup
        self.meter = ActivationMeter()
        self.update = Update(part, setup)
        self.stages = {
            index: Stage(index, part, self.meter, setup.modes.recompute) for index in part.stages
        }
        self._average = can_average and setup.modes.grad_reduce == "avg"
        self._syncs = {sync.label: sync for sync in all_syncs(part.pipeline.layout, setup.modes)}
        self._step = 0
        self.samples: Sequence[Sample] = ()
        self._losses: dict[int, Tensor] = {}
        self._messages: dict[Action, Sequence[Tensor]] = {}  # by the transfer that each is for

    def begin_step(self, step: int, samples: Sequence[Sample]) -> None:
        self._step = step
        self.samples = [replace(sample, batch=sample.on(self.part.precision)) for sample in samples]
        self.update.settle()
        self._losses, self._messages = {}, {}
        for stage in self.stages.values():
            stage.forget()
        for flat in self.part.buckets.values():
            flat.begin_step()

    def compute(self, op: Op) -> None:
        action = op.action
        if action is None:
            return
        if action.kind == Kind.OPTIMIZER:
            self.update.step()
        elif action.kind == Kind.RESHARD:
            for bucket, flat in self.part.buckets.items():
                if bucket.stages == (action.stage,):
                    flat.reshard()
        elif action.kind in COMPUTE and all(f.resident for f in self._buckets_of(action.stage)):
            (self._forward if action.kind == Kind.F else self._backward)(action)
            self.meter.look(flat.working for flat in self.part.buckets.values())

    def send(self, op: Op) -> Sequence[Tensor]:
        return self._take(op.action) if op.action else ()

    def expect(self, op: Op) -> Sequence[TensorSpec]:
        return self._specs(op.action) if op.action else ()

    def receive(self, op: Op, tensors: Sequence[Tensor]) -> None:
        if op.action:
            self._messages[op.action] = tensors

    def signature(self, op: Op) -> str:
        sync = self._syncs.get((op.kind, op.data))
        return f"{len(self.part.buckets[sync.bucket].master)}" if sync and sync.bucket else ""

    def collective(self, op: Op, group: ProcessGroup) -> None:
        """The tensor-parallel ones are not found here: the next compute issues them itself."""
        if sync := self._syncs.get((op.kind, op.data)):
            self.sync(sync, group)

    def sync(self, sync: Sync, group: ProcessGroup) -> None:
        if sync.bucket is None:
            (self.update.sync_flag if sync.payload == Payload.FLAG else self.update.sync_norm)(
                group
            )
            return
        flat = self.part.buckets[sync.bucket]
        if sync.payload == Payload.PARTIAL_GRADIENTS:
            flat.sum_partial(self.part.pipeline.partial, group)
        elif sync.payload == Payload.GRADIENTS:
            flat.reduce(sync, group, self._average)
        elif sync.payload == Payload.TIED_GRADIENTS:
            collectives.all_reduce(flat.gradient(), group)
        else:
            flat.exchange(sync, group)

    def report(self, rank: int) -> StepReport:
        copied = self.setup.modes.amp or self.setup.modes.sharding
        buckets = [
            BucketReport(
                flat.slots,
                _flat(flat.gradient()),
                _flat(flat.master),
                _flat(flat.working) if copied and flat.resident else None,
            )
            for flat in self.part.buckets.values()
        ]
        update, at = self.update, self.part.position
        update.settle()
        losses = {index: float(loss) for index, loss in self._losses.items()}
        picks = {
            (index, number): [indices.cpu().numpy() for indices in made]
            for number, stage in self.stages.items()
            for index, made in stage.picks.items()
            if made and not at.tp
        }
        norm = float(update.norm)
        return StepReport(rank, at, losses, update.skipped, update.scale, norm, buckets, picks)

    def sample_index(self, microbatch: int) -> int:
        return self.part.position.dp * self.setup.microbatches + microbatch

    def route(self, microbatch: int) -> Route:
        return self.part.pipeline.routes[self._step][self.sample_index(microbatch)]

    def keys(self, action: Action) -> DrawKeys:
        training, index = self.setup.training, self.sample_index(action.microbatch)
        tp_rank = self.part.position.tp
        return DrawKeys(training.seed, self._step, index, training.dropout, tp_rank=tp_rank)

    def loss_weight(self, microbatch: int) -> float:
        """Its share of the step's tokens. The replicas' gradients are averaged afterwards."""
        own = self.samples[self.sample_index(microbatch)].count
        return own * self.setup.modes.dp / sum(sample.count for sample in self.samples)

    def seeds(self, action: Action) -> Sequence[Tensor]:
        """The gradients from which a backward starts."""
        if action.stage < self.setup.stages - 1:
            return self._received(Action(Kind.RECV_B, action.stage, action.microbatch))
        weight = self.loss_weight(action.microbatch) * self.update.scale
        return [torch.full((), weight, device=self.part.precision.device)]

    def accumulate(self, action: Action, gradients: Mapping[str, Tensor]) -> None:
        at = self.part.position
        first = (action.stage, action.microbatch, at.dp, at.tp) == (self._first_trained, 0, 0, 0)
        if first and self._step == self.setup.overflow_step:
            gradients = {name: torch.full_like(g, inf) for name, g in gradients.items()}
        for flat in self._buckets_of(action.stage):
            own = {slot.name: gradients[slot.name] for slot in flat.slots if slot.name in gradients}
            flat.add(action.stage, action.microbatch, own)

    @property
    def _first_trained(self) -> int:
        return min(bucket.stages[0] for bucket in self.part.pipeline.buckets)

    def _forward(self, action: Action) -> None:
        stage, microbatch = action.stage, action.microbatch
        index = self.sample_index(microbatch)
        inputs = self._received(Action(Kind.RECV_F, stage, microbatch))
        sample, route, keys = self.samples[index], self.route(microbatch), self.keys(action)
        outputs = self.stages[stage].forward(microbatch, sample, route, inputs, keys)
        if stage == self.setup.stages - 1:
            self._losses[index] = outputs[0]
        else:
            self._hand_on(Action(Kind.SEND_F, stage, microbatch), outputs)

    def _backward(self, action: Action) -> None:
        stage, microbatch = self.stages[action.stage], action.microbatch
        inputs = weights = None
        if action.kind == Kind.W:
            weights = stage.backward_weights(microbatch)
        elif action.kind == Kind.I:
            inputs = stage.backward_inputs(microbatch, self.seeds(action), self.keys(action))
        elif both := stage.backward(microbatch, self.seeds(action), self.keys(action)):
            inputs, weights = both
        if inputs is not None and action.stage:
            self._hand_on(Action(Kind.SEND_B, action.stage, microbatch), inputs)
        if weights is not None:
            self.accumulate(action, weights)
            if self.setup.training.model:
                self.meter.let_go((action.stage, microbatch))

    def _hand_on(self, send: Action, tensors: Sequence[Tensor]) -> None:
        neighbour = send.stage + PEER_OFFSET[send.kind]
        receive = Kind.RECV_F if send.kind == Kind.SEND_F else Kind.RECV_B
        key = Action(receive, neighbour, send.microbatch) if neighbour in self.stages else send
        self._messages[key] = tensors

    def _received(self, receive: Action) -> list[Tensor]:
        """Laid out here, and so on the stream that will use and free the copies."""
        forward = receive.kind == Kind.RECV_F
        return [
            restrided(tensor, value.strides if forward else value.gradient_strides)
            for tensor, value in zip(self._take(receive), self._values(receive), strict=True)
        ]

    def _take(self, transfer: Action) -> Sequence[Tensor]:
        if transfer in self._messages:
            return self._messages.pop(transfer)
        device = self.part.precision.device
        return [torch.zeros(s.shape, dtype=s.dtype, device=device) for s in self._specs(transfer)]

    def _specs(self, transfer: Action) -> list[TensorSpec]:
        return [TensorSpec(value.shape, value.dtype) for value in self._values(transfer)]

    def _values(self, transfer: Action) -> list[Value]:
        code = self.route(transfer.microbatch).stages[transfer.stage]
        values = code.outputs if PEER_OFFSET[transfer.kind] > 0 else code.inputs
        forward = transfer.kind in (Kind.SEND_F, Kind.RECV_F)
        return [value for value in values if forward or value.needs_gradient]

    def _buckets_of(self, stage: int) -> list[FlatBucket]:
        return [flat for bucket, flat in self.part.buckets.items() if stage in bucket.stages]


def _flat(tensor: Tensor) -> Flat:
    return tensor.float().cpu().numpy()
