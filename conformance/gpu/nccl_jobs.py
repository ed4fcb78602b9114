"""Jobs that call torch's NCCL backend directly, as a training framework would."""

import time

import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _abort_process_group

HANG_SECONDS = 10


def exchange_finishes(rank, size, batched):
    """Ranks 0 and 1 each send `size` bytes and then receive as many, on a fresh group."""
    group = dist.new_group([0, 1])
    if rank.index > 1:
        return rank.gather(None)[0]

    def issue(calls):
        peer = 1 - rank.index
        if batched:
            return dist.batch_isend_irecv([dist.P2POp(f, x, peer, group) for f, x in calls])
        return [call(tensor, peer, group) for call, tensor in calls]

    calls = [
        (call, torch.zeros(size, dtype=torch.uint8, device=rank.device))
        for call in (dist.isend, dist.irecv)
    ]
    issue(calls if rank.index == 0 else calls[::-1])  # connects both directions, in a safe order
    torch.cuda.synchronize()
    for work in issue(calls):
        work.wait()
    finished = torch.cuda.current_stream().record_event()
    deadline = time.monotonic() + HANG_SECONDS
    while not finished.query() and time.monotonic() < deadline:
        time.sleep(0.01)
    answer = rank.gather(finished.query())[0]
    _abort_process_group(group)
    return answer
