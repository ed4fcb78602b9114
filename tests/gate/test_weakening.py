"""Changes after which every claim is still met, though less is known or more memory is needed."""

import json
import shutil
from pathlib import Path

import pytest

from pipeproof.core.errors import InputError
from pipeproof.gate.accepted_sizes import change_of_peak
from pipeproof.gate.terms import changes_of_terms
from tests.gate.scratch import DATA, PROJECT, SPEC

BASELINE = "specs/baseline.json"
PEAK = 'subject = "../schedule.py"\n[[claim]]\nholds = "peak-activations"\nsizes = "all"\n'
SLOTS = """\
from pipeproof.model import slot_model
model = slot_model(
    "mine",
    forward=lambda microbatch: 2 * microbatch,
    backward=lambda pp, rank, microbatch: 2 * (microbatch + pp - rank) - 1,
)
"""
PROGRAM = {
    "format": "pipeproof.program/1",
    "order": "any",
    "sizes": {"hidden": 100, "loss": 10},
    "ranks": 2 * [[{"op": "collective", "kind": "sum", "data": "x", "writes": ["hidden", "loss"]}]],
}


def recorded(repo, spec):
    repo.write("specs/mine.toml", spec)
    assert repo.run("gate", "--update").status == 0


def fails_until_accepted(repo, words, *paths):
    ran = repo.run("gate", *paths)
    assert ran.status == 1
    assert words in " ".join(ran.out.split())
    assert repo.run("gate", "--update", *paths).status == 0
    assert repo.run("gate", "--require-baseline", *paths).status == 0


@pytest.mark.parametrize("budget", ["", 'at_most = "pp + 1"\n'])
def test_a_peak_that_grows_only_at_large_sizes(repo, budget):
    repo.model()
    recorded(repo, PEAK + budget)
    repo.model("pp - rank + (pp > 700 and rank == 3)")
    fails_until_accepted(repo, "rank 3 peak 698 -> 699 at pp=701, microbatches=699")


def test_a_peak_that_loses_its_formula(repo):
    repo.write("schedule.py", SLOTS)
    recorded(
        repo,
        PEAK
        + '[[claim]]\nname = "budget"\nholds = "peak-activations"\nsizes = "all"\nat_most = "pp"\n',
    )
    repo.edit("schedule.py", "pp - rank)", "pp - rank + (pp > 700) * (rank > 3))")
    ran = repo.run("gate", "--json")
    own, budget = json.loads(ran.out)["claims"]
    assert (own["verdict"], budget["verdict"]) == ("unknown", "fault")
    assert "no longer has a formula" in budget["message"]


@pytest.mark.parametrize(
    ("old", "new", "rules", "direction"),
    [
        ("pp", "pp + (chunks > 5)", [], "worse"),
        ("pp", "pp + (microbatches < pp)", ["microbatches >= pp"], None),
        ("2 * pp", "pp + pp", [], None),
        ("pp", "min(pp, 1000)", [], "better"),
        ("pp", "pp - (pp == 7) + (pp == 9)", [], "worse"),
        ("not a formula", "pp", [], "worse"),
    ],
)
def test_two_formulas(old, new, rules, direction):
    change = change_of_peak(old, new, rules)
    assert (change and change.direction) == direction


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"order": "chained"}, "own order changed from any to chained"),
        ({"order": None}, "own order changed from any to listed"),
        ({"buffer": 1}, "own buffer changed from 0 to 1"),
        ({"sizes": {"loss": 10}}, "variables with no size 0 -> 1"),
        ({"sizes": None}, "no longer have sizes"),
        ({"ranks": PROGRAM["ranks"][:1]}, "own ranks changed from 2 to 1"),
    ],
)
def test_a_program_that_asks_less_of_itself(repo, edit, words):
    repo.write("step.json", json.dumps(PROGRAM))
    recorded(repo, 'subject = "../step.json"\n[[claim]]\nholds = "deadlock-free"\n')
    repo.write("step.json", json.dumps({k: v for k, v in (PROGRAM | edit).items() if v}))
    fails_until_accepted(repo, words)


def test_what_the_spec_sets_is_not_the_subjects_to_weaken(repo):
    repo.write("step.json", json.dumps(PROGRAM))
    recorded(repo, 'subject = "../step.json"\n[[claim]]\nholds = "deadlock-free"\norder = "any"\n')
    repo.write("step.json", json.dumps(PROGRAM | {"order": "listed"}))
    assert repo.run("gate").status == 0


