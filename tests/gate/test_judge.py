"""Each kind of claim holds where it should, and can fail."""

import pytest

from pipeproof.core.errors import InputError
from pipeproof.core.findings import Basis, Place, Size
from tests.gate.scratch import DATA, WARMUP_LINE

ONE = "sizes = { pp = 4, microbatches = 8 }"
RANGE = 'sizes = { pp = "1..4", microbatches = "1..4" }'
ALL = 'sizes = "all"'
HANGS = f'fails = "deadlock-free"\ncomms = "adjacent"\n{RANGE}'
PEAK = 'holds = "peak-activations"'
BYTES = f'holds = "memory"\ncosts = {{ activation_bytes = "1GiB" }}\n{ONE}'
BUBBLE = 'holds = "bubble-share"\nsizes = { pp = 2, microbatches = 4 }'


def spec(subject, claim):
    return f'subject = "{subject}"\n[[claim]]\n{claim}\n'


@pytest.mark.parametrize(
    ("claim", "verdict", "words"),
    [
        (f'holds = "deadlock-free"\n{RANGE}', "ok", "holds at 16 sizes"),
        (f'holds = "deadlock-free"\n{ALL}', "ok", "proved for all sizes"),
        (HANGS.replace("fails", "holds"), "fault", "hangs at pp=2, microbatches=2"),
        (HANGS, "ok", "as known, hangs at pp=2, microbatches=2"),
        (HANGS.replace(RANGE, ALL), "ok", "as known, hangs at pp=2, microbatches=2"),
        (HANGS + '\nmachines = "gloo"', "fault", "a known failure now holds"),
        (HANGS + '\nfault = "mispaired"', "fault", "expects a fault of kind mispaired"),
        (HANGS + "\nsmallest = { pp = 2, microbatches = 2 }", "ok", "as known"),
        (HANGS + "\nsmallest = { pp = 3, microbatches = 2 }", "fault", "fail first at pp=3"),
        (f'{PEAK}\nequals = "min(pp - rank, microbatches)"\n{ALL}', "ok", "proved"),
        (f'{PEAK}\nequals = "pp - rank"\n{ALL}', "fault", "pp=2, microbatches=1"),
        (f'{PEAK}\nequals = "pp - rank"\n{ONE}', "ok", "holds"),
        (f'{PEAK}\nequals = "pp"\n{ONE}', "fault", "rank 1 peak is 3, not 4"),
        (f"{PEAK}\nat_most = 4\n{ONE}", "ok", "holds"),
        (f"{PEAK}\nat_most = 3\n{ONE}", "fault", "rank 0 peak is 4, above 3"),
        (f'{BYTES}\nat_most = "4GiB"', "ok", "holds"),
        (f'{BYTES}\nat_most = "4GB"', "fault", "rank 0 holds 4 GiB, above 3.725 GiB"),
        (f"{BYTES}\nat_most = {2**32 - 1}", "fault", "4,294,967,296 B, above 4,294,967,295 B"),
        (BYTES.replace('" }', '", message_bytes = 1 }') + '\nat_most = "4GiB"', "fault", "above"),
        (f"{BUBBLE}\nat_most = 0.2", "ok", "holds"),
        (f'{BUBBLE}\nat_most = "19.9%"', "fault", "the bubble share is 20.00%, above 19.90%"),
        (f"{BUBBLE}\nat_most = 0.2\ncosts = {{ transfer_time = 1 }}", "fault", "over its budget"),
        (f'{BUBBLE}\nat_most = 0.9\ncomms = "adjacent"', "fault", "hangs"),
        (f'holds = "deadlock-free"\nmodes = {{ dp = 2, sharding = 1 }}\n{ONE}', "ok", "holds"),
    ],
)
def test_claims_on_1f1b(repo, claim, verdict, words):
    result = repo.judge(spec("1f1b", claim))
    assert (result.verdict, words in result.message) == (verdict, True), result.message


def test_only_a_proof_is_called_proved(repo):
    def basis(claim):
        return repo.judge(spec("1f1b", claim)).finding.basis

    assert basis(f'holds = "deadlock-free"\n{ALL}') == Basis.PROVED
    assert basis(f'holds = "deadlock-free"\n{RANGE}') == Basis.CHECKED
    assert basis(HANGS.replace(RANGE, ALL)) == Basis.CHECKED


