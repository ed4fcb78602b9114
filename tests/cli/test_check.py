import json
import shlex
import subprocess
import sys

import pytest

from pipeproof.check import listed
from pipeproof.cli.main import main
from pipeproof.commands import check as command
from tests.building import DATA


@pytest.fixture
def pipeproof(capsys, monkeypatch):
    monkeypatch.chdir(DATA)

    def call(line):
        with pytest.raises(SystemExit) as leaving:
            main(shlex.split(line))
        return leaving.value.code, *capsys.readouterr()

    return call


def test_a_hang_is_explained_with_remedies_that_hold(pipeproof):
    hanging = "check 1f1b --pp 2 --microbatches 2 --comms adjacent"
    status, out, _ = pipeproof(hanging)
    assert status == 1
    assert out.startswith("deadlock: 1f1b, pp=2, microbatches=2, comms=adjacent, machine=nccl\n")
    assert "it does not hang with --buffer 1." in out
    remedies = out.split("Safe with: ")[1].split(".\n")[0].replace("or ", "").split(", ")
    assert {"--comms fused", "--machine paddle"} <= set(remedies)
    assert [pipeproof(f"{hanging} {remedy}")[0] for remedy in remedies] == [0] * len(remedies)


def test_no_remedy_is_named_where_none_helps(pipeproof):
    status, out, _ = pipeproof("check paddle/VPP_4_3_5.csv --comms adjacent")
    assert (status, "Safe with" in out, "--buffer" in out) == (1, False, False)
    assert "[paddle/VPP_4_3_5.csv, row " in out


@pytest.mark.parametrize(
    ("arguments", "kind", "peaks"),
    [
        ("torch/DualPipeV_3_2_6_compute_only.csv --machine blocking", None, [7, 7, 7]),
        ("torch/ZBVZeroBubble-defer_2_2_3_compute_comms.csv --machine gloo", "mispaired", [4, 4]),
        ("torch/ZBVZeroBubble-defer_2_2_3_compute_comms.csv", "deadlock", [4, 4]),
        ("torch/LoopedBFS-defer_3_2_3_compute_comms.csv", None, [6, 6, 6]),
        ("torch/LoopedBFS-defer_3_2_3_compute_comms.csv --machine nccl-eager", "deadlock", [6] * 3),
        ("torch/1F1B_2_1_4_compute_only.csv", "incomplete", None),
        ("paddle/VPP_2_2_3.csv --comms adjacent --machine paddle-overlap", "mispaired", [5, 3]),
        ("programs/moved-transfers-0.csv --machine paddle", "deadlock", [3, 2, 1]),
        ("programs/moved-transfers-0.csv --machine paddle-overlap", None, [3, 2, 1]),
        ("programs/moved-transfers-1.csv --machine paddle-overlap", "deadlock", [3, 2, 1]),
        ("programs/crossed-sends.json --buffer 1", None, None),
        ("eager-1f1b --pp 4 --microbatches 5", "refused", None),
    ],
)
def test_json(pipeproof, arguments, kind, peaks):
    status, out, _ = pipeproof(f"check {arguments} --json")
    answer = json.loads(out)
    assert (status, answer["verdict"]) == ((1, "fault") if kind else (0, "ok"))
    assert [fault["kind"] for fault in answer["faults"]][:1] == ([kind] if kind else [])
    assert answer["peak_activations"] == peaks


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("1f1b", "give --pp and --microbatches"),
        ("1f1v --pp 2 --microbatches 2", "did you mean '1f1b'"),
        ("1f1b --pp 0 --microbatches 2", "--pp"),
        ("1f1b --pp 1000000000 --microbatches 2", "limit"),
        ("1f1b --pp 9000 --microbatches 9000", "limit"),
        ("1f1b --pp 2 --microbatches 2 --machine ncl", "did you mean 'nccl'"),
        ("1f1b --pp 2 --microbatches 2 --comms fuse", "did you mean 'fused'"),
        ("1f1b --pp 2 --microbatches 2 --buffer -1", "at least 0"),
        ("1f1b --pp 2 --microbatches 2 --order any", "is for graph programs"),
        ("1f1b --pp 2 --microbatches 2 --option a=b", "not a framework's"),
        ("1f1b --pp 2 --microbatches 2 --forward-time nan", "finite numbers"),
        ("1f1b --pp 2 --microbatches 2 --forward-time fast", "takes numbers"),
        ("1f1b --pp 2..3 --microbatches 2 --timeline", "for one size"),
        ("programs/crossed-sends.json --machine nccl", "--machine cannot apply"),
        ("programs/crossed-sends.json --comms fused", "--comms cannot apply"),
        ("programs/crossed-sends.json --dp 2", "cannot apply"),
        ("programs/crossed-sends.json --message-bytes 4", "has no stages"),
        ("programs/moved-transfers-0.csv --comms torch", "places its own transfers"),
        ("programs/moved-transfers-0.csv --pp 4", "has pp=3"),
        ("nowhere.csv", "nowhere.csv: cannot read it"),
        ("no/where", "no such file or folder"),
        ("paddle/job-lists.jsonl", "cannot tell what this is"),
        ("pytorch:1F1B", "did you mean 'torch'"),
        ("''", "unknown model"),
    ],
)
def test_a_wrong_call_gets_one_message(pipeproof, arguments, cause):
    status, out, err = pipeproof(f"check {arguments} --json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_large_schedule_gets_details_on_request(pipeproof, monkeypatch):
    monkeypatch.setattr(command, "DETAILED_OPERATIONS", 10)
    line = "check 1f1b --pp 2 --microbatches 4"
    assert "Add --details" in pipeproof(line)[1]
    assert "Step time 15" in pipeproof(f"{line} --details")[1]
    assert "(1 KiB)" in pipeproof(f"{line} --message-bytes 1KiB")[1]


def test_an_answer_that_is_not_confirmed_is_unknown(pipeproof, monkeypatch):
    monkeypatch.setattr(listed, "flaw_in", lambda *certificate: "a stream is out of order")
    status, out, _ = pipeproof("check 1f1b --pp 2 --microbatches 2 --json")
    assert (status, json.loads(out)["verdict"]) == (3, "unknown")


def test_a_bug_is_neither_a_pass_nor_a_fault(pipeproof, monkeypatch):
    monkeypatch.setattr(command, "build_graph", lambda program: 1 / 0)
    status, _, err = pipeproof("check 1f1b --pp 2 --microbatches 2")
    assert (status, "bug in pipeproof" in err) == (3, True)


def test_control_characters_in_names_do_not_reach_the_terminal(pipeproof, tmp_path):
    send = {"op": "send", "peer": 1, "data": "\x1b[2J\nok"}
    content = {"format": "pipeproof.program/1", "ranks": [[send], []]}
    (tmp_path / "p.json").write_text(json.dumps(content))
    _, out, _ = pipeproof(f"check {tmp_path}/p.json")
    assert "\\x1b[2J\\nok" in out
    assert "\x1b" not in out


def test_a_small_check_loads_nothing_heavy():
    call = [sys.executable, "-X", "importtime", "-m", "pipeproof", "check"]
    done = subprocess.run(
        [*call, DATA / "paddle/VPP_4_2_8.csv"], capture_output=True, text=True, check=True
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {
        "torch",
        "z3",
        "scipy",
        "jinja2",
        "hypothesis",
        "rich",
        "psutil",
        "msgspec",
    }


def test_numpy_is_not_imported_before_its_threads_are_limited():
    code = "import sys, pipeproof.cli.main; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
