"""`prove` and `check` of plain Python, through the commands."""

import json
import shutil
from pathlib import Path

import pytest

from pipeproof import api
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from tests.lifting import written

EXAMPLE = Path(__file__).parents[2] / "examples/schedules/queued_weights.py"
WARMUP = """
    def schedule(pp, rank, microbatches):
        {before}
        warmup = min({warmup}, microbatches)
        cells = []
        for n in range(microbatches + warmup):
            if n >= warmup:
                cells.append(f"{{rank}}B{{n - warmup}}")
            if n < microbatches:
                cells.append(f"{{rank}}F{{n}}")
        {after}
        return cells
"""
INTERLEAVED = """
    def schedule(pp, rank, microbatches, chunks):
        assert microbatches % pp == 0
        total = microbatches * chunks
        warmup = min({warmup}, total)
        for n in range(total + warmup):
            for kind, step in (("F", n), ("B", n - warmup)):
                if 0 <= step < total:
                    chunk = step // pp % chunks
                    stage = (chunk if kind == "F" else chunks - 1 - chunk) * pp + rank
                    yield f"{{stage}}{{kind}}{{step // pp // chunks * pp + step % pp}}"
"""
OWN_TRANSFERS = """
    def schedule(pp, rank, microbatches):
        for kind, first, last in (("F", 0, pp - 1), ("B", pp - 1, 0)):
            for n in range(microbatches):
                if rank != first:
                    yield f"{{rank}}RECV_{{kind}}{{n}}"
                yield f"{{rank}}{{kind}}{{n}}"
                if rank != last and {sends}:
                    yield f"{{rank}}SEND_{{kind}}{{n}}"
"""
RING = """
    def schedule(pp, rank, microbatches):
        assert microbatches == 2
        order = [(0, 0), (1, 0), (0, 1), (1, 1)]
        if pp > 9 and rank == 5:
            order = [(0, 1), (0, 0), (1, 0), (1, 1)]
        elif pp > 9 and rank in (4, 6):
            order = [(0, 0), (0, 1), (1, 0), (1, 1)]
        cells = [f"{chunk * pp + rank}F{n}" for chunk, n in order]
        return cells + [f"{c * pp + rank}B{n}" for c in (1, 0) for n in (0, 1)]
"""


@pytest.fixture
def subject(tmp_path):
    def named(template=WARMUP, **parts):
        parts = {"before": "", "after": "", "warmup": "pp - rank"} | parts
        text = template if template is RING else template.format(**parts)
        return f"schedule:{written(tmp_path, text)}:schedule"

    return named


def prove(subject, **options):
    return api.prove(subject, **{"store": False, "solver_seconds": 600} | options)


def first_fault(subject, **options):
    fault = prove(subject, claims=["deadlock-free"], **options).faults[0]
    assert f"The smallest size that fails is {fault.size}." in fault.notes
    return fault.kind, fault.size


def test_both_claims_are_proved_and_the_peak_is_found(subject):
    result = prove(subject(), cross_check=True)
    assert (result.verdict, result.peak_formula) == ("ok", "min(pp - rank, microbatches)")
    assert result.source_digest.startswith("sha256:") and len(result.source_files) == 1


@pytest.mark.parametrize(
    ("parts", "kind", "size"),
    [
        ({"warmup": "pp - rank + 2 * (rank == 11)"}, "deadlock", Size(12, 3)),
        ({"after": "cells = cells[:600]"}, "incomplete", Size(1, 301)),
        ({"after": "cells += cells[-1:] * (pp == 9)"}, "incomplete", Size(9, 1)),
        ({"after": "assert pp < 9"}, "refused", Size(9, 1)),
        ({"before": "assert rank < 8"}, "refused", Size(9, 1)),
        ({"before": "1 // (microbatches - 77)"}, "refused", Size(1, 77)),
    ],
)
def test_a_fault_beyond_small_sizes_comes_with_the_smallest(subject, parts, kind, size):
    assert first_fault(subject(**parts)) == (kind, size)


