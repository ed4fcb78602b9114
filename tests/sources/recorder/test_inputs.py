"""A marked action must have its input, however the tensors travel."""

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

from pipeproof.check.listed import check_listed
from pipeproof.core.errors import Refused
from pipeproof.record import compute, record
from pipeproof.sources.recorder.backend import buffer_of
from pipeproof.sources.recorder.buffers import overlap

FIRST, LAST = "F0 s0 F1 s1 r0 B0 r1 B1", "r0 F0 r1 F1 B0 s0 B1 s1"


def step(rank, orders, seen):
    """`seen` gives what a mark is shown of each tensor."""
    incoming, outgoing = torch.zeros(2, 2, 3, 4)
    for word in orders[rank].split():
        j = int(word[1])
        if word[0] == "s":
            dist.send(outgoing[j], 1 - rank)
        elif word[0] == "r":
            dist.recv(incoming[j], 1 - rank)
        elif (word[0] == "F") == (rank == 0):
            compute(word[0], rank, j, writes=seen(outgoing[j]))
        else:
            compute(word[0], rank, j, reads=seen(incoming[j]))


VIEWS = {
    "itself": lambda x: x,
    "a view": lambda x: x[1:, 2],
    "a copy": torch.clone,
    "nothing": lambda x: None,
}
every_view = pytest.mark.parametrize("seen", VIEWS.values(), ids=VIEWS)


@every_view
def test_a_right_step_passes(seen):
    assert not check_listed(record(step, 2, orders=(FIRST, LAST), seen=seen))


@every_view
@pytest.mark.parametrize(
    "orders",
    [
        ("F0 s0 F1 s1 B0 r0 B1 r1", LAST),
        ("F0 s0 F1 s1 r0 B0 B1 r1", LAST),
        ("F0 s0 F1 s1 B0 B1", "r0 F0 r1 F1 B0 B1"),
        ("s0 F0 F1 s1 r0 B0 r1 B1", LAST),
        (FIRST, "r0 F0 r1 F1 B0 s0 s1 B1"),
    ],
)
def test_a_late_receive_a_missing_message_and_an_early_send(orders, seen):
    with pytest.raises(Refused, match=r"before (its input is received|it has been computed)"):
        record(step, 2, orders=orders, seen=seen)


def test_views_keep_their_meaning():
    swapped = record(step, 2, orders=("F0 F1 s1 s0 r0 B0 r1 B1", LAST), seen=VIEWS["a view"])
    assert check_listed(swapped)[0].kind == "mispaired"


def test_one_message_may_carry_every_microbatch():
    def bulk(rank):
        activations, gradients = torch.zeros(2, 4, 2).unbind()
        for kind, tensor, sender in (("F", activations, 0), ("B", gradients, 1)):
            if rank != sender:
                dist.recv(tensor, sender)
            for j in range(2):
                compute(kind, rank, j, **{"writes" if rank == sender else "reads": tensor[:, j]})
            if rank == sender:
                dist.send(tensor, 1 - rank)

    assert not check_listed(record(bulk, 2))


parts = st.tuples(*[st.builds(slice, st.integers(0, 3), st.integers(4, 6), st.integers(1, 3))] * 2)


@given(parts, parts)
def test_views_overlap_exactly_when_they_share_an_element(one, other):
    whole = torch.arange(36).view(6, 6)
    first, second = whole[one], whole.T[other]
    shared = set(first.flatten().tolist()) & set(second.flatten().tolist())
    assert overlap(buffer_of(first), buffer_of(second)) == bool(shared)
    assert not overlap(buffer_of(first), buffer_of(second.clone()))
