import json
import shutil
from pathlib import Path

import pytest
import z3

from pipeproof.commands.prove import prove
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Basis, Size
from pipeproof.core.settings import Settings
from pipeproof.prove import cross_check, deadlock
from pipeproof.render.prove import prove_text
from pipeproof.sources.model_file import model_path
from tests.building import DATA

EXAMPLES = Path(__file__).parents[2] / "examples" / "models"
DEADLOCK, PEAK = {"claims": ["deadlock-free"]}, {"claims": ["peak-activations"]}
HEAD = "from pipeproof.model import slot_model, warmup_model\nmodel = "


def patient(**given):
    return Settings(**given, solver_seconds=300)


@pytest.fixture
def written(tmp_path):
    def write(definition):
        path = tmp_path / "mine.py"
        path.write_text(HEAD + definition)
        return str(path)

    return write


def warmup(formula, more=""):
    return f"warmup_model('mine', lambda pp, microbatches, rank: {formula}{more})"


def slots(formula, more=""):
    """The same order, but without saying that it is a warm-up."""
    return (
        "slot_model('mine', forward=lambda microbatch: 2 * microbatch, "
        f"backward=lambda pp, rank, microbatch: 2 * (microbatch + {formula}) - 1{more})"
    )


def edited(tmp_path, name, old, new):
    text = model_path(name).read_text()
    assert old in text
    (tmp_path / "mine.py").write_text(text.replace(old, new))
    return str(tmp_path / "mine.py")


def failure(result):
    assert result.verdict == "fault"
    return result.faults[0].kind, result.faults[0].size


@pytest.mark.parametrize(
    ("formula", "comms", "machine", "expected"),
    [
        ("(pp - rank - 1) % 64 + 1", "fused", "nccl", ("deadlock", Size(65, 2))),
        ("(pp - rank - 1) % 64 + 1", "adjacent", "paddle", ("deadlock", Size(65, 2))),
        ("pp - rank + 2 * (pp - rank > 40)", "fused", "blocking", ("deadlock", Size(41, 43))),
        ("1 + (microbatches > 99 and rank == 1)", "torch", "gloo", ("deadlock", Size(2, 100))),
        ("pp - rank - 1", "fused", "nccl", ("incomplete", Size(1, 1))),
    ],
)
def test_a_false_claim_gets_its_smallest_size(written, formula, comms, machine, expected):
    result = prove(written(warmup(formula)), patient(comms=comms, machine=machine), **DEADLOCK)
    assert failure(result) == expected
    assert result.faults[0].notes[-3].startswith("The smallest size that fails")


def test_a_large_failure_is_found_where_the_ranking_must_be_synthesized(tmp_path):
    slip = "    return 2 * (pp - rank - 1) + (chunks - 1) * pp + 1"
    subject = edited(tmp_path, "interleaved-1f1b", slip, f"{slip} + 3 * (rank == 11)")
    assert failure(prove(subject, patient(), **DEADLOCK)) == ("deadlock", Size(12, 12, 1))


def test_a_mispairing_at_a_large_size_is_found_and_has_its_obligation(written, tmp_path):
    subject = written(
        "slot_model('mine', backward=lambda microbatch: (1, microbatch), "
        "forward=lambda rank, microbatch: (0, -microbatch if rank == 20 else microbatch))"
    )
    result = prove(subject, patient(comms="adjacent", machine="gloo"), smt_dir=tmp_path, **DEADLOCK)
    assert failure(result) == ("mispaired", Size(21, 2))
    [failing] = [p.name for p in tmp_path.glob("*.smt2") if ":status sat" in p.read_text()]
    assert "arrive-in-order" in failing


