"""What a user writes round each framework's loop.

A driver takes this rank's blocks, and returns a function that leaves a batch's gradients in them.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

from conformance.loops.network import SHAPE, WIDTH, loss_of


def _groups(loop):
    """This rank's pipeline, and its replicas."""
    grid = [list(range(first, first + loop.pp)) for first in range(0, loop.ranks, loop.pp)]
    pipeline, _ = dist.new_subgroups_by_enumeration(grid)
    if loop.dp == 1:
        return pipeline, None
    replicas, _ = dist.new_subgroups_by_enumeration(list(map(list, zip(*grid, strict=True))))
    return pipeline, replicas


def _microbatches(rows, labels):
    return zip(rows.split(SHAPE[0]), labels.split(SHAPE[0]), strict=True)


def plain(loop, blocks, _device):
    """The reference: one process, the whole batch at once, and no framework."""
    whole = nn.Sequential(*blocks)
    # These two add up the micro-batches' losses, where the others take their mean.
    factor = loop.microbatches if loop.framework in ("picotron", "dualpipe") else 1
    return lambda rows, labels: (factor * loss_of(whole(rows), labels)).backward()


def pytorch(loop, blocks, device):
    from torch.distributed.pipelining import PipelineStage, schedules

    pipeline, replicas = _groups(loop)
    numbers, count = loop.stages_of(dist.get_rank()), loop.pp * loop.chunks
    stages = []
    for number, block in zip(numbers, blocks, strict=True):
        shapes = {}
        if replicas:
            block = nn.parallel.DistributedDataParallel(block, process_group=replicas)
            example = torch.zeros(SHAPE, device=device, requires_grad=True)
            shapes = {"input_args": example, "output_args": example}
        stages.append(PipelineStage(block, number, count, device, group=pipeline, **shapes))
    kind = schedules.get_schedule_class(loop.schedule)
    schedule = kind(stages if loop.chunks > 1 else stages[0], loop.microbatches, loss_fn=loss_of)

    def step(rows, labels):
        given = (rows,) if 0 in numbers else ()
        schedule.step(*given, target=labels if count - 1 in numbers else None)

    return step


class _MegatronChunk(nn.Module):
    model_type = None

    def __init__(self, block, config):
        super().__init__()
        self.block, self.config, self.received = block, config, None

    def set_input_tensor(self, tensors):
        (self.received,) = tensors

    def forward(self, rows):
        return self.block(rows if self.received is None else self.received)


def _averaging(blocks, replicas):
    """Each backward averages the replicas' gradients, except within the context returned."""
    paused = []

    def average(parameter):
        if not paused:
            dist.all_reduce(parameter.grad.div_(replicas.size()), group=replicas)

    @contextmanager
    def no_sync():
        paused.append(True)
        yield
        paused.pop()

    for parameter in nn.ModuleList(blocks).parameters():
        parameter.register_post_accumulate_grad_hook(average)
    return no_sync


def megatron(loop, blocks, _device):
    from megatron.core.pipeline_parallel import p2p_communication, schedules
    from megatron.core.process_groups_config import ProcessGroupCollection
    from megatron.core.transformer.transformer_config import TransformerConfig

    pipeline, replicas = _groups(loop)
    overlaps, chunks = loop.schedule == "overlapped", loop.chunks if loop.chunks > 1 else None
    config = TransformerConfig(
        num_layers=loop.pp * loop.chunks,
        hidden_size=WIDTH,
        num_attention_heads=1,
        pipeline_model_parallel_size=loop.pp,
        virtual_pipeline_model_parallel_size=chunks,
        pipeline_dtype=torch.float32,
        deallocate_pipeline_outputs=True,
        overlap_p2p_comm=overlaps,
        overlap_p2p_comm_warmup_flush=overlaps,
        batch_p2p_comm=not overlaps,
        batch_p2p_sync=not chunks,
        no_sync_func=replicas and _averaging(blocks, replicas),
    )
    alone = SimpleNamespace(size=lambda: 1, rank=lambda: 0)
    groups = ProcessGroupCollection()
    vars(groups).update(pp=pipeline, tp=alone, cp=alone, dp_cp=replicas, embd=None, pos_embd=None)
    model = [_MegatronChunk(block, config) for block in blocks]

    def forward_step(batches, chunk):
        rows, labels = next(batches)
        return chunk(rows), lambda output: (loss_of(output, labels), {})

    return lambda rows, labels: schedules.get_forward_backward_func(loop.pp, chunks)(
        forward_step_func=forward_step,
        data_iterator=[_microbatches(rows, labels) for _ in model],
        model=model,
        num_microbatches=loop.microbatches,
        seq_length=SHAPE[0],
        micro_batch_size=SHAPE[1],
        p2p_communicator=p2p_communication.P2PCommunicator(pipeline, config),
        pg_collection=groups,
    )


class _PicotronLoader:
    def __init__(self, loop, rows, labels):
        self.grad_acc_steps, self._batches = loop.microbatches, _microbatches(rows, labels)

    def __next__(self):
        rows, labels = next(self._batches)
        return {"input_ids": rows, "position_ids": labels, "target_ids": labels}


def picotron(loop, blocks, device):
    from picotron import process_group_manager
    from picotron.pipeline_parallel import pipeline_parallel

    process_group_manager.setup_process_group_manager(1, 1, loop.pp, 1)
    # Its constructor takes only a Llama.
    model = object.__new__(pipeline_parallel.PipelineParallel)
    nn.Module.__init__(model)
    model.embedding = model.final_norm = model.final_proj = nn.Identity()
    model.decoder_layers = nn.ModuleDict({"block": blocks[0]})
    step = getattr(pipeline_parallel, f"train_step_pipeline_{loop.schedule}")
    return lambda *batch: step(model, _PicotronLoader(loop, *batch), SHAPE, device, torch.float32)


class _WeightsLater(torch.autograd.Function):
    """A linear layer that lets DualPipe put off the gradients of its weights."""

    @staticmethod
    def forward(context, rows, weight):
        context.inputs = rows.detach(), weight
        return functional.linear(rows, weight)

    @staticmethod
    def backward(context, gradient):
        from dualpipe import WeightGradStore

        rows, weight = context.inputs

        def accumulate():
            part = gradient.flatten(0, 1).T @ rows.flatten(0, 1)
            weight.grad = part if weight.grad is None else weight.grad + part

        if WeightGradStore.enabled:
            WeightGradStore.put(accumulate)
        else:
            accumulate()
        return gradient @ weight, None


class _DualPipeChunk(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.linear = block.linear

    def forward(self, rows):
        return rows + _WeightsLater.apply(rows, self.linear.weight).tanh()

    @staticmethod
    def overlapped_forward_backward(chunk, inputs, criterion, labels, _, loss, outputs, gradients):
        from dualpipe.utils import run_backward

        output = chunk(*inputs)
        if loss is None:
            run_backward(outputs, gradients)
        else:
            loss.backward()
        return [output], criterion and criterion(output, *labels)


def dualpipe(loop, blocks, _device):
    import dualpipe

    dualpipe.set_p2p_tensor_shapes([SHAPE])
    dualpipe.set_p2p_tensor_dtype(torch.float32)
    model = dualpipe.DualPipeV([_DualPipeChunk(block) for block in blocks])
    return lambda rows, labels: model.step(
        rows, num_chunks=loop.microbatches, criterion=loss_of, labels=(labels,)
    )


DRIVERS = {"torch": pytorch, "megatron": megatron, "picotron": picotron, "dualpipe": dualpipe}
