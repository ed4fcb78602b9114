import json

import pytest

from tests.gate.scratch import DATA

ONE = ("--pp", "4", "--microbatches", "8")
ZBV = str(DATA / "torch/ZBVZeroBubble_2_2_3_compute_comms.csv")
DEFERRED = str(DATA / "torch/ZBVZeroBubble-defer_2_2_3_compute_comms.csv")
LOOPED = str(DATA / "torch/LoopedBFS_2_2_2_compute_only.csv")
SAFE, RACY = (str(DATA / f"programs/flag-sync-{name}.json") for name in ("ordered", "races"))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("1f1b", "eager-1f1b", *ONE), 1, "rank 0 peak 4 -> 7"),
        (("eager-1f1b", "1f1b", *ONE), 0, "rank 0 peak 7 -> 4"),
        (("1f1b", "eager-1f1b"), 1, "now refused at pp=2, microbatches=2"),
        (("1f1b", "1f1b", "--after-comms", "adjacent"), 1, "now hangs at pp=2, microbatches=2"),
        (("1f1b", "1f1b", "--comms", "adjacent"), 1, "deadlock: 1f1b"),
        (("1f1b", "fthenb", *ONE, "--activation-bytes", "1GiB"), 1, "memory 1 GiB -> 8 GiB"),
        (("1f1b", "interleaved-1f1b", *ONE), 1, "chunks differ"),
        (("eager-1f1b", "1f1b", "--pp", "4", "--microbatches", "2"), 3, "nothing was compared"),
        (("zb-v", ZBV), 0, "Nothing moved"),
        ((ZBV, DEFERRED, "--machine", "gloo"), 1, "now mispairs messages"),
        ((SAFE, RACY), 1, "worse"),
        ((RACY, SAFE), 0, "better"),
        ((ZBV, LOOPED), 2, "only schedules of one size"),
        ((ZBV, "zb-v", *ONE), 2, "leave the sizes out"),
        (("1f1b", "1f2b"), 2, "did you mean '1f1b'?"),
    ],
)
def test_diff(repo, arguments, status, words):
    ran = repo.run("diff", *arguments)
    assert (ran.status, words in ran.out + ran.err) == (status, True), ran


def test_json_holds_both_sides(repo):
    result = json.loads(repo.run("diff", "1f1b", "eager-1f1b", *ONE, "--json").out)
    peaks = [result[side]["points"][0]["peak_activations"] for side in ("before", "after")]
    assert peaks == [[4, 3, 2, 1], [7, 5, 3, 1]]


def test_revisions_are_judged_with_their_own_files_and_todays_data(repo):
    repo.model("FACTOR * (pp - rank - 1) + ONE")
    repo.write(
        "schedule.py",
        "from helper import FACTOR\nONE = int(open('data/one').read())\n"
        + repo.read("schedule.py"),
    )
    repo.write("helper.py", "FACTOR = 1")
    repo.write(".gitignore", "data/")
    repo.write("data/one", "1")
    repo.commit()
    repo.write("helper.py", "FACTOR = 2")
    repo.git("commit", "-qam", "Hold more")
    repo.write("helper.py", "FACTOR = 1")
    before = repo.files()
    size = ["schedule.py", "--pp", "2", "--microbatches", "4", "--comms", "torch", "--revisions"]
    ran = repo.run("diff", *size, "HEAD~..HEAD")
    assert (ran.status, "rank 0 peak 2 -> 3" in ran.out) == (1, True)
    assert "rank 0 peak 3 -> 2" in repo.run("diff", *size, "HEAD").out
    assert repo.files() == before
    size[0] = str(repo.root / "schedule.py")
    assert "reads today's" in repo.run("diff", *size, "HEAD").err
    assert [repo.run("diff", *size, wrong).status for wrong in ("no", "HEAD...HEAD")] == [2, 2]


@pytest.mark.parametrize("subject", ["schedule.py", "1f1b"])
def test_a_subject_that_is_in_no_revision_is_not_compared_with_itself(repo, subject):
    repo.write("README", "")
    repo.commit()
    repo.model()
    ran = repo.run("diff", subject, *ONE, "--revisions", "HEAD")
    assert (ran.status, "compared with itself" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"order": "listed"}, "own order changed from any to listed"),
        ({"buffer": 4}, "own buffer changed from 0 to 4"),
        ({"sizes": {}}, "no longer have sizes"),
    ],
)
def test_a_program_that_picks_easier_terms_is_worse(repo, change, words):
    ops = [{"op": "compute", "writes": ["x"]}, {"op": "compute", "reads": ["x"]}]
    program = {"format": "pipeproof.program/1", "order": "any", "sizes": {"x": 8}, "ranks": [ops]}
    repo.write("a.json", json.dumps(program))
    repo.write("b.json", json.dumps(program | change))
    ran = repo.run("diff", "a.json", "b.json")
    assert (ran.status, words in ran.out) == (1, True)