def test_op_lists_that_become_sequential(repo):
    shutil.copytree(DATA / "paddle/dp2-s2-amp-clip/after", "lists")
    recorded(repo, 'subject = "../lists"\n[[claim]]\nholds = "deadlock-free"\n')
    for path in Path("lists").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"sequential": True}))
    fails_until_accepted(repo, "own order changed from chained to listed")


@pytest.mark.parametrize("sizes", ['"all"', "{ pp = 2, microbatches = 4 }"])
def test_a_model_that_changes_its_comms(repo, sizes):
    repo.model()
    recorded(repo, SPEC[: SPEC.index("sizes")] + f"sizes = {sizes}\n")
    repo.model(comms="torch")
    fails_until_accepted(repo, "own comms changed from fused to torch")


@pytest.mark.parametrize("sizes", ['"all"', "{ pp = 2, microbatches = 4 }"])
def test_a_model_that_changes_its_chunks(repo, sizes):
    text = (PROJECT / "models/looped_bfs.py").read_text()
    repo.write("schedule.py", text)
    recorded(repo, SPEC[: SPEC.index("sizes")] + f"sizes = {sizes}\n")
    repo.edit("schedule.py", "chunks=None", "chunks=1")
    fails_until_accepted(repo, "no longer checked")


@pytest.mark.parametrize(
    ("old", "new", "directions"),
    [
        ({"machine": "paddle"}, {"machine": "paddle-overlap"}, ["worse"]),
        ({"comms": "torch"}, {"comms": "own"}, ["worse"]),
        ({"order": "listed", "buffer": 2}, {"order": "any", "buffer": 0}, ["other", "other"]),
        ({"numbers": True}, {"numbers": False}, ["worse"]),
        ({}, {"pairing": False}, []),
        ({}, {"order": "listed", "unsized": 3}, []),
    ],
)
def test_which_way_terms_moved(old, new, directions):
    assert [change.direction for change in changes_of_terms(old, new)] == directions


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"hiden": 100, "loss": 10}, "'hiden', which no operation .* did you mean 'hidden'"),
        ({"hidden": 1, "loss": 1, "weights": 10**9}, "'weights', which no operation"),
    ],
)
def test_a_budget_refuses_a_size_that_names_no_variable(repo, sizes, words):
    repo.write("step.json", json.dumps(PROGRAM | {"sizes": sizes}))
    with pytest.raises(InputError, match=words):
        repo.judge('subject = "step.json"\n[[claim]]\nholds = "memory"\nat_most = "50B"\n')


def test_a_deleted_spec_is_missed_when_the_others_are_named(repo):
    repo.model()
    repo.write("specs/other.toml", SPEC)
    recorded(repo, SPEC)
    assert repo.run("gate", "specs/mine.toml").status == 0
    Path("specs/other.toml").unlink()
    fails_until_accepted(repo, "specs/other.toml is in the baseline", "specs/mine.toml")


@pytest.mark.parametrize(
    ("kept", "paths"), [("mine.toml", []), ("mine.toml", ["specs/mine.toml"]), ("a/mine.toml", [])]
)
def test_a_subfolder_that_goes_with_its_baseline_is_missed(repo, kept, paths):
    repo.write(f"specs/{kept}", SPEC.replace("../schedule.py", "1f1b"))
    repo.write("specs/b/c/more.toml", SPEC.replace("../schedule.py", "1f1b"))
    assert repo.run("gate", "--update").status == 0
    assert repo.run("gate", "--update", f"specs/{kept}").status == 0
    shutil.rmtree("specs/b")
    fails_until_accepted(repo, "specs/b/c is in the baseline, but its specs are gone", *paths)


def test_the_first_format_guards_its_stated_peak_and_is_brought_up_to_date(repo):
    shutil.copytree(PROJECT / "tests/released/stored", "specs")
    first = json.loads(repo.read(BASELINE))
    ran = repo.run("gate", "--require-baseline")
    assert ran.status == 0 and "no peak formula or no terms" in " ".join(ran.out.split())

    repo.edit("specs/mine.py", "pp - rank)", "pp - rank + (pp > 9))")
    repo.edit("specs/claims.toml", "pp - rank,", "pp - rank + (pp > 9),")
    assert "at pp=10, microbatches=2" in repo.run("gate").out
    repo.edit("specs/mine.py", " + (pp > 9)", "")
    repo.edit("specs/claims.toml", " + (pp > 9)", "")

    assert repo.run("gate", "--update").status == 0
    second = json.loads(repo.read(BASELINE))
    assert second["format"] == "pipeproof.baseline/2"
    for name, entry in first["specs"]["claims.toml"].items():
        assert entry.items() <= second["specs"]["claims.toml"][name].items()
    assert "no terms" not in repo.run("gate").out
