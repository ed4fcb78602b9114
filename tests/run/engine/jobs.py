"""Jobs for the workers. They are apart from the tests, so that no worker imports pytest."""

import os
import signal
import subprocess
import time

import torch
import torch.distributed as dist

from pipeproof.core.errors import InputError
from pipeproof.run.engine.workload import TensorSpec
from pipeproof.run.graph_workload import GraphWorkload
from tests.building import compute, program, recv, send


class Mail:
    """Sends the tensors that it is given, and keeps those that come."""

    def __init__(self, outgoing, expected, on_compute=None):
        self.outgoing, self.expected, self.on_compute = outgoing, expected, on_compute
        self.arrived = {}

    def compute(self, op):
        self.on_compute(op)

    def send(self, op):
        return self.outgoing[op.data]

    def expect(self, op):
        return [TensorSpec.of(tensor) for tensor in self.expected[op.data]]

    def receive(self, op, tensors):
        self.arrived[op.data] = list(tensors)

    def signature(self, op):
        return str(TensorSpec.of(self.outgoing[op.data][0]))

    def collective(self, op, group):
        [total] = self.arrived[op.data] = [self.outgoing[op.data][0].clone()]
        dist.all_reduce(total, group=group)


def deliver(rank, program, outgoing, expected=None):
    """`outgoing` is by rank. Gives the execution, and what arrived."""
    if rank.index >= program.ranks:
        return rank.execute(program, None), {}
    own = {data: [t.to(rank.device) for t in ts] for data, ts in outgoing[rank.index].items()}
    mail = Mail(own, expected or {data: ts for sent in outgoing for data, ts in sent.items()})
    execution = rank.execute(program, mail)
    return execution, {data: [t.cpu() for t in ts] for data, ts in mail.arrived.items()}


def execute(rank, program):
    spare = rank.index >= program.ranks
    return rank.execute(program, None if spare else GraphWorkload(program, rank.index, rank.device))


def _while_a_peer_waits(rank, on_compute):
    """Rank 1 computes, while rank 0 is blocked in a receive from it."""
    steps = program([recv(1, "a")], [compute("work"), send(0, "a")])
    message = {"a": [torch.ones(1)]}
    return rank.execute(steps, Mail(message, message, on_compute) if rank.index < 2 else None)


def sleep(rank, seconds=600):
    def announce_and_sleep(op):
        rank.progress("sleeping")
        time.sleep(seconds)

    return _while_a_peer_waits(rank, announce_and_sleep)


def spin(rank, seconds):
    def work(op):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            sum(range(1000))

    return _while_a_peer_waits(rank, work)


def signal_itself(rank, number=signal.SIGKILL):
    return _while_a_peer_waits(rank, lambda op: os.kill(os.getpid(), number))


def leave(rank):
    return _while_a_peer_waits(rank, lambda op: os._exit(0))


def divide_by_zero(rank):
    return _while_a_peer_waits(rank, lambda op: 1 / 0)


def refuse(rank):
    if rank.index == 1:
        raise InputError("this model cannot be cut")
    rank.gather(None)


def give_unpicklable(rank):
    return lambda: None


def process_id(rank):
    return os.getpid()


def start_child(rank):
    return subprocess.Popen(["sleep", "600"]).pid


def threads(rank):
    seen = []
    _while_a_peer_waits(rank, lambda op: seen.append(torch.get_num_threads()))
    return [torch.get_num_threads(), *seen]


def sum_over_mesh(rank, shape):
    mesh = rank.mesh(shape, ("outer", "inner"))
    assert rank.mesh(shape, ("outer", "inner")) is mesh
    if rank.index >= mesh.size():
        return None
    total = torch.tensor([rank.index], device=rank.device)
    dist.all_reduce(total, group=mesh.get_group("inner"))
    return int(total)
