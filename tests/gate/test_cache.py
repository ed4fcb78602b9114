"""A stale cache must never produce a pass."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pipeproof.core.costs import Costs
from pipeproof.core.settings import Settings
from pipeproof.gate import tool_digest
from pipeproof.gate.cache import Cache
from pipeproof.gate.gate import GateOptions, gate
from pipeproof.gate.question import Grid, Question
from pipeproof.gate.result import Finding
from pipeproof.run.training import Training
from tests.gate.scratch import SPEC

QUESTION = Question("deadlock-free", "1f1b", sizes="all")
HOLDS = Finding("ok", "holds")


def outcome(**options):
    [claim] = gate(options=GateOptions(**options)).claims
    return claim.verdict, claim.cached


def with_preamble(repo, preamble, warmup):
    repo.model(warmup)
    repo.write("schedule.py", f"{preamble}\n{repo.read('schedule.py')}")
    repo.write("specs/mine.toml", SPEC)


def test_an_unchanged_claim_is_cached_and_judged_against_the_spec_again(repo):
    with_preamble(repo, "import math", "pp - rank")
    assert [outcome(), outcome()] == [("ok", False), ("ok", True)]
    repo.edit("specs/mine.toml", "holds", "fails")
    assert outcome() == ("fault", True)
    assert outcome(cache=None) == ("fault", False)


def test_a_helper_of_a_helper_is_followed_whatever_its_size_and_date(repo):
    with_preamble(repo, "from helper import SIGN", "4 + SIGN * rank")
    repo.write("helper.py", "from inner import SIGN\n")
    inner = repo.write("inner.py", "SIGN = -1\n")
    assert [outcome(), outcome()] == [("ok", False), ("ok", True)]
    before = inner.stat()
    repo.write("inner.py", "SIGN = +1\n")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert outcome() == ("fault", False)


def test_a_model_is_keyed_on_its_formulas_whatever_it_reads(repo):
    with_preamble(repo, "SIGN = int(open('sign.txt').read())", "4 + SIGN * rank")
    repo.write("sign.txt", "-1")
    assert outcome() == ("ok", False)
    repo.write("sign.txt", "-01")
    assert outcome() == ("ok", True)
    repo.write("sign.txt", "1")
    assert outcome() == ("fault", False)


def test_data_is_hashed_by_content(repo):
    def subject_digest(name):
        return Cache(Path("cache")).key_of(replace(QUESTION, subject=name))

    repo.write("ops/rank0.json", "[]")
    first = subject_digest("ops"), subject_digest("ops/rank0.json")
    repo.write("ops/rank1.json", "[]")
    assert (subject_digest("ops"), subject_digest("ops/rank0.json"))[1] == first[1]
    assert subject_digest("ops") != first[0]
    repo.write("ops/rank0.json", "{}")
    assert subject_digest("ops/rank0.json") != first[1]


def test_every_part_of_a_question_is_in_its_key(repo):
    changes = [
        {},
        {"property": "peak-activations"},
        {"subject": "fthenb"},
        {"settings": Settings(machine="gloo")},
        {"settings": Settings(buffer=1)},
        {"sizes": Grid((2,), (2,))},
        {"costs": Costs(transfer_time=(1.0,))},
        {"equals": "pp"},
        {"at_most": "pp"},
        {"rules": "paddle"},
        {"theorem": "any"},
        {"training": Training(steps=1)},
    ]
    cache = Cache(Path("cache"))
    assert len({cache.key_of(replace(QUESTION, **c)) for c in changes} - {None}) == len(changes)


@pytest.mark.parametrize(
    "change",
    [
        {"subject": "torch:own.py:Own"},
        {"subject": "schedule:own.py:f"},
        {"subject": "record:own.py:f"},
        {"training": Training(model="net:make")},
        {"rules": "pass.py"},
    ],
)
def test_other_code_is_never_cached(change):
    assert Cache(Path("cache")).key_of(replace(QUESTION, **change)) is None


@pytest.mark.parametrize("tools", ["_OWN", "_LIBRARIES"])
def test_a_changed_tool_changes_every_key(repo, monkeypatch, tools):
    source = repo.write("site/judge_tool/solver.py", "LIMIT = 1")
    record = repo.write("site/judge_tool-1.0.dist-info/RECORD", "solver.py,sha256=one")
    monkeypatch.syspath_prepend(repo.root / "site")
    monkeypatch.setattr(tool_digest, tools, ("judge_tool",))
    keys = [Cache(Path("cache")).key_of(QUESTION) for _ in range(2)]
    assert keys[0] == keys[1]
    repo.write(source, "LIMIT = 2")  # edited in place
    os.utime(source, ns=(0, record.stat().st_mtime_ns + 10**9))
    keys.append(Cache(Path("cache")).key_of(QUESTION))
    repo.write(source, "LIMIT = 3")  # upgraded
    os.utime(source, ns=(0, 0))
    repo.write(record, "solver.py,sha256=three")
    keys.append(Cache(Path("cache")).key_of(QUESTION))
    assert len(set(keys)) == 3


def test_a_framework_is_keyed_on_its_files_and_on_what_they_may_read(repo, monkeypatch):
    def key():
        return Cache(Path("cache")).key_of(question)

    question = replace(QUESTION, subject="paddle:1F1B")
    source = repo.write("site/paddle/passes.py", "WARMUP = 1")
    repo.write("site/paddle/__init__.py", "")
    monkeypatch.syspath_prepend(repo.root / "site")
    monkeypatch.delitem(sys.modules, "paddle", raising=False)
    cache = Cache(Path("cache"))
    keys = [cache.key_of(question)]
    assert key() == keys[0]
    repo.write(source, "WARMUP = 2")
    cache.put(keys[0], question, HOLDS)
    assert cache.get(keys[0]) is None
    keys.append(key())
    monkeypatch.setenv("FLAGS_enable_pir_api", "2")
    keys.append(key())
    repo.write("site/helper-1.0.dist-info/RECORD", "")
    keys.append(key())
    assert len(set(keys) - {None}) == 4


def test_the_real_tools_are_found():
    assert any("/check/listed.py" in part for part in tool_digest.package_parts("pipeproof"))
    assert any("/1f1b.py" in part for part in tool_digest.package_parts("pipeproof.models"))
    assert any("libz3" in part for part in tool_digest.package_parts("z3"))


def test_an_entry_that_was_edited_cut_or_moved_is_ignored(repo):
    cache = Cache(Path("cache"))
    key, hangs = cache.key_of(QUESTION), Finding("deadlock", "hangs")
    cache.put(key, QUESTION, hangs)
    assert cache.get(key) == hangs
    entry = repo.read(f"cache/{key}")
    repo.write("cache/other", entry)
    assert cache.get("other") is None
    for damaged in entry.replace('"deadlock"', '"ok"'), entry[:-5], "", entry.partition("\n")[2]:
        repo.write(f"cache/{key}", damaged)
        assert cache.get(key) is None


def test_unknown_is_not_stored_nor_is_a_subject_edited_meanwhile(repo):
    cache, question = Cache(Path("cache")), replace(QUESTION, subject=str(repo.model()))
    key = cache.key_of(question)
    cache.put(key, question, Finding("unknown", "is undecided"))
    repo.model("rank + 1")
    cache.put(key, question, HOLDS)
    assert cache.get(key) is None


def test_a_cache_that_cannot_be_written_costs_only_time(repo):
    with_preamble(repo, "", "pp - rank")
    result = gate(options=GateOptions(cache=repo.write("a-file", "")))
    assert result.verdict == "ok"
    assert any("cache" in note for note in result.notes)
