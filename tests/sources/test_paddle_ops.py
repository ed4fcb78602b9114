import json
from dataclasses import replace

import pytest

from pipeproof.core.errors import InputError
from pipeproof.races.decide import decide
from pipeproof.sources.paddle_files import read_op_lists, write_op_lists
from pipeproof.sources.paddle_ops import read_folder
from tests.building import DATA

PADDLE = DATA / "paddle"
REAL = sorted([*PADDLE.glob("*/before"), *PADDLE.glob("*/after")])


def op(op_type="c_allreduce_sum", name="g", **attributes):
    return {"type": op_type, "inputs": {"X": [name]}, "outputs": {"Out": [name]}, **attributes}


def folder_of(path, *ranks):
    for rank, fields in enumerate(ranks):
        whole = {"rings": {"0": list(range(len(ranks)))}, "ops": [], **fields}
        (path / f"rank{rank}.json").write_text(json.dumps(whole))
    return path


@pytest.mark.parametrize("folder", REAL, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_real_programs_are_safe_only_when_chained(folder):
    program = read_folder(folder)
    assert (program.order, decide(program).verdict) == ("chained", "ok")
    assert decide(replace(program, order="any")).verdict == "fault"


def test_swapped_broadcasts_are_found_at_their_lines():
    fault = decide(read_folder(PADDLE / "dp2-s2-amp-clip" / "swapped")).faults[0]
    assert (fault.kind, [step.place.line for step in fault.steps]) == ("mispaired", [59, 59])


def test_peers_and_roots_index_into_the_ring_and_local_suffixes_go():
    ranks = read_folder(PADDLE / "dp2-pp2-s2-amp-clip" / "after").ops()
    send, receive, reduce = ranks[0][5], ranks[0][6], ranks[2][19]
    assert (send.op, send.peer, send.comm) == ("send", 2, "ring 15")
    assert (receive.op, receive.peer, receive.data) == ("recv", 2, "linear_0.tmp_1@GRAD")
    assert receive.writes == ("linear_0.tmp_1@GRAD@recv_0",)
    assert reduce.kind == "c_reduce_sum (root 3)"
    assert ranks[0][19].stream == "flags_sync_stream"


def test_written_lists_hold_all_that_was_read(tmp_path):
    source = PADDLE / "dp2-pp2-s2-amp-clip" / "after"
    write_op_lists(tmp_path, read_op_lists(source))
    for path in source.iterdir():
        expected = {"format": "pipeproof.paddle-ops/1", **json.loads(path.read_text())}
        assert json.loads((tmp_path / path.name).read_text()) == expected
    with pytest.raises(InputError, match=r"rank2\.json, of another program"):
        write_op_lists(tmp_path, read_op_lists(PADDLE / "dp2-s2-amp-clip" / "after"))


def test_one_name_may_have_another_size_on_each_rank(tmp_path):
    ranks = ({"ops": [op(ring_id=0)], "sizes": {"g": size, "w": 4}} for size in (8, 16))
    program = read_folder(folder_of(tmp_path, *ranks))
    assert program.variable_bytes == {"g@rank0": 8, "g@rank1": 16, "w": 4}
    assert [(ops[0].data, ops[0].reads) for ops in program.ops()] == [
        ("g", ("g@rank0",)),
        ("g", ("g@rank1",)),
    ]


def test_one_ring_id_may_stand_for_a_group_on_each_side(tmp_path):
    groups = ([0, 1], [0, 1], [2, 3], [2, 3])
    ranks = ({"rings": {"5": g}, "ops": [op(name=f"g{g[0]}", ring_id=5)]} for g in groups)
    program = read_folder(folder_of(tmp_path, *ranks))
    assert sorted(program.members.values()) == [(0, 1), (2, 3)]
    assert decide(program).verdict == "ok"


def test_reductions_that_differ_mispair(tmp_path):
    ranks = ({"ops": [op("all_reduce", ring_id=0, reduce_type=kind)]} for kind in (0, 1))
    assert "all_reduce:max" in decide(read_folder(folder_of(tmp_path, *ranks))).faults[0].message


def test_local_operations_with_a_ring_are_compute(tmp_path):
    ops = [op("c_identity", ring_id=0), op("fused_attention", ring_id=-1)]
    program = read_folder(folder_of(tmp_path, {"ops": ops}, {}))
    assert [one.op for one in program.ops()[0]] == ["compute", "compute"]


def test_a_sequential_executor_launches_as_listed(tmp_path):
    assert (
        read_folder(folder_of(tmp_path, {"sequential": True, "ops": [op("scale")]})).order
        == "listed"
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rank": 1}, "is named for rank 0"),
        ({"format": "pipeproof.paddle-ops/2"}, "format"),
        ({"ring": {}}, "unknown field `ring`"),
        ({"ops": 3}, "Expected `array`"),
        ({"rings": {"0": [0, 0]}}, "lists a rank twice"),
        ({"rings": {"0": [0, 1, 2]}}, "rank2.json is missing"),
        ({"rings": {"0": [1]}, "ops": [op(ring_id=0)]}, "rank 0 is not a member"),
        ({"rings": {"0": []}, "ops": [op(ring_id=0)]}, "ring 0"),
        ({"sizes": {"g": -1}}, "sizes"),
        ({"ops": [{"type": "cast"}]}, "missing required field `inputs`"),
        ({"ops": [op(ring_id=7)]}, "uses ring 7"),
        ({"ops": [op()]}, "has no ring_id"),
        ({"ops": [op("send_v2", ring_id=0)]}, "has no peer"),
        ({"ops": [op("send_v2", ring_id=0, peer=2)]}, "peer 2 is no index into ring 0"),
        ({"ops": [op("c_broadcast", ring_id=0, root=-1)]}, "root -1 is no index"),
    ],
)
def test_a_wrong_file_is_refused_by_name(fields, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_folder(folder_of(tmp_path, fields, {}))


def test_a_wrong_folder_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="did you mean its folder 'after'"):
        read_folder(PADDLE / "dp2-s2-amp-clip")
    with pytest.raises(InputError, match="hold no operations"):
        read_folder(folder_of(tmp_path, {}, {}))
    (tmp_path / "rank1.json").rename(tmp_path / "rank2.json")
    with pytest.raises(InputError, match=r"rank1\.json is missing, though rank2\.json is there"):
        read_folder(tmp_path)
    (tmp_path / "rank2.json").rename(tmp_path / "rank00.json")
    with pytest.raises(InputError, match="a second file for rank 0"):
        read_folder(tmp_path)
