"""gloo's own rules. conformance/gloo holds them against real processes."""

import pytest

from pipeproof.core.calls import Payload
from tests.hosts import here, kinds, routed

RACES = ["hazard"]


def collective(host, kind, tensor=None, elements=4, async_op=False, **named):
    used = [] if kind == "barrier" else [tensor or host.tensor(gpu=False)]
    written = [] if kind == "reduce to rank 0 (sum)" and host.rank else used
    payload = Payload(elements, "float32", kind=kind, **named)
    return [host.writer.collective(0, payload, used, written, 0, here(), async_op=async_op)]


@pytest.mark.parametrize(
    ("kind", "gpu", "expected"),
    [
        ("all_reduce (sum)", False, []),
        ("all_reduce (sum)", True, RACES),
        ("reduce_scatter (sum)", False, RACES),
    ],
)
def test_a_barrier_ends_the_collectives_that_need_no_wait(kind, gpu, expected):
    def step(host):
        collective(host, kind, x := host.tensor(gpu=gpu), async_op=True)
        collective(host, "barrier")
        host.compute(reads=[x])

    assert kinds(step, backend="gloo") == expected


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda host: collective(host, "all_reduce (sum)"), []),
        (lambda host: collective(host, "all_reduce (sum)", elements=0), RACES),
        (lambda host: host.wait(collective(host, "all_reduce (sum)", async_op=True)), []),
        (
            lambda host: (
                collective(host, "all_reduce (sum)", async_op=True),
                collective(host, "broadcast from rank 1"),
            ),
            RACES,
        ),
    ],
)
def test_which_collectives_show_that_a_send_has_arrived(between, expected):
    def step(host):
        x = host.tensor(gpu=False)
        if host.rank != 1:
            host.recv(0, x) if host.rank else host.isend(2, x)
        between(host)
        host.compute(writes=[x])

    assert kinds(step, 3, backend="gloo") == expected


@pytest.mark.parametrize(
    ("after", "expected"), [(lambda host: None, RACES), (lambda h: collective(h, "barrier"), [])]
)
def test_the_end_of_a_process_loses_its_sends(after, expected):
    def step(host):
        host.recv(0) if host.rank else host.isend(1, host.tensor(gpu=False))
        after(host)
        host.writer.exit()

    assert (kinds(step), kinds(step, backend="gloo")) == ([], expected)


def there_and_back(host):
    for source, target in ((0, 1), (1, 2), (1, 0)):
        if host.rank in (source, target):
            host.send(target) if host.rank == source else host.recv(source)


@pytest.mark.parametrize(
    ("calls", "is_sure"),
    [
        (lambda host: collective(host, "barrier"), True),
        (there_and_back, True),
        (lambda host: (collective(host, "barrier"), host.new_group([0, 1])), False),
        (lambda host: collective(host, "broadcast from rank 0"), False),
        (lambda host: collective(host, "all_reduce (sum)", elements=0), False),
        (lambda host: collective(host, "all_reduce (sum)", async_op=True), False),
    ],
)
def test_a_rank_may_end_once_it_has_heard_from_every_member(calls, is_sure):
    def step(host):
        calls(host)
        host.writer.exit()

    assert not routed(step, 3).doubts
    doubts = routed(step, 3, backend="gloo").doubts
    assert ["still making the gloo group" in doubt for doubt in doubts] == [True] * (not is_sure)


@pytest.mark.parametrize(
    ("operator", "end", "is_sure"),
    [("zero_", 16, True), ("add", 16, True), ("zero_", 8, False), ("div_", 16, False)],
)
def test_reduce_spoils_the_other_ranks_tensors_until_they_are_filled(operator, end, is_sure):
    def step(host):
        collective(host, "reduce to rank 0 (sum)", x := host.tensor(gpu=False))
        host.writer.compute(operator, [], [x._replace(end=end)], 0, here())
        host.compute(reads=[x])

    assert not routed(step).doubts
    doubts = routed(step, backend="gloo").doubts
    assert ["Rank 1 reads" in doubt for doubt in doubts] == [True] * (not is_sure)


def test_reduce_writes_on_every_rank():
    def step(host):
        x = host.tensor(gpu=False)
        work = collective(host, "reduce to rank 0 (sum)", x, async_op=True)
        host.compute(reads=[x] * host.rank)
        host.wait(work)

    assert (kinds(step), kinds(step, backend="gloo")) == ([], RACES)


def test_what_gloo_refuses_in_a_recording_for_nccl_is_not_safe_on_gloo():
    def step(host):
        collective(host, "all_gather", on_gloo="raises on a collective of int16")

    assert (kinds(step), kinds(step, machine="gloo")) == ([], ["mispaired"])
