import json

import pytest

from pipeproof.cli.main import main
from pipeproof.commands import sizes
from pipeproof.commands.search import search
from pipeproof.commands.sweep import sweep
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from pipeproof.core.ranges import parse_range
from pipeproof.core.settings import Settings
from pipeproof.render.sweep import sweep_text

ADJACENT = Settings(comms="adjacent")


@pytest.mark.parametrize(
    ("text", "values"),
    [("4", (4,)), ("2..4", (2, 3, 4)), ("8..24:8", (8, 16, 24)), ("8, 2 .. 3,2", (2, 3, 8))],
)
def test_ranges(text, values):
    assert parse_range(text, "--pp") == values


@pytest.mark.parametrize(
    "text",
    ["", "0", "-1", "4..2", "2..", "1..4:0", "2-8", "1.5", "1,024", "9" * 5000, "1..99999999"],
)
def test_wrong_ranges(text):
    with pytest.raises(InputError, match="--pp"):
        parse_range(text, "--pp")


def test_a_huge_number_is_beyond_the_limit():
    with pytest.raises(InputError, match="beyond the limit"):
        parse_range("1000000000000", "--pp")


def test_the_map_and_the_smallest_fault():
    seen = []
    result = sweep("1f1b", ADJACENT, [3, 1, 2], range(1, 4), None, lambda *at: seen.append(at))
    (fault,) = result.faults
    assert (result.verdict, fault.kind, fault.size) == ("fault", "deadlock", Size(2, 2))
    assert fault.steps and fault.notes and seen[-1] == (9, 9)
    assert "  pp=1         . . .\n  pp=2         . D D\n" in sweep_text(result)


def test_refused_sizes_are_no_fault_unless_all_are():
    some = sweep("eager-1f1b", Settings(comms="torch"), [2, 3], range(1, 6), None)
    assert (some.verdict, some.count("safe"), some.count("refused")) == ("ok", 4, 6)
    none = sweep("eager-1f1b", Settings(), [4, 5], [1, 2], None)
    assert (none.verdict, none.faults[0].kind) == ("fault", "refused")


def test_default_chunks_are_filled_in():
    result = sweep("interleaved-1f1b", Settings(pp=2), None, [1, 2], None)
    assert [(p.size, p.outcome) for p in result.points] == [
        (Size(2, 1, 2), "refused"),
        (Size(2, 2, 2), "safe"),
    ]


def test_workers_give_the_same_answer(monkeypatch):
    monkeypatch.setattr(sizes, "_SECONDS_TO_START", -60)
    alone, shared = (
        sweep("1f1b", ADJACENT, range(1, 5), range(1, 6), None, jobs=n) for n in (1, 2)
    )
    assert alone == shared


@pytest.mark.parametrize(
    ("pp", "microbatches", "words"),
    [
        (range(1, 400), range(1, 400), "--search"),
        ([], [1], "empty"),
        (range(1, 10**30), [1], "limit"),
        ([2, 99999], [1], "limit"),
    ],
)
def test_ranges_that_cannot_be_swept(pp, microbatches, words):
    with pytest.raises(InputError, match=words):
        sweep("1f1b", Settings(), pp, microbatches, None)


def test_a_search_shrinks():
    result = search("1f1b", ADJACENT, range(1, 40), range(1, 100), None, tries=30)
    assert result.faults[0].size == Size(2, 2) and not result.exhaustive


def test_a_search_passes_only_if_it_tried_every_size():
    assert (
        search("1f1b", Settings(), range(1, 9), range(1, 20), None, tries=10).verdict == "unknown"
    )
    assert search("1f1b", Settings(), [1, 2], [1, 2], None, tries=50).verdict == "ok"


def test_from_the_command_line(capsys):
    call = "check 1f1b --pp 1..3 --microbatches 1..3 --comms adjacent --json"
    with pytest.raises(SystemExit) as left:
        main(call.split())
    answer = json.loads(capsys.readouterr().out)
    assert (left.value.code, len(answer["points"])) == (1, 9)
    assert answer["faults"][0]["size"] == {"pp": 2, "microbatches": 2, "chunks": 1}
