"""Runs a test's function on emulated ranks. An assertion that fails in there fails the test."""

import torch

from pipeproof.commands.check import check
from pipeproof.core.settings import Settings
from pipeproof.sources.recorder.job import Function, Job
from pipeproof.sources.recorder.launch import launch


def gpu(*shape):
    return torch.ones(shape or 4, device="cuda")


def recorded(step, ranks=2, **job):
    recording = launch(Job(Function(step, by_value=(step.__module__,)), ranks, **job))
    assert not recording.raised, recording.output[min(recording.raised)]
    return recording


def judged(step, ranks=2, machine="nccl", **job):
    calls = recorded(step, ranks, machine=machine, **job).calls
    return check("step", Settings(machine=machine), source=calls, remedies=False)


def outcome(step, ranks=2, **job):
    """The kinds of its faults, or else its verdict."""
    result = judged(step, ranks, **job)
    return " ".join(sorted({fault.kind for fault in result.faults})) or result.verdict