@pytest.mark.parametrize(
    ("comms", "machine", "slope", "is_safe"),
    [
        ("adjacent", "paddle", 3, True),
        ("adjacent", "nccl", 1, False),
        ("fused", "nccl", 2, True),
        ("fused", "nccl", 3, False),
    ],
)
def test_it_agrees_with_the_theorems_on_warmups(subject, comms, machine, slope, is_safe):
    named = subject(warmup=f"{slope} * (pp - rank - 1) + 1")
    result = prove(named, comms=comms, machine=machine, claims=["deadlock-free"])
    assert result.verdict == ("ok" if is_safe else "fault")


def test_a_clean_refusal_and_where_narrow_the_sizes(subject):
    named = subject(before="assert microbatches >= pp", warmup="pp - rank + 2 * (rank == 11)")
    result = prove(named, where="pp < 12 and microbatches != 40")
    assert (result.verdict, result.accepts) == ("ok", ("pp <= microbatches",))
    assert "pp < 12" in result.theorems[0].scope
    assert prove(named, where="microbatches < pp").faults[0].kind == "refused"
    with pytest.raises(InputError, match="there is no size"):
        prove(named, where="pp < 0")


def test_where_narrows_a_model_too():
    model = "examples/models/wrapping_warmup.py"
    assert prove(model, where="pp <= 64", claims=["deadlock-free"]).verdict == "ok"


def test_own_transfers_are_what_is_proved(subject):
    result = prove(subject(OWN_TRANSFERS, sends="True"), claims=["deadlock-free"])
    assert (result.verdict, result.comms) == ("ok", "own")
    assert first_fault(subject(OWN_TRANSFERS, sends="n != 39")) == ("incomplete", Size(2, 40))


def test_any_number_of_chunks(subject):
    warmup = "2 * (pp - rank - 1) + (chunks - 1) * pp"
    assert prove(subject(INTERLEAVED, warmup=warmup), claims=["deadlock-free"]).verdict == "ok"


def test_a_wait_round_the_ring_is_not_proved_away(subject):
    assert first_fault(subject(RING)) == ("deadlock", Size(10, 2))


def test_a_peak_that_changes_at_large_sizes(subject):
    named = subject(warmup="pp - rank + (microbatches > 500)")
    claim = {"claims": ["peak-activations"]}
    fault = prove(named, peak_equals="min(pp - rank, microbatches)", **claim).faults[0]
    assert (fault.kind, fault.size) == ("memory", Size(1, 501))
    found = prove(named, **claim).peak_formula
    assert prove(named, peak_equals=found, **claim).verdict == "ok"


def test_a_blank_is_no_action_so_a_refusal_may_follow_it(tmp_path):
    source = "def schedule(pp, rank, microbatches):\n yield None\n assert pp < 2\n"
    result = api.check(f"schedule:{written(tmp_path, source)}:schedule", pp=2, microbatches=1)
    assert (result.faults[0].kind, result.partly_refused) == ("refused", False)


def test_state_between_calls_is_unknown_with_its_line(tmp_path):
    path = written(
        tmp_path,
        """
        def schedule(pp, rank, microbatches, cells=[]):
            cells += [f"{rank}{kind}{n}" for kind in "FB" for n in range(microbatches)]
            return cells
        """,
    )
    result = prove(f"schedule:{path}:schedule", pp=2, claims=["deadlock-free"])
    assert result.verdict == "unknown"
    assert f"{path}:3: this changes an object" in " ".join(result.theorems[0].evidence)


def test_a_certificate_is_only_a_hint(tmp_path):
    named = f"schedule:{shutil.copy(EXAMPLE, tmp_path)}:schedule"
    first = prove(named, store=True, claims=["peak-activations"])
    path = Path(first.certificate)
    stored = json.loads(path.read_text())
    assert stored["peaks"] == {"chunks=1": first.peak_formula}
    path.write_text(json.dumps({**stored, "peaks": {"chunks=1": "pp"}}))
    again = prove(named, claims=["peak-activations"])
    assert again.peak_formula == first.peak_formula and "no longer" in again.notes[0]


def test_check_takes_a_function(subject):
    result = api.check(f"schedule:{EXAMPLE}:schedule", pp=4, microbatches=8)
    assert (result.verdict, result.peak_activations) == ("ok", (4, 4, 4, 4))
    beyond = api.check(subject(before="microbatches += 1"), pp=2, microbatches=2)
    assert beyond.faults[0].kind == "incomplete"
    with pytest.raises(InputError, match="is not an action"):
        api.check(subject(after="cells.append('lunch')"), pp=2, microbatches=2)
