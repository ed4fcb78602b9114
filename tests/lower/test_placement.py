import pytest

from pipeproof.core.actions import Action
from pipeproof.core.machines import MACHINES
from pipeproof.lower.placement import place
from pipeproof.lower.routing import route
from pipeproof.sources.schedule_csv import plan_text, read_plan
from tests.building import DATA, lowered, plan

ONE_F_ONE_B = ("0F0,0F1,0B0,0B1", "1F0,1B0,1F1,1B1")
LOWERED_BY_TORCH = sorted(p for p in DATA.glob("torch/*_comms.csv") if "defer" not in p.name)


def cells(placed, rank):
    return " ".join(
        str(cell) if isinstance(cell, Action) else f"[{' '.join(map(str, cell))}]"
        for cell in placed.cells(rank)
    )


@pytest.mark.parametrize("expected", LOWERED_BY_TORCH, ids=lambda path: path.stem)
def test_torch_style_writes_the_file_that_pytorch_wrote(expected):
    compute = read_plan(expected.with_name(expected.name.replace("comms", "only")))
    assert plan_text(place(compute, "torch").plan) == expected.read_text()


def test_adjacent_style():
    placed = place(plan(*ONE_F_ONE_B), "adjacent").plan
    assert cells(placed, 1) == "1RECV_F0 1F0 1B0 1SEND_B0 1RECV_F1 1F1 1B1 1SEND_B1"


def test_fused_style_joins_a_send_to_the_receive_after_it_and_only_on_its_rank():
    placed = place(plan("0F0,0F1,0B0,0REDUCE_GRAD,0B1", ONE_F_ONE_B[1]), "fused").plan
    assert cells(placed, 0) == "0F0 [0SEND_F0] 0F1 [0SEND_F1 0RECV_B0] 0B0 [0RECV_B1] 0B1"
    middle = place(plan("0F0,0B0", "1F0,1B0", "2F0,2B0"), "fused").plan
    assert cells(middle, 2) == "[2RECV_F0] 2F0 2B0 [2SEND_B0]"


def test_transfers_stay_outside_an_overlapped_cell():
    rows = ("0F0,0F1,0B0,0B1", "1F0,(1F1;1B0)OVERLAP_F_B,1B1", "2F0,2B0,2F1,2B1")
    placed = place(plan(*rows), "adjacent").plan
    assert "1RECV_F1 1RECV_B0 [1F1 1B0] 1SEND_F1 1SEND_B0" in cells(placed, 1)


def test_neighbours_on_one_rank_need_no_transfer():
    placed = place(plan("0F0,3F0,3B0,0B0", "1F0,2F0,2B0,1B0"), "adjacent").plan
    assert cells(placed, 1) == "1RECV_F0 1F0 2F0 2SEND_F0 2RECV_B0 2B0 1B0 1SEND_B0"


@pytest.mark.parametrize(
    ("machine", "send", "receive", "batch"),
    [
        ("gloo", ("1>0", "1>0"), ("0>1", "0>1"), None),
        ("nccl", ("0-1", "0-1"), ("0-1", "0-1"), ("batches", "batches")),
        ("nccl-eager", ("transfers",) * 2, ("transfers",) * 2, ("transfers",) * 2),
        ("blocking", ("main", "transfers"), ("main", "transfers"), ("main", "transfers")),
        ("paddle", ("1>0", "1>0"), ("main", "0>1"), None),
        ("paddle-overlap", ("1>0", "1>0"), ("receives", "0>1"), None),
    ],
)
def test_streams_and_communicators(machine, send, receive, batch):
    def routes(comms):
        ops = lowered(*ONE_F_ONE_B, comms=comms, machine=machine).program.ops()[1]
        return {op.op: (op.stream, op.comm) for op in ops if op.communicates}

    assert routes("adjacent") == {"send": send, "recv": receive}
    assert routes("fused") == ({"batch": batch} if batch else routes("adjacent"))


@pytest.mark.parametrize(("machine", "second_receive"), [("gloo", (2,)), ("paddle-overlap", ())])
def test_what_waits_for_what(machine, second_receive):
    ops = route(place(plan(*ONE_F_ONE_B), "adjacent").plan, MACHINES[machine]).ops()[1]
    assert [op.after for op in ops] == [(), (0,), (), (2,), second_receive, (4,), (), (6,), ()]
    assert str(ops[-1]) == "optimizer"
    assert [op.data for op in ops if op.communicates] == ["0F0", "1B0", "0F1", "1B1"]


def test_an_inserted_transfer_points_to_the_cell_that_causes_it():
    ops = lowered(*ONE_F_ONE_B, comms="adjacent").program.ops()[1]
    assert [op.place and op.place.cell for op in ops] == [1, 1, 2, 2, 3, 3, 4, 4, None]
