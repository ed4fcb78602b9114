"""Ctrl-C, a kill, a full disk and two gates at once leave no process and no half-written file."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.gate.scratch import SPEC

GATE = [sys.executable, "-m", "pipeproof", "gate"]

STALLS = """\
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
with open("pids.tmp", "w") as file:
    file.write(f"{os.getpid()} {child.pid}")
os.rename("pids.tmp", "pids")
time.sleep(600)
"""


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_gate_that_is_stopped_leaves_nothing_behind(repo, number):
    repo.gated()
    repo.write("schedule.py", STALLS)
    before = repo.files()
    with subprocess.Popen(
        [*GATE, "--update"],
        stderr=subprocess.PIPE,
        text=True,
        # A suite that was started in the background hands down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(Path("pids").exists)
        process.send_signal(number)
        _, errors = process.communicate(timeout=120)
    pids = list(map(int, repo.read("pids").split()))
    eventually(lambda: all(map(ended, pids)))
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert "Traceback" not in errors
    Path("pids").unlink()
    assert repo.files() == before


def test_a_claim_that_stalls_is_unknown(repo):
    repo.write("schedule.py", "while True:\n    pass\n")
    repo.write("specs/mine.toml", SPEC)
    children = set(psutil.Process().children())
    ran = repo.run("gate", "--claim-seconds", "0.5")
    assert ran.status == 3
    assert "undecided after 0.5 s" in ran.out
    assert set(psutil.Process().children()) <= children
    assert not Path("reports").exists()


def test_a_worker_that_dies_costs_its_own_claim_only(repo):
    repo.write("schedule.py", "import os\nos._exit(0)\n")
    repo.write("specs/mine.toml", SPEC)
    repo.write("specs/other.toml", SPEC.replace("../schedule.py", "1f1b"))
    ran = repo.run("gate", "--json", "--update", "--jobs", "1")
    assert ran.status == 3
    assert [claim["verdict"] for claim in json.loads(ran.out)["claims"]] == ["unknown", "ok"]
    assert not Path("specs/baseline.json").exists()


def test_a_full_disk_leaves_every_file_whole(repo, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    repo.gated()
    repo.model("2 * (pp - rank) - 1")
    before = repo.files()
    monkeypatch.setattr(os, "fsync", full)
    for arguments, file in ((["--update", "--junit", "j.xml"], "baseline.json"), ([], "proofs.md")):
        ran = repo.run("gate", *arguments)
        assert ran.status == 2
        assert f"{file}: cannot write it: No space left on device" in ran.err
        assert repo.files() == before


def test_two_gates_at_once_lose_no_update(repo):
    # Each model waits for the other to have started, so both gates read the same old baseline.
    meeting = "import os, time\nopen('{0}', 'w').close()\nwhile not os.path.exists('{1}'):\n"
    for mine, other in ("ab", "ba"):
        model = repo.read(repo.model(name=f"{mine}.py"))
        repo.write(f"{mine}.py", meeting.format(mine, other) + "    time.sleep(0.01)\n" + model)
        repo.write(f"specs/{mine}.toml", SPEC.replace("schedule.py", f"{mine}.py"))
    gates = [subprocess.Popen([*GATE, "--update", f"specs/{name}.toml"]) for name in "ab"]
    assert [process.wait(300) for process in gates] == [0, 0]
    assert list(json.loads(repo.read("specs/baseline.json"))["specs"]) == ["a.toml", "b.toml"]
    assert not list(repo.root.rglob("*.tmp"))