def test_refused_sizes_are_left_out_and_counted(repo):
    result = repo.judge(spec("eager-1f1b", f'holds = "deadlock-free"\n{RANGE}'))
    assert (result.verdict, result.message) == ("ok", "holds at 6 sizes; 10 refused")


@pytest.mark.parametrize("expects", ["holds", "fails"])
def test_a_range_of_refused_sizes_checks_nothing_and_fails(repo, expects):
    claim = f'{expects} = "deadlock-free"\nsizes = {{ pp = "4..5", microbatches = "1..6" }}'
    result = repo.judge(spec("eager-1f1b", claim))
    assert result.verdict == "fault"
    assert "nothing was checked" in result.message


def test_a_broken_file_does_not_pass_for_a_known_hang(repo):
    repo.write("s.csv", "0F0,0F1,0B0\n1F0,1B0,1F1,1B1\n")
    result = repo.judge(spec("s.csv", 'fails = "deadlock-free"'))
    assert result.verdict == "fault"
    assert "is incomplete" in result.message


def test_a_hang_does_not_pass_for_a_known_peak(repo):
    claim = f'fails = "peak-activations"\nat_most = 99\ncomms = "adjacent"\n{ONE}'
    assert repo.judge(spec("1f1b", claim)).verdict == "fault"


def test_a_budget_in_bytes_needs_sizes(repo):
    with pytest.raises(InputError, match="needs sizes"):
        repo.judge(spec("1f1b", f'holds = "memory"\nat_most = "1GiB"\n{ONE}'))


def test_a_failure_points_at_the_formula_or_the_cell(repo):
    repo.model("rank + 1")
    result = repo.judge(spec("schedule.py", f'holds = "deadlock-free"\n{RANGE}'))
    assert result.subject_place == Place("schedule.py", WARMUP_LINE)
    assert result.finding.smallest == Size(2, 2)
    repo.write("s.csv", "0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n")
    place = repo.judge(spec("s.csv", 'holds = "deadlock-free"')).subject_place
    assert place.file == "s.csv" and place.cell


def test_programs_and_their_repairs(repo):
    racy = DATA / "programs/flag-sync-races.json"
    assert repo.judge(spec(racy, 'holds = "deadlock-free"\norder = "listed"')).verdict == "ok"
    assert repo.judge(spec(racy, 'holds = "deadlock-free"\norder = "any"')).verdict == "fault"
    assert repo.judge(spec(racy, 'fails = "deadlock-free"')).message == "as known, has a race"
    assert repo.judge(spec(racy, 'holds = "repairable"')).verdict == "ok"
    assert repo.judge(spec(racy, 'holds = "repairable"\nat_most = 0')).verdict == "fault"


def test_a_folder_of_op_lists(repo):
    folder = DATA / "paddle/dp2-s2-amp-clip"
    assert repo.judge(spec(folder / "after", 'holds = "deadlock-free"')).verdict == "ok"
    assert repo.judge(
        spec(folder / "before", 'holds = "repairable"\nrules = "paddle"')
    ).finding.added
    assert repo.judge(spec(folder / "swapped", 'holds = "deadlock-free"')).verdict == "fault"


def test_a_framework_with_its_own_switches(repo):
    claim = 'holds = "deadlock-free"\nmachines = "gloo"\nsizes = { pp = 2, microbatches = 3 }'
    plain = repo.judge(spec("torch:ZBVZeroBubble", claim))
    assert plain.verdict == "ok" and plain.finding.release.startswith("torch ")
    deferred = spec("torch:ZBVZeroBubble", claim + "\noptions = { defer_pp_recv = true }")
    assert repo.judge(deferred).finding.outcome == "mispaired"


def test_theorems_that_are_true_and_false(repo):
    def judged(name):
        return repo.judge(f'[[claim]]\nholds = "theorem"\ntheorem = "{name}"')

    assert judged("averaging-equal-over-reals").verdict == "ok"
    false = judged("averaging-equal-in-float32")
    assert (false.verdict, false.message) == ("fault", "is false")


def test_a_misspelt_theorem_is_an_error(repo):
    with pytest.raises(InputError, match="unknown theorem"):
        repo.judge('[[claim]]\nholds = "theorem"\ntheorem = "no-such-thing"')


def test_a_run_without_torch_is_unknown(repo, monkeypatch):
    monkeypatch.setattr("pipeproof.gate.judge.find_spec", lambda name: None)
    result = repo.judge(spec("1f1b", f'holds = "same-losses"\n{ONE}'))
    assert result.verdict == "unknown"
    assert "torch is missing" in result.message
