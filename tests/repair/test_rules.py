from dataclasses import replace

import pytest

from pipeproof.core.errors import InputError
from pipeproof.core.op_lists import OpList, PaddleOp
from pipeproof.repair.rules import apply_pass, insertions
from pipeproof.sources.paddle_files import read_op_lists
from pipeproof.sources.pass_file import load_pass, load_sharded_step
from tests.building import DATA

REAL = sorted(path.parent for path in DATA.glob("paddle/*/before"))
PADDLE = load_pass("paddle")
SHARDED = {"scope": "/auto_parallel/data_parallel", "ring": 1}


def meaning(op_list):
    return [replace(op, place=None, attributes=op.attributes.get("op_role")) for op in op_list.ops]


def in_place(op_type, name, **fields):
    return PaddleOp(op_type, {"x": [name]}, {"out": [name]}, **fields)


def added(*ops):
    found = insertions(PADDLE, OpList(0, ops, {1: (0, 1)}))
    return [(one.rule.name, *one.nop.reads, *one.nop.writes, one.position) for one in found]


@pytest.mark.parametrize("folder", REAL, ids=lambda folder: folder.name)
def test_it_inserts_exactly_what_paddle_did(folder):
    before, after = (read_op_lists(folder / name) for name in ("before", "after"))
    assert [meaning(apply_pass(PADDLE, one)) for one in before] == list(map(meaning, after))
    assert not any(insertions(PADDLE, one) for one in after)


def test_it_does_nothing_in_sequential_mode_or_without_sharding():
    setting = {"stage": 1, "amp": "direct", "clip": True, "average": False}
    sharded = load_sharded_step().op_list(setting, [0, 0], 0, 2)
    plain = replace(sharded, ops=tuple(op for op in sharded.ops if op.type != "c_broadcast"))
    assert len(insertions(PADDLE, sharded)) == 4
    for op_list in (plain, replace(sharded, sequential=True)):
        assert apply_pass(PADDLE, op_list) == op_list


def test_it_knows_the_names_of_paddle_3():
    def sync(name, scope):
        return in_place(
            "all_reduce", name, ring=1, reduction="sum", scope=f"/auto_parallel/{scope}"
        )

    assert added(
        in_place("reduce", "g", root=0, reduction="avg", **SHARDED),
        in_place("reduce_sum", "local", scope=SHARDED["scope"]),
        sync("flag", "amp_flag_synchronization"),
        sync("norm", "global_norm_synchronization"),
    ) == [("amp_flag_sync_dep", "g", "flag", 2), ("global_norm_sync_dep", "flag", "norm", 3)]


def test_every_finite_check_follows_what_precedes_the_first():
    check = PaddleOp("check_finite_and_unscale", {"Scale": ["scale"]}, {"FoundInfinite": ["flag"]})
    backward = PaddleOp("matmul_grad", {}, {"Y@GRAD": ["dy"], "X@GRAD": ["dx"]})
    reduce = in_place("c_reduce_sum", "dy", root=0, **SHARDED)
    assert added(backward, reduce, check, check) == [
        ("check_finite_dep", "dx", "scale", 2),
        ("check_finite_dep", "dx", "scale", 3),
    ]


def test_a_missing_slot_is_named():
    with pytest.raises(InputError, match=r"optimizer_order_dep needs .* 'ParamOut' of 'sgd'"):
        added(in_place("c_broadcast", "w", root=0, **SHARDED), PaddleOp("sgd"), PaddleOp("sgd"))


def test_the_averaging_nop_follows_only_the_reduces_of_other_owners():
    ops = tuple(in_place("c_reduce_avg", f"g{root}", root=root, **SHARDED) for root in (1, 0))
    after = apply_pass(load_pass("paddle-averaging"), OpList(0, ops, {1: (0, 1)}))
    assert [(op.type, *op.writes) for op in after.ops] == [
        ("c_reduce_avg", "g1"),
        ("nop", "g1"),
        ("c_reduce_avg", "g0"),
    ]
