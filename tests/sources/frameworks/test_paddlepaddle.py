import json
from pathlib import Path

import pytest

from pipeproof.check.schedule import faults_of
from pipeproof.commands.check import check
from pipeproof.commands.sweep import sweep
from pipeproof.core.actions import COMPUTE
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.sources.frameworks.paddlepaddle import plan_of_jobs
from pipeproof.sources.schedule_csv import read_plan

DATA = Path(__file__).parents[2] / "data" / "paddle"
LISTS = [json.loads(line) for line in (DATA / "job-lists.jsonl").read_text().splitlines()]
CURRENT = [entry for entry in LISTS if entry["paddle"] == "3.3.1"]


def stored(schedule, p, m, v=1):
    entry = {(e["schedule"], e["p"], e["m"], e["v"]): e for e in CURRENT}[schedule, p, m, v]
    jobs = [[job.split(":") for job in row.split()] for row in entry["ranks"]]
    return plan_of_jobs([[(name, int(j)) for name, j in row] for row in jobs], Size(p, m, v))


def test_separate_jobs_keep_their_places():
    order = " ".join(map(str, stored("1F1B", 2, 2).cells(1)))
    assert order == "1RECV_F0 1F0 1B0 1RECV_F1 1SEND_B0 1F1 1B1 1SEND_B1"
    assert not stored("FThenB", 2, 2).has_transfers


def test_chunks_become_stages():
    plan, expected = stored("VPP", 2, 3, 2), read_plan(DATA / "VPP_2_2_3.csv")
    assert [cell for cell in plan.cells(1) if cell.kind in COMPUTE] == expected.cells(1)
    assert faults_of(lower(plan, "VPP", Settings(machine="paddle")))[0].kind == "mispaired"


def test_an_unknown_job_is_no_pass():
    with pytest.raises(InputError, match="'sideways' is not supported"):
        plan_of_jobs([[("sideways", 0)]], Size(1, 1))


class TestLive:
    @pytest.fixture(autouse=True)
    def _installed(self):
        if pytest.importorskip("paddle").__version__ < "3.3":
            pytest.skip("written for the current release")

    @pytest.mark.parametrize("name", ["FThenB", "1F1B", "Eager1F1B", "ZBH1", "VPP"])
    def test_safe_on_its_own_streams(self, name):
        assert check(f"paddle:{name}", Settings(4, 8)).verdict == "ok"

    def test_a_size_that_only_some_ranks_refuse(self):
        (fault,) = check("paddle:Eager1F1B", Settings(4, 4)).faults
        assert (fault.kind, fault.ranks) == ("refused", (0, 1))
        assert "on ranks 0, 1 only" in fault.message and fault.steps[-1].rank == 2

    def test_a_sweep_that_only_finds_refusals_names_its_machine(self):
        result = sweep("paddle:Eager1F1B", Settings(), [4], [4, 8], None)
        assert (result.faults[0].kind, result.machine) == ("refused", "paddle-overlap")

    def test_a_crash_is_the_frameworks(self):
        (fault,) = check("paddle:ZBVPP", Settings(2, 2)).faults
        assert "fails in its own code" in fault.message and "AttributeError" in fault.message
        assert fault.steps[0].place.file.endswith("pipeline_zero_bubble.py")

    def test_split_backward(self):
        plain, split = (
            check("paddle:VPP", Settings(2, 2, options={"split_backward": on})) for on in "01"
        )
        assert split.verdict == "ok" and split.operations == plain.operations + 8

    @pytest.mark.parametrize(
        ("switch", "words"),
        [("enable_backward_forward_overlap", "2.6.2"), ("enable_send_recv_overlap", "--machine")],
    )
    def test_a_switch_is_never_ignored(self, switch, words):
        with pytest.raises(InputError, match=words):
            check("paddle:1F1B", Settings(2, 2, options={switch: "true"}))