def test_a_peak_that_comes_with_the_last_forward(written, tmp_path):
    subject = written(
        "slot_model('mine', forward=lambda microbatch: (0, 2 * microbatch), "
        "backward=lambda microbatch: (0, 1) if microbatch == 0 else (1, microbatch))"
    )
    result = prove(
        subject, patient(), **PEAK, peak_equals="max(microbatches - 1, 1)", smt_dir=tmp_path
    )
    assert result.verdict == "ok"
    names = " ".join(path.name for path in tmp_path.glob("*.smt2"))
    assert all(
        words in names for words in ("share-a-slot", "numbered", "holds-after", "is-reached")
    )


@pytest.mark.parametrize(("bound", "verb"), [("peak_equals", "gives"), ("peak_at_most", "allows")])
def test_a_wrong_peak_is_put_into_words(bound, verb):
    [fault] = prove("fthenb", patient(), **PEAK, **{bound: "1"}).faults
    assert fault.message == f"the peak of activations on rank 0 is 2, but 1 {verb} 1"


def test_a_failure_beyond_the_limits_is_unknown_and_named(written):
    result = prove(written(warmup("(pp - rank - 1) % 100000 + 1")), patient(), **DEADLOCK)
    assert result.verdict == "unknown"
    assert "It may fail at pp=100001, microbatches=2" in prove_text(result)


@pytest.mark.parametrize(
    ("name", "bound", "size"),
    [
        ("1f1b", {"peak_equals": "min(pp - rank, microbatches) - 1"}, Size(1, 1)),
        ("1f1b", {"peak_equals": "pp - rank"}, Size(2, 1)),
        ("1f1b", {"peak_at_most": "100"}, Size(101, 101)),
        ("1f1b", {"peak_equals": "min(pp - rank, microbatches) + (pp > 70)"}, Size(71, 1)),
        ("zb-v", {"peak_equals": "2 * min(pp, microbatches)"}, Size(2, 2, 2)),
        ("dualpipe-v", {"peak_at_most": "2 * pp"}, Size(1, 2, 2)),
        ("looped-bfs", {"peak_at_most": "9 * microbatches"}, Size(1, 1, 10)),
    ],
)
def test_a_wrong_peak_is_a_memory_fault(name, bound, size):
    result = prove(name, patient(), **PEAK, **bound)
    assert (failure(result), result.peak_formula) == (("memory", size), None)


def test_a_true_bound_is_proved_but_is_not_the_peak():
    result = prove("1f1b", patient(), **PEAK, peak_at_most="pp")
    assert (result.verdict, result.peak_formula) == ("ok", None)


def test_an_undeclared_peak_is_found(written):
    result = prove(written(slots("pp - rank")), patient(), **PEAK)
    assert result.peak_formula in ("min(pp - rank, microbatches)", "min(microbatches, pp - rank)")


def test_a_wrong_guess_at_the_peak_is_no_fault(written):
    result = prove(written(slots("pp - rank + (pp > 200)")), patient(), **PEAK)
    assert (result.verdict, result.faults) == ("unknown", ())


def test_a_cap_on_the_peak_is_found(written):
    result = prove(written(slots("min(pp - rank, 50)")), patient(), **PEAK)
    assert sorted(result.peak_formula[4:-1].split(", ")) == ["50", "microbatches", "pp - rank"]


def test_a_ranking_is_found_once_and_then_only_verified(written, monkeypatch):
    subject = written(slots("pp - rank", ", comms='fused'"))
    first = prove(subject, patient(), **DEADLOCK)
    assert "synthesis" in first.theorems[0].evidence[0]
    stored = Path(first.certificate).read_text()
    monkeypatch.delattr(deadlock, "synthesize")
    second = prove(subject, patient(), **DEADLOCK)
    assert (second.verdict, second.notes) == ("ok", ())
    assert Path(first.certificate).read_text() == stored


def test_a_stale_certificate_proves_nothing(written):
    assert prove(written(warmup("pp - rank")), patient(), **DEADLOCK).certificate
    result = prove(written(warmup("(pp - rank - 1) % 20 + 1")), patient(), **DEADLOCK)
    assert failure(result) == ("deadlock", Size(21, 2))
    assert result.notes[0] == "The stored ranking for fused on nccl no longer holds."


