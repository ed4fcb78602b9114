"""Sweeps find the known faults unaided, and real runs bear them out."""

import pytest

from conformance.findings import trainers
from conformance.findings.survey import Ranges, survey
from pipeproof.commands.check import check
from pipeproof.core.findings import Size
from pipeproof.core.settings import Settings

pytest.importorskip("torch")

from conformance.findings.real_runs import SAME, gradient_error
from conformance.findings.report import by_cause, findings_in, report, tried_for_real

SMALL = Ranges(range(2, 5), range(2, 6), range(2, 4))
TINY = Ranges(range(2, 3), range(2, 5), range(2, 3))


def found(findings):
    return {(f.sweep.subject, *f.sweep.options, f.fault.kind, f.fault.size) for f in findings}


def has_two_rank_swap(megatron):
    return tuple(map(int, megatron.release.split()[1].split("."))) < (0, 20)


def test_pytorchs_deferred_receives_train_to_wrong_gradients():
    sweeps = survey("torch", TINY)
    findings = findings_in(sweeps)
    assert all(finding.sweep.options for finding in findings)
    (swap,) = (
        f for f in findings if f.sweep.subject == "torch:ZBVZeroBubble" and "gloo" in f.machines
    )
    assert found([swap]) == {("torch:ZBVZeroBubble", "defer_pp_recv", "mispaired", Size(2, 3, 2))}
    assert [cause.kind for cause in by_cause(findings)] == ["mispaired", "deadlock"]
    confirmed = tried_for_real(swap)
    assert confirmed.is_confirmed and confirmed.error > 0.1
    assert "**confirmed**" not in report(sweeps, findings, TINY)
    assert "**confirmed**" in report(sweeps, [confirmed], TINY)


def test_paddles_cycle_and_two_rank_swap(framework):
    framework("paddle:VPP")
    assert found(findings_in(survey("paddle", SMALL))) >= {
        ("paddle:VPP", "deadlock", Size(4, 5, 3)),
        ("paddle:VPP", "mispaired", Size(2, 3, 2)),
        ("paddle:Eager1F1B", "refused", Size(2, 2)),
    }


def test_megatrons_two_rank_swap(framework):
    expected = has_two_rank_swap(framework("megatron:interleaved"))
    swap = ("megatron:interleaved", "mispaired", Size(2, 4, 2))
    assert (swap in found(findings_in(survey("megatron", TINY)))) == expected


def test_megatron_hangs_in_its_first_step_only_while_its_host_waits_for_each_batch(framework):
    name = framework("megatron:interleaved").name
    verdicts = [
        check(name, Settings(4, 4, options=options, first_step=first), remedies=False).verdict
        for options, first in (({}, False), ({}, True), ({"batch_p2p_sync": "false"}, True))
    ]
    assert verdicts == ["ok", "fault", "ok"]


def test_megatrons_runtime_agrees_with_the_verdict(framework):
    if not has_two_rank_swap(megatron := framework("megatron:interleaved")):
        pytest.skip(f"{megatron.release} has no swap, and needs triton to be imported whole")
    size = Size(2, 4, 2)
    for options, verdict in (({}, "fault"), ({"batch_p2p_comm": "false"}, "ok")):
        assert check(megatron.name, Settings(options=options).at(size)).verdict == verdict
        assert (gradient_error(megatron.name, size, options) > SAME) == (verdict == "fault")


def test_deepspeed_is_safe(framework):
    framework("deepspeed:TrainSchedule")
    sweeps = survey("deepspeed", SMALL)
    assert sweeps and all(sweep.verdict == "ok" for sweep in sweeps)


def test_pytorchs_split_backward_leaves_the_stage_after_a_frozen_one_untrained():
    (trial,) = (trial for trial in trainers.TRIALS if trial.name == "pytorch-frozen-zb")
    (fault,) = trainers.tried(trial)[1].faults
    assert "They are all zero." in fault.notes and "Only stage 1 departs." in fault.notes
    assert not any("samples" in note for note in fault.notes)
