"""The `torch` comms style puts transfers where PyTorch does."""

from itertools import product

import pytest
from hypothesis import given

from pipeproof.commands.check import check
from pipeproof.core.actions import FSDP, TRANSFERS
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Size
from pipeproof.core.machines import MACHINES
from pipeproof.core.plan import Plan
from pipeproof.core.settings import Settings
from pipeproof.lower.placement import place
from pipeproof.strategies import schedules, sizes

LISTED = ("LoopedBFS", "Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble", "DualPipeV")


def cells(plan):
    return [plan.cells(rank) for rank in range(plan.ranks)]


def is_compute(cell):
    return isinstance(cell, tuple) or cell.kind not in (*TRANSFERS, *FSDP)


@pytest.mark.parametrize("name", LISTED)
def test_torch_style_on_pytorchs_schedules(framework, name):
    subject, compared = framework(f"torch:{name}"), 0
    for size in map(Size, *zip(*product(range(2, 6), range(1, 13), (2, 3)), strict=True)):
        try:
            theirs = subject.build(size, MACHINES["nccl"], {})
        except Refused:
            continue
        bare = Plan.from_cells([list(filter(is_compute, row)) for row in cells(theirs)])
        assert cells(place(bare, "torch").plan) == cells(theirs), size
        compared += 1
    assert compared >= 20


@given(schedules(sizes((2, 4), (1, 4), (1, 3))))
def test_torch_style_on_drawn_schedules(plan):
    real = pytest.importorskip("torch.distributed.pipelining.schedules")
    rows = {
        rank: real._add_reduce_grad(
            real._add_unshard_reshard([real._Action.from_str(str(cell)) for cell in row]),
            plan.microbatches,
        )
        for rank, row in enumerate(cells(plan))
    }
    ours = place(plan, "torch")
    try:
        theirs = real._add_send_recv(rows, plan.owners.tolist().__getitem__, plan.stages)
    except AssertionError:
        assert ours.stalled_at
    else:
        assert not ours.stalled_at
        expected = [list(map(str, theirs[rank])) for rank in range(plan.ranks)]
        assert [list(map(str, row)) for row in cells(ours.plan)] == expected


@pytest.mark.parametrize("name", LISTED)
def test_pytorchs_runtime_does_what_its_lists_say(framework, tmp_path, name):
    """A subclass is recorded while it runs, and a shipped schedule is read from its lists."""
    framework(f"torch:{name}")
    file = tmp_path / "same.py"
    file.write_text(
        f"from torch.distributed.pipelining import schedules\n"
        f"class Same(schedules.Schedule{name}): pass\n"
    )
    for machine, defer, pp in product(MACHINES, ("false", "true"), (2, 3)):
        settings = Settings(pp, 2 * pp, machine=machine, options={"defer_pp_recv": defer})
        listed, recorded = (
            check(subject, settings, remedies=False)
            for subject in (f"torch:{name}", f"torch:{file}:Same")
        )
        assert {f.kind for f in listed.faults} == {f.kind for f in recorded.faults}, settings
        assert listed.peak_activations == recorded.peak_activations