def certificate(ranking, format="pipeproof.certificate/1"):
    return json.dumps({"format": format, "rankings": [{"proves": ["torch"], "ranking": ranking}]})


@pytest.mark.parametrize(
    "text",
    [
        certificate({}),
        certificate({"F": [], "B": []}),
        certificate({"F": ["0"], "B": ["0"]}),
        certificate({"F": ["slot", "rank"]}),
        certificate({"F": ["slot", "rank"], "B": ["slot"]}),
        certificate({"F": ["slot // 0", "rank"], "B": ["slot", "-rank"]}),
        certificate({"F": ["__import__('os')"], "B": ["0"]}),
        certificate({"F": ["*".join(["slot"] * 40)], "B": ["0"]}),
        certificate({"F": ["slot", "rank"], "B": ["slot", "-rank"]}, "pipeproof.certificate/2"),
        '{"format": "pipeproof.certificate/1", "rank',
    ],
)
def test_no_certificate_makes_a_false_claim_hold(written, text):
    subject = written(warmup("(pp - rank - 1) % 8 + 1"))
    path = Path(subject).with_suffix(".certificate.json")
    path.write_text(text)
    result = prove(subject, patient(comms="torch"), **DEADLOCK)
    assert failure(result) == ("deadlock", Size(9, 2))
    assert path.read_text() == text


def test_a_ranking_that_is_beyond_the_solver_is_replaced(written):
    subject = written(warmup("pp - rank"))
    path = Path(subject).with_suffix(".certificate.json")
    path.write_text(certificate({"F": ["*".join(["slot"] * 40)], "B": ["0"]}))
    assert prove(subject, patient(comms="torch"), **DEADLOCK).verdict == "ok"
    assert "slot * slot" not in path.read_text()


def test_a_certificate_that_cannot_be_read_is_left_alone(written):
    subject = written(warmup("pp - rank"))
    path = Path(subject).with_suffix(".certificate.json")
    path.write_text("my notes")
    result = prove(subject, patient(), **DEADLOCK)
    assert (result.verdict, path.read_text()) == ("ok", "my notes")
    assert "is not used" in result.notes[0]


def test_proving_a_built_in_writes_nothing(monkeypatch):
    monkeypatch.setattr("pipeproof.prove.certificate.write_text", None)
    result = prove("1f1b", patient(pp=5, buffer=3), **DEADLOCK)
    assert (result.verdict, result.certificate) == ("ok", None)


def test_a_model_that_accepts_nothing_is_not_ok(written):
    result = prove(
        written(warmup("0", ", requires={'more': lambda pp, rank: rank < pp - 1}")), patient()
    )
    assert failure(result) == ("refused", Size(1, 1))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("1f1b", {"pp": 1, "comms": "adjacent"}, "all sizes with pp=1"),
        ("1f1b", {"pp": 8, "microbatches": 3}, "pp=8, microbatches=3"),
        ("1f1b", {"pp": 40, "comms": "adjacent"}, ("deadlock", Size(40, 2))),
        ("1f1b", {"chunks": 2}, ("refused", Size(1, 1, 2))),
        ("eager-1f1b", {"pp": 4, "microbatches": 5}, ("refused", Size(4, 5))),
        ("eager-1f1b", {"microbatches": 2, "comms": "adjacent"}, "all sizes with microbatches=2"),
        ("eager-1f1b", {"comms": "adjacent", "buffer": 1}, "all sizes"),
        ("looped-bfs", {"comms": "adjacent", "chunks": 1}, "all sizes with chunks=1"),
        ("zb-v", {"comms": "adjacent", "buffer": 9}, ("mispaired", Size(2, 3, 2))),
    ],
)
def test_given_sizes_and_buffers_narrow_the_claim(name, given, expected):
    result = prove(name, patient(**given), **DEADLOCK)
    assert (result.theorems[0].scope if result.verdict == "ok" else failure(result)) == expected


