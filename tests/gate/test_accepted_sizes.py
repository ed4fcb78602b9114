"""A claim on all sizes, when the model's rules keep some out."""

import pytest

from pipeproof.gate.accepted_sizes import change_of_rules

SPEC = 'subject = "../schedule.py"\n[[claim]]\nholds = "deadlock-free"\nsizes = "all"\n'


def write_model(repo, rule, warmup="pp - rank"):
    repo.model(warmup)
    repo.edit(
        "schedule.py", "comms=", f"requires={{'it': lambda pp, microbatches: {rule}}}, comms="
    )


def record(repo, rule):
    write_model(repo, rule)
    repo.write("specs/mine.toml", SPEC)
    assert repo.run("gate", "--update").status == 0


def test_a_model_for_large_sizes_is_followed_too(repo):
    record(repo, "pp >= 16")
    write_model(repo, "pp >= 16", "pp - rank + 3")
    ran = repo.run("gate")
    assert ran.status == 1 and "rank 0 peak 16 -> 19 at pp=16, microbatches=32" in ran.out


def test_narrower_rules_fail(repo):
    record(repo, "True")
    write_model(repo, "pp <= 4")
    ran = repo.run("gate")
    assert ran.status == 1 and "now refused at pp=5, microbatches=1" in ran.out


def test_wider_rules_pass_and_the_same_size_is_followed(repo):
    record(repo, "microbatches >= 4 * pp")
    write_model(repo, "microbatches >= 2 * pp")
    assert repo.run("gate").status == 0
    write_model(repo, "microbatches >= 2 * pp", "pp - rank + 1")
    assert "rank 0 peak 4 -> 5 at pp=4, microbatches=16" in repo.run("gate").out


@pytest.mark.parametrize(
    ("old", "new", "direction"),
    [
        (["microbatches % pp == 0"], ["microbatches >= pp"], "other"),
        (["microbatches >= pp"], ["microbatches >= pp + rank"], "worse"),
        ([], ["chunks == 2"], "worse"),
        (["not a formula"], [], "worse"),
    ],
)
def test_rules_are_compared_by_meaning(old, new, direction):
    assert change_of_rules(old, new).direction == direction
