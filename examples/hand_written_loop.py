"""A hand-written 1F1B loop. It works on gloo, and hangs on NCCL unless it uses two groups.

pipeproof check record:examples/hand_written_loop.py:step --pp 2 --microbatches 2
"""

import torch
import torch.distributed as dist

from pipeproof.record import compute


def step(rank, world_size, microbatches, two_groups=False):
    layer = torch.nn.Linear(4, 4)
    first, last = rank == 0, rank == world_size - 1
    upstream = dist.new_group() if two_groups else None
    saved, sends = {}, []

    def forward(j):
        inputs = torch.ones(2, 4)
        if not first:
            dist.recv(inputs, src=rank - 1)
        outputs = layer(inputs.requires_grad_())
        compute("F", rank, j, reads=inputs, writes=outputs)
        saved[j] = inputs, outputs
        if not last:
            sends.append(dist.isend(outputs.detach(), dst=rank + 1))

    def backward(j):
        inputs, outputs = saved.pop(j)
        gradient = torch.ones(2, 4)
        if not last:
            dist.recv(gradient, src=rank + 1, group=upstream)
        outputs.backward(gradient)
        compute("B", rank, j, reads=gradient, writes=inputs.grad)
        if not first:
            sends.append(dist.isend(inputs.grad, dst=rank - 1, group=upstream))

    warm_up = min(world_size - rank - 1, microbatches)
    for j in range(microbatches + warm_up):
        if j < microbatches:
            forward(j)
        if j >= warm_up:
            backward(j - warm_up)
    for send in sends:
        send.wait()
