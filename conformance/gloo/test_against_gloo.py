"""A seeded slice of `benchmarks.random_scripts`, and a script for each of gloo's own rules."""

import sys
from contextlib import closing

import pytest

from conformance.gloo.agreement import FAULTS, GOOD, checked, trials, without
from conformance.gloo.perturbing import drawn
from conformance.gloo.real_ranks import Delays, RealRanks
from conformance.gloo.scripts import WORLD, Call, Fill, Read, Script, View

pytest.importorskip("torch")
pytestmark = [
    pytest.mark.xdist_group("gloo"),  # so that torch is imported once
    pytest.mark.skipif(sys.platform != "linux", reason="a hang is seen through /proc"),
]

STILL_LOOKS = 10


def test_no_random_script_gets_a_wrong_ok():
    done = list(trials(drawn(12, 0), STILL_LOOKS))
    wrong = [str(trial) for trial in done if trial.is_wrong_ok or trial.is_wrong_error]
    assert not wrong, wrong[0]
    assert any(trial.checked.what == "ok" for trial in done)
    assert any(trial.checked.what in FAULTS and trial.real.what != GOOD for trial in done)


def test_a_checker_without_a_rule_is_caught():
    sent, taken = View("float32", 0, (4,)), View("int32", 0, (4,))
    send, receive = Call("send", 1, WORLD, (sent,), (), 1), Call("recv", 1, WORLD, (), (taken,), 0)
    script = Script(((Fill(sent, 0), send), (receive, Read(taken))), labelled=False)
    with without("sizes"):
        (trial,) = trials([script], STILL_LOOKS)
    assert trial.is_wrong_ok and trial.real.what == "wrong data"


def test_a_hang_is_seen(team):
    source = f"{START}dist.send(x, 1 - rank)\n"
    assert team.run(source, 2, Delays("none")).how == "hangs"


START = """\
import sys
import torch
import torch.distributed as dist
from torch import zeros
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.barrier()
x = torch.arange(4.0).view(2, 2) + 10 * rank
"""
FAILS = ("raises", "aborts", "hangs")
# The body, what `check` says, and what rank 1 really has in `x` then, if it gets so far.
RULES = {
    "stacked": ("dist.all_gather_into_tensor(zeros(2, 2, 2), x)", "error", None),
    "uneven": ("dist.all_gather([zeros(1), zeros(2)], zeros(1 + rank))", "error", None),
    "type": ("dist.broadcast(x.short(), 0)", "error", None),
    "average": ("dist.all_reduce(x.long(), dist.ReduceOp.AVG)", "error", None),
    "tag": ("(dist.recv if rank else dist.send)(x, 1 - rank, tag=-1)", "error", None),
    "itself": ("dist.irecv(x, rank)", "error", None),
    "empty": ("dist.recv(zeros(0)) if rank else dist.send(zeros(0), 1)", "error", None),
    "future": ("(dist.irecv if rank else dist.isend)(x, 1 - rank).get_future()", "error", None),
    "gaps": ("dist.all_reduce(x[:, 0])", "mispaired", [10, 12, 12, 13]),
    "transposed": ("dist.broadcast(x.t() if rank else x, 0)", "mispaired", [0, 1, 2, 3]),
    "all transposed": ("dist.broadcast(x.t(), 0)", "ok", [0, 1, 2, 3]),
    "gathered": ("dist.all_gather([x[:, 0], x[:, 1]], x[0].clone())", "ok", [0, 10, 1, 11]),
    "list": (
        "dist.reduce_scatter(zeros(2), list(x)) if rank else "
        "dist.reduce_scatter_tensor(zeros(1, 2), x)",
        "mispaired",
        None,
    ),
    "flat shares": ("dist.all_to_all_single(x.view(1, 4), x.clone())", "ok", [2, 3, 12, 13]),
    "DDP": (
        "torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))(x).sum().backward()",
        "ok",
        [10, 11, 12, 13],
    ),
    "reduce": ("dist.reduce(x, 0)", "unknown", [10, 11, 14, 16]),
    "written again": (
        "work = dist.reduce_scatter_tensor(x, torch.ones(4, 2), async_op=True)\n"
        "work.wait(), x.zero_(), work.wait()",
        "unknown",
        [2, 2, 2, 2],
    ),
    "barrier": (
        "dist.all_reduce(x, async_op=True), dist.barrier()",
        "ok",
        [10, 12, 14, 16],
    ),
    "monitored": (
        "work = rank and dist.isend(x, 0, tag=1)\n"
        "dist.monitored_barrier()\n"
        "work.wait() if rank else dist.recv(x, 1, tag=1)",
        "mispaired",
        None,
    ),
    "overtaken": (
        "works = rank and [dist.irecv(x[0]), dist.irecv(x[1], 0)]\n"
        "dist.barrier()\n"
        "[work.wait() for work in works] if rank else [dist.send(row, 1) for row in x]",
        "unknown",
        [2, 3, 0, 1],
    ),
}


@pytest.fixture(scope="module")
def team():
    with closing(RealRanks(STILL_LOOKS)) as ranks:
        yield ranks


@pytest.mark.parametrize("rule", RULES)
def test_rule(rule, team):
    body, verdict, left = RULES[rule]
    source = f"{START}{body}\nprint(x.flatten().tolist())\ndist.destroy_process_group()\n"
    ending = team.run(source, 2, Delays("none", linger=True))
    if left is None:
        assert ending.how in FAILS
    else:
        assert ending.printed[1:] == (f"{list(map(float, left))}\n",), ending
    assert checked(source, 2).what == verdict


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("sys.kept = dist.isend(x, 0) if rank else dist.recv(x, 1)", "hazard"),
        ("dist.all_to_all_single(x, x)", "mispaired"),
        ("dist.all_reduce(x, async_op=True).get_future().then(print), x.tolist()", "unknown"),
    ],
)
def test_races_that_a_real_run_may_survive(body, verdict):
    assert checked(f"{START}{body}\n", 2).what == verdict
