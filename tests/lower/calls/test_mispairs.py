"""Partners that disagree, with no marks; and marks on stages that several ranks share."""

import pytest

from pipeproof.core.actions import Action, Kind
from pipeproof.core.calls import Mark, layout_of, region_of
from tests.hosts import faults, kinds, routed


@pytest.mark.parametrize(
    ("size", "said", "expected"),
    [
        (16, {}, []),
        (20, {}, ["mispaired"]),
        (16, {"dtype": "int32"}, ["mispaired"]),
        (16, {"layout": layout_of((2, 2), (1, 2))}, ["mispaired"]),
        (16, {"layout": layout_of((4, 1), (1, 4))}, []),
    ],
)
def test_both_ends_must_agree(size, said, expected):
    def step(host):
        host.recv(0, host.tensor(size), **said) if host.rank else host.send(1)

    assert kinds(step) == expected


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((24,), []),
        ((6, 4), []),
        ((2, 1, 12), []),
        ((4, 6), ["mispaired"]),
        ((3, 2, 4), ["mispaired"]),
    ],
)
def test_one_end_may_flatten_the_other_but_not_turn_it(shape, expected):
    def step(host):
        call = host.recv if host.rank else host.send
        call(1 - host.rank, host.tensor(96), shape=shape if host.rank else (2, 3, 4))

    assert kinds(step) == expected


@pytest.mark.parametrize(
    ("gets", "words"), [((3, 2), None), ((2, 2), "from rank 0 to rank 1"), ((3, 1), "1 taken")]
)
def test_the_shares_of_an_all_to_all(gets, words):
    def step(host):
        shares = ((2, 2), gets) if host.rank else ((1, 3), (1, 2))
        host.collective(kind="all_to_all", gives=shares[0], gets=shares[1])

    assert [words in fault.message for fault in faults(step)] == [True] * bool(words)


def pipeline(returned):
    def step(host):
        forwards = [(host.recv if host.rank else host.send)(1 - host.rank)[0] for _ in range(2)]
        for answered in returned if host.rank else (0, 1):
            (row,) = (host.send if host.rank else host.recv)(1 - host.rank)
            host.writer.gradient(row, [] if answered is None else [forwards[answered]])

    return step


def test_a_gradient_must_meet_the_backward_of_its_own_microbatch():
    assert (kinds(pipeline((0, 1))), routed(pipeline((0, 1))).unvouched) == ([], 0)
    (fault,) = faults(pipeline((1, 1)))
    assert fault.message == (
        "rank 0 expects the gradient of rank 0's message 1 from rank 1, "
        "and gets the gradient of rank 0's message 2"
    )


def test_what_the_graphs_do_not_show_is_counted():
    assert (kinds(pipeline((0, None))), routed(pipeline((0, None))).unvouched) == ([], 2)


def carry(host, stage, stages, forward_from, forward_to, microbatch, skip=None):
    """One micro-batch through this rank's stage, as two functions: forward and backward."""

    def half(kind, source, target):
        incoming, outgoing = host.tensor(), host.tensor()
        if source is not None and skip != "transfer":
            host.recv(source, incoming)
        if skip != kind:
            host.writer.mark(Mark(Action(kind, stage, microbatch), (incoming,), (outgoing,)))
        if target is not None and skip != "transfer":
            host.send(target, outgoing)

    before = forward_from if stage else None
    after = forward_to if stage < stages - 1 else None
    half(Kind.F, before, after)
    half(Kind.B, after, before)


@pytest.mark.parametrize(
    ("skip", "expected"), [(None, []), (Kind.B, ["incomplete"]), ("transfer", ["incomplete"])]
)
def test_a_stage_in_two_replicas(skip, expected):
    def step(host):
        skipped = skip if host.rank > 1 else None
        carry(host, host.rank % 2, 2, host.rank - 1, host.rank + 1, 0, skipped)

    assert kinds(step, 4)[:1] == expected


@pytest.mark.parametrize("numbered_apart", [False, True])
def test_a_pipeline_in_both_directions(numbered_apart):
    def step(host):
        carry(host, host.rank, 4, host.rank - 1, host.rank + 1, 0)
        carry(host, 3 - host.rank, 4, host.rank + 1, host.rank - 1, int(numbered_apart))

    assert kinds(step, 4) == []


def test_a_region_knows_its_gaps():
    assert region_of(7, 1, (4,), (4,), 2) == (7, 2, 28, True)
    assert region_of(7, 0, (3, 2), (1, 3), 4) == (7, 0, 24, False)
    assert region_of(7, 0, (5, 2), (0, 1), 4) == (7, 0, 8, False)


def test_the_label_of_an_empty_view_leaves_that_of_the_buffer_around_it():
    def step(host):
        host.writer.label(x := host.tensor(), "logits")
        if host.rank:
            host.writer.label(x._replace(begin=4, end=4), "nothing")
        (host.recv if host.rank else host.send)(1 - host.rank, x)

    assert kinds(step) == []
