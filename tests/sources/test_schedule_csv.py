import csv
import io
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeproof.check.schedule import faults_of
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Place, Size
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.sources.schedule_cells import parse_cell
from pipeproof.sources.schedule_csv import parse_plan, plan_text, read_plan
from tests.building import DATA, plan

CLEAN = (DATA / "torch/DualPipeV_2_2_4_compute_comms.csv").read_text()
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def table(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def named(*names):
    return [[name, *row] for name, row in zip(names, ROWS, strict=True)]


SAVED_AS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252 title": ("Zeitplan für zwei\n" + CLEAN).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": table(delimiter=";"),
    "bare semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "quotes": table(quoting=csv.QUOTE_ALL),
    "spaces": CLEAN.replace(",", " , ").replace(";", "; "),
    "no-break spaces": CLEAN.replace(",", ",\u00a0"),
    "lower case": CLEAN.lower(),
    "ragged": CLEAN.replace("\n", ",,,\n", 1),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "DualPipeV, two ranks\n" + CLEAN,
    "title in capitals": "SCHEDULE\n" + CLEAN,
    "title like an action": "1F1B\n" + CLEAN,
    "numbered header": table([range(40), *ROWS]),
    "comment": CLEAN.replace("\n", "\n# the second rank, edited\n", 1),
    "rank names": table(named("Rank 0", "Rank 1")),
    "rank numbers": table(named(0, 1)),
    "ranks from one": table(named("GPU1", "GPU2")),
    "free names": table(named("first", "last")),
    "header and names": table([["rank", "step 1", "step 2"], *named("rank0", "rank1")]),
    "empty first column": table(named("", "")),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(form, tmp_path):
    content = SAVED_AS[form]
    (tmp_path / "s.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert plan_text(read_plan(tmp_path / "s.csv")) == CLEAN


def test_size_and_owners_are_inferred():
    read = plan(CLEAN)
    assert (read.size, read.owners.tolist()) == (Size(2, 4, 2), [0, 1, 1, 0])


def test_places_count_what_was_skipped():
    assert plan("title", "", "rank 0;;0F0;0B0").place(1) == Place("s.csv", 3, 4)


@pytest.mark.parametrize(
    ("text", "row", "cell", "cause"),
    [
        ("0F0,0F1junk", 1, 2, "not an action"),
        ("0F1junk", 1, 1, "not an action"),
        ("0F1junk\n0F0,0B0", 1, 1, "not an action"),
        ("0F0,0B0\n1F1junk,1B0", 2, 1, "not an action"),
        ("F0,0B0\n1F0,1B0", 1, 1, "not an action"),
        ("F0,0B0\nF0,1B0", 1, 1, "not an action"),
        ("F0,B0\n1F0,1B0", 1, 1, "not an action"),
        ("0F0,0B0\n1X0,1Y0", 2, 1, "not an action"),
        ("0F0,0B0\nthe end", 2, 1, "not an action"),
        ("0F0,0F1 2", 1, 2, "not an action"),
        ("0F0,-1F0", 1, 2, "not an action"),
        ("0F0,0F\u0661", 1, 2, "not an action"),
        ("0F0,12", 1, 2, "not an action"),
        ('0F0,"0B0,0F1"', 1, 2, "not an action"),
        ("0F0,0OPTIMIZER0", 1, 2, "not an action"),
        ("0F0,(0F1;0B0", 1, 2, "not an action"),
        ("0F0,(0F1;0SEND_F0)OVERLAP_F_B", 1, 2, "must be F, B, I or W"),
        ("0F0,0B", 1, 2, "needs a micro-batch"),
        ("0F0,0UNSHARD1", 1, 2, "takes no micro-batch"),
        ("0F0,0BW0", 1, 2, "old BW dialect"),
        ("0F0,0B0,0W0", 1, 3, "old BW dialect"),
        ("0F0,0B0\n1F0,0F1,1B0", 2, 2, "a stage belongs to one rank"),
        ("rank 1,1F0,1B0\nrank 0,0F0,0B0", 1, 1, "list every rank, in order"),
        ("rank 0,0F0,0B0\nrank 1", 2, 1, "no actions"),
        ("0F0,0F99999999999", 1, 2, "limit"),
        ("0F0,99999999999F0", 1, 2, "limit"),
        ("0F0,0F" + "9" * 5000, 1, 2, "limit"),
        ("0F0,60000F999999", 1, 2, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_cells_are_named(text, row, cell, cause):
    tracemalloc.start()
    with pytest.raises(InputError, match=cause) as caught:
        parse_plan(text, "s.csv")
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert caught.value.place == Place("s.csv", row, cell)
    assert allocated < 2**20


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "no actions"), (b",,\n\n", "no actions"), (b"PK\x03\x04\0\0\x81", "not a text file")],
)
def test_files_without_a_schedule(content, cause, tmp_path):
    (tmp_path / "s.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_plan(tmp_path / "s.csv")


PIECES = [*"0123FBIW_,;()\"' \t\n#x", "SEND_F", "RECV_B", "UNSHARD", "OVERLAP_F_B", "007", "é"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from([p for p in PIECES if p not in ",;\"' \t\n#xé"]), max_size=5))
def test_the_fast_reader_agrees_with_the_grammar(pieces):
    text = "".join(pieces)
    try:
        expected = [parse_cell(text, Place("s.csv"))[0]] if text else []
    except InputError:
        with pytest.raises(InputError):
            plan(f"0I0,{text}")
    else:
        assert plan(f"0I0,{text}").cells(0)[1:] == expected


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 9), st.sampled_from(PIECES))))
def test_a_damaged_file_is_judged_or_refused(edits):
    text = CLEAN
    for at, cut, piece in edits[:3]:
        text = text[:at] + piece + text[at + cut :]
    try:
        read = parse_plan(text, "s.csv")
    except InputError as error:
        assert error.place.file == "s.csv"
    else:
        safe = not faults_of(lower(read, "s.csv", Settings()))
        assert not safe or read.size == Size(2, 4, 2)
