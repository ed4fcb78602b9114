"""The trainer's calls to CUDA and NCCL, recorded and judged as a user's script is."""

from dataclasses import replace
from functools import partial

import pytest

from pipeproof.check.listed import check_listed
from pipeproof.core.calls import HOST, Call, How
from pipeproof.core.errors import InDoubt
from pipeproof.core.machines import machine_named
from pipeproof.lower.calls.routing import Rules, route_calls
from pipeproof.sources.recorder.job import Function, Job
from pipeproof.sources.recorder.launch import launch
from tests.run.engine.emulated import train_on_nccl
from tests.run.training_runs import job_for

pytestmark = pytest.mark.xdist_group("emulated")


def judged(pp=2, mistake=None, **options):
    """The faults, the doubts, and what made a stream's thread wait for the device."""
    job = replace(job_for("zb-h1", pp, 2, **{"steps": 1, **options}), train_alone=False)
    step = Function(partial(train_on_nccl, job, mistake))
    recording = launch(Job(step, 2, steps=None, reuse=True))
    assert not recording.raised, recording.output
    routed = route_calls(recording.calls, machine_named("nccl"), Rules(first_step=True))
    waits = [name for calls in recording.calls.ranks for name in waits_for_the_device(calls)]
    return (*routed.faults, *check_listed(routed.program)), routed.doubts, waits


def waits_for_the_device(calls):
    rows = calls.rows
    assert (rows.thread[rows.call == Call.COLLECTIVE] > 0).any()
    for row in range(len(calls)):
        call, on_host = rows.call[row], rows.how[row] & (How.ON_HOST | How.POLLED)
        for_event = call == Call.WAIT_EVENT and rows.stream[row] == HOST
        if not rows.thread[row]:
            continue
        if call == Call.SYNCHRONIZE or (for_event and rows.stream[rows.target[row]] != HOST):
            yield calls.names[rows.text[row]]
        elif call == Call.WAIT and on_host:
            yield "wait()"


@pytest.mark.parametrize(
    "options",
    [
        {"amp": "fp16", "recompute": True, "tie_embeddings": True, "steps": 2},
        {"pp": 1, "dp": 2, "sharding": 3},
        {"pp": 1, "tp": 2, "sequence_parallel": True},
    ],
    ids=str,
)
def test_a_step_never_blocks_the_host_and_has_no_hazard(options):
    faults, doubts, waits = judged(**options)
    assert (faults, doubts) == ((), ())
    # Each rank warms its thread up before a step, when nothing is in flight.
    assert waits == ["torch.cuda.synchronize()"] * 2 * options.get("steps", 1)


@pytest.mark.parametrize("mistake", ["no events", "no record_stream"])
def test_a_hazard_would_be_seen(mistake):
    with pytest.raises(InDoubt, match="may race with"):  # as it is worded between two threads
        judged(mistake=mistake)


def test_a_blocked_host_would_be_seen():
    assert "tolist()" in judged(mistake="a read on the host")[2]
