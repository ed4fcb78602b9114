import json
import shutil
from pathlib import Path

import pytest

from tests.gate.scratch import SPEC

RUN = '[[claim]]\nsubject = "1f1b"\nholds = "same-losses"\nsizes = { pp = 2, microbatches = 2 }\n'


def test_from_init_to_a_harmful_change(repo):
    repo.model(name="train/schedule.py")
    repo.commit()
    assert repo.run("init").status == 0
    assert 'sizes = "all"' in repo.read("specs/schedule.toml")
    assert repo.run("gate").status == 0
    assert repo.run("gate", "--update").status == 0
    repo.commit()
    assert repo.run("gate", "--require-baseline").status == 0
    assert repo.git("status", "--porcelain") == ""

    repo.edit("train/schedule.py", "return pp - rank", "return 3 * (pp - rank) - 2")
    ran = repo.run("gate", "--annotations", "../annotations.txt")
    assert ran.status == 1
    assert "FAIL specs/schedule.toml:4" in ran.out
    assert "train/schedule.py:5: now hangs at pp=2, microbatches=4; rank 0 peak 4 -> 8" in ran.out
    assert "deadlock: ../train/schedule.py, pp=2, microbatches=4" in ran.out
    assert "cannot finish before" in ran.out
    assert repo.read("../annotations.txt").startswith("::error file=train/schedule.py,line=5,")

    repo.git("checkout", "train")
    assert repo.run("gate").status == 0
    assert repo.git("status", "--porcelain") == ""


def test_committed_files_do_not_depend_on_where_the_gate_runs(repo, monkeypatch, tmp_path):
    repo.gated()
    clone = shutil.copytree(
        repo.root, tmp_path / "elsewhere", ignore=lambda *_: [".pipeproof-cache"]
    )
    committed = [clone / "specs/baseline.json", clone / "reports/proofs.md"]
    stamps = [path.stat().st_mtime_ns for path in committed]
    monkeypatch.chdir(tmp_path)
    ran = repo.run("gate", "--update", str(clone / "specs"), "--reports", str(clone / "reports"))
    assert ran.status == 0
    assert [path.stat().st_mtime_ns for path in committed] == stamps


def test_part_of_the_specs_leaves_the_reports_alone(repo):
    repo.gated()
    repo.write("specs/other.toml", SPEC)
    before = repo.read("reports/proofs.md")
    for arguments in (["specs/other.toml"], ["--no-runs"], ["--no-reports"]):
        assert repo.run("gate", *arguments).status == 0
        assert repo.read("reports/proofs.md") == before
    assert repo.run("gate", "specs").status == 0
    assert "## other" in repo.read("reports/proofs.md")


def test_a_report_of_the_users_own_is_not_overwritten(repo):
    repo.gated()
    repo.write("reports/proofs.md", "My notes")
    ran = repo.run("gate")
    assert (ran.status, repo.read("reports/proofs.md")) == (2, "My notes")


def test_a_gate_that_checks_nothing_never_passes(repo):
    assert "pipeproof init" in repo.run("gate").err
    Path("specs").mkdir()
    assert repo.run("gate").status == 2
    repo.write("specs/runs.toml", RUN)
    ran = repo.run("gate", "--no-runs")
    assert ran.status == 1
    assert "No claim was checked" in ran.out


def test_a_solver_that_runs_out_of_time_is_never_a_pass(repo):
    claim = (
        '[[claim]]\nsubject = "zb-v"\n{} = "deadlock-free"\nsizes = "all"\nsolver_seconds = 1e-6\n'
    )
    repo.write("specs/a.toml", claim.format("holds") + claim.format("fails"))
    ran = repo.run("gate", "--json")
    assert ran.status == 3
    assert [claim["verdict"] for claim in json.loads(ran.out)["claims"]] == ["unknown"] * 2


def test_a_broken_subject_replaces_the_outputs_of_an_earlier_pass(repo):
    repo.gated()
    outputs = [
        "--junit",
        "j.xml",
        "--markdown",
        "s.md",
        "--annotations",
        "a.txt",
        "--html",
        "p.html",
    ]
    assert repo.run("gate", *outputs).status == 0
    repo.edit("schedule.py", "pp - rank", "pp - rnak")
    ran = repo.run("gate", *outputs)
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith("error: schedule.py:5: ")
    assert "specs/mine.toml:3" in ran.err
    assert 'failures="1"' in repo.read("j.xml")
    assert "rnak" in repo.read("s.md") and "rnak" in repo.read("p.html")
    assert repo.read("a.txt").startswith("::error file=schedule.py,line=5,")


def test_what_a_subject_prints_stays_out_of_the_json(repo):
    repo.model()
    repo.write("schedule.py", "import os\nos.write(1, b'hello')\n" + repo.read("schedule.py"))
    repo.write("specs/mine.toml", SPEC)
    assert json.loads(repo.run("gate", "--json").out)["verdict"] == "ok"


@pytest.mark.parametrize("flags", [("--jobs", "0"), ("--claim-seconds", "nan"), ("nowhere",)])
def test_a_wrong_call(repo, flags):
    repo.model()
    repo.write("specs/mine.toml", SPEC)
    assert repo.run("gate", *flags).status == 2


def test_runs_are_compared_and_their_figures_rewritten_only_on_update(repo):
    repo.copy("torch/ZBVZeroBubble-defer_2_2_3_compute_comms.csv", "deferred.csv")
    swapped = '[[claim]]\nsubject = "../deferred.csv"\nholds = "same-losses"\nmachines = "gloo"\n'
    repo.write("specs/runs.toml", RUN + swapped)
    good, bad = json.loads(repo.run("gate", "--json").out)["claims"]
    assert (good["verdict"], bad["verdict"]) == ("ok", "fault")
    assert good["finding"]["runs"][0]["runs"][0]["comparisons"]

    repo.write("specs/runs.toml", RUN)
    report = "reports/loss-equivalence.md"
    assert repo.run("gate", "--update").status == 0
    measured = repo.read(report)
    assert "| bitwise (" in measured and "acted out on gloo" in measured
    repo.edit(report, "| bitwise (", "| as on another machine |")
    assert "1 from the cache" in repo.run("gate").out
    assert "as on another machine" in repo.read(report)
    baseline = repo.read("specs/baseline.json")
    repo.write("specs/proof.toml", SPEC.replace("../schedule.py", "1f1b"))
    assert repo.run("gate", "--update", "--no-runs").status == 0
    assert (
        json.loads(baseline)["specs"].items()
        < json.loads(repo.read("specs/baseline.json"))["specs"].items()
    )
    assert repo.run("gate", "--update").status == 0
    assert repo.read(report) == measured
