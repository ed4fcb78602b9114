"""The exporter and the model of the dependency pass, against live Paddle programs."""

import json
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from conformance.releases import ROOT, output_under
from pipeproof.races.decide import decide
from pipeproof.races.memory import worst_memory
from pipeproof.repair.rules import apply_pass, insertions
from pipeproof.sources.paddle_files import read_op_lists
from pipeproof.sources.paddle_ops import program_of
from pipeproof.sources.pass_file import load_pass

if find_spec("paddle") is None:
    pytest.skip("could not import 'paddle'", allow_module_level=True)

BUILDER = "conformance.paddle_rank"


def run_python(*arguments):
    subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True)


def meaning(op_list):
    return [(op.type, op.inputs, op.outputs, op.stream, op.scope) for op in op_list.ops]


def test_a_program_of_the_installed_release_is_exported_whole(tmp_path):
    # Paddle 3's own pass raises on any all_reduce, so the export stops short of it.
    settings = json.dumps({"stage": 2, "amp": True, "apply_pass": False})
    for rank in "01":
        run_python("-m", BUILDER, str(tmp_path), rank, settings)
    lists = read_op_lists(tmp_path / "before")
    program = program_of(lists)

    assert [op_list.rank for op_list in lists] == [0, 1]
    assert {op.root for op in lists[0].ops if op.ring is not None} == {0, 1, None}
    assert lists[0].sizes["linear_0.w_0"] == 8 * 16 * 4
    assert lists[0].sizes["linear_0.w_0.cast_fp16"] == 8 * 16 * 2
    assert decide(program).verdict == "ok"
    assert decide(replace(program, order="any")).verdict == "fault"
    memory = worst_memory(program)
    assert all(map(int.__gt__, memory.peak_bytes, memory.listed_bytes))
    rules = [one.rule.name for one in insertions(load_pass("paddle"), lists[0])]
    assert rules == ["check_finite_dep", "amp_flag_sync_dep", "optimizer_order_dep"]


@pytest.mark.parametrize(
    "settings",
    [
        {"stage": 0, "amp": True, "clip": True},
        {"stage": 1, "amp": True, "clip": True},
        {"stage": 2, "clip": True, "overlap": True},
        {"stage": 3, "amp": True},
    ],
    ids=str,
)
def test_the_model_inserts_what_paddles_own_pass_does(settings, tmp_path):
    for rank in "01":
        output_under("paddlepaddle==2.6.2", BUILDER, str(tmp_path), rank, json.dumps(settings))
    before, after = (read_op_lists(tmp_path / name) for name in ("before", "after"))

    ours = [apply_pass(load_pass("paddle"), op_list) for op_list in before]

    assert list(map(meaning, ours)) == list(map(meaning, after))
    assert (meaning(before[0]) != meaning(after[0])) == (settings["stage"] > 0)
    streams = {op.stream for op in after[0].ops}
    assert ("flags_sync_stream" in streams) == bool(settings["stage"] and settings.get("amp"))
    assert decide(program_of(after)).verdict == "ok"


def test_open_dimensions_and_the_newer_kind_of_program(tmp_path):
    script = f"""
import os
os.environ["FLAGS_enable_pir_api"] = "0"
import paddle, pytest
from pipeproof.core.errors import InputError
from pipeproof.paddle_export import export_program
paddle.enable_static()
program = paddle.static.Program()
with paddle.static.program_guard(program):
    paddle.scale(paddle.static.data("x", [-1, 8], "float32"), 2.0)
export_program(program, {str(tmp_path / "open")!r})
export_program(program, {str(tmp_path / "fixed")!r}, batch_size=3, sequential=True)
with pytest.raises(InputError, match="FLAGS_enable_pir_api=0"):
    export_program(paddle.pir.Program(), {str(tmp_path / "refused")!r})
"""
    run_python("-c", script)
    [open_], [fixed] = (read_op_lists(tmp_path / name) for name in ("open", "fixed"))
    assert "x" not in open_.sizes
    assert (fixed.sizes["x"], fixed.sequential) == (3 * 8 * 4, True)