def test_a_buffer_is_modelled_at_its_own_size(written):
    steep = written(warmup("5 if rank == 0 else 1"))
    verdicts = [
        prove(steep, patient(comms="adjacent", pp=2, buffer=buffer), **DEADLOCK).verdict
        for buffer in (1, 2)
    ]
    assert verdicts == ["fault", "ok"]


def test_out_of_time_is_unknown():
    result = prove("1f1b", Settings(solver_seconds=1e-9))
    assert (result.verdict, result.basis, result.peak_formula) == ("unknown", Basis.CHECKED, None)


def test_a_formula_that_is_too_large_is_unknown_and_says_so(written):
    result = prove(
        written(warmup(" * ".join(["(pp - rank)"] * 7))), patient(comms="torch"), **DEADLOCK
    )
    assert result.verdict == "unknown"
    assert "multiplies out beyond 6 factors" in " ".join(result.theorems[0].evidence)


def test_without_a_ranking_the_sizes_that_were_checked_are_given(written, monkeypatch):
    monkeypatch.setattr(deadlock, "synthesize", lambda *_: None)
    result = prove(written(slots("pp - rank", ", comms='fused'")), patient(), **DEADLOCK)
    assert result.verdict == "unknown"
    assert Size(6, 18) in result.checked_sizes
    assert "That is not a proof." in result.theorems[0].evidence[-1]


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        (slots("pp - rank").replace("- 1", "- 1 - (pp == 30)"), "same slot on rank .* at pp=30"),
        (warmup("1 + 0 * (1 // (pp - 77))"), "divides by zero at pp=77"),
    ],
)
def test_an_order_that_is_not_defined_at_some_size_is_an_error(written, definition, cause):
    with pytest.raises(InputError, match=cause):
        prove(written(definition), patient(), **DEADLOCK)


def test_the_obligations_are_written_as_smt_lib(tmp_path):
    (tmp_path / "mine.smt2").write_text("")
    for comms, failing in (("fused", 0), ("adjacent", 1)):
        result = prove("1f1b", patient(comms=comms), smt_dir=tmp_path)
        files = list(tmp_path.glob("*-*.smt2"))
        assert len(files) == sum(theorem.obligations for theorem in result.theorems)
        answers = []
        for path in files:
            solver = z3.SimpleSolver()
            solver.from_file(str(path))
            answers.append(str(solver.check()))
            assert f":status {answers[-1]})" in path.read_text()
        assert answers.count("sat") == failing
    assert (tmp_path / "mine.smt2").exists()


def test_a_proof_that_cvc5_doubts_is_unknown(monkeypatch):
    monkeypatch.setattr(cross_check, "_answer", lambda *_: "sat")
    result = prove("1f1b", patient(), cross_check=True)
    assert (result.verdict, result.peak_formula) == ("unknown", None)


@pytest.mark.parametrize(
    ("subject", "given", "more", "cause"),
    [
        (str(DATA / "torch" / "1F1B_2_1_4_compute_only.csv"), {}, {}, "pipeproof check"),
        ("1f1", {}, {}, "did you mean"),
        ("1f1b", {"pp": 10**9}, {}, "beyond the limit"),
        ("1f1b", {"pp": 0}, {}, "at least 1"),
        ("1f1b", {"order": "any"}, {}, "listed order"),
        ("1f1b", {}, {"claims": []}, "nothing to prove"),
        ("1f1b", {}, {"peak_equals": "pp +"}, "cannot read the formula"),
        ("1f1b", {}, {"peak_at_most": "pp + 1 // rank"}, "divides by zero"),
    ],
)
def test_a_wrong_call_is_an_error(subject, given, more, cause):
    with pytest.raises(InputError, match=cause):
        prove(subject, Settings(**given), **more)


@pytest.mark.parametrize("name", ["deep_warmup.py", "late_weights.py"])
def test_the_examples_are_proved(tmp_path, name):
    assert prove(shutil.copy(EXAMPLES / name, tmp_path), patient()).verdict == "ok"
