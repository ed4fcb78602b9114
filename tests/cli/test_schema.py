import json
import tomllib
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from pipeproof.cli.main import COMMANDS
from pipeproof.render.json import to_json
from pipeproof.render.schema import FORMATS, schema_text
from tests.cli.calling import call
from tests.render.html import samples

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "data" / "programs"
SIZE = "--pp 2 --microbatches 4"
SPEC = """subject = "1f1b"
[[claim]]
holds = "deadlock-free"
sizes = { pp = [2, 3], microbatches = "2..3" }
[[claim]]
holds = "deadlock-free"
comms = "adjacent"
sizes = { pp = 2, microbatches = 2 }
"""


@cache
def published(name):
    return Draft202012Validator(json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text()))


def files(*patterns):
    found = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return pytest.mark.parametrize("path", found, ids=lambda path: path.name)


@pytest.mark.parametrize("name", FORMATS)
def test_the_published_schema_is_current_and_well_formed(name):
    schema = published(name).schema
    assert schema == json.loads(schema_text(name)), "run: pipeproof schema --write-all schemas"
    Draft202012Validator.check_schema(schema)
    assert not published(name).is_valid({"verdict": "ok"})


def test_every_command_with_json_has_a_schema_and_nothing_else_is_published():
    assert set(COMMANDS) - set(FORMATS) == {"schema"}
    assert {path.name for path in (ROOT / "schemas").iterdir()} == {
        f"{name}.schema.json" for name in FORMATS
    }


@files("tests/data/programs/*.json")
def test_real_program_files_validate(path):
    published("program").validate(json.loads(path.read_text()))


@files("specs/*.toml")
def test_real_specs_validate(path):
    published("spec").validate(tomllib.loads(path.read_text()))


@pytest.mark.parametrize(
    "op",
    [
        {"op": "sned", "peer": 0, "data": "x"},
        {"op": "send", "data": "x"},
        {"op": "send", "peer": -1, "data": "x"},
        {"op": "compute", "strem": "main"},
        {"op": "batch", "ops": [{"op": "compute"}]},
    ],
)
def test_the_schema_and_the_reader_both_refuse_a_wrong_operation(op, tmp_path):
    content = {"format": "pipeproof.program/1", "ranks": [[op]]}
    (tmp_path / "wrong.json").write_text(json.dumps(content))
    assert not published("program").is_valid(content)
    assert call("check", tmp_path / "wrong.json").status == 2


@pytest.mark.parametrize(
    ("right", "wrong"), [("holds", "hold"), ("adjacent", "next"), ("3]", "0]")]
)
def test_a_wrong_spec_does_not_validate(right, wrong):
    assert published("spec").is_valid(tomllib.loads(SPEC))
    assert not published("spec").is_valid(tomllib.loads(SPEC.replace(right, wrong)))


@pytest.mark.parametrize(
    "line",
    [
        f"check zb-v {SIZE} --timeline --activation-bytes 1MiB --message-bytes 1KiB",
        f"check 1f1b {SIZE} --comms adjacent --timeline",
        "check eager-1f1b --pp 2..3 --microbatches 2..5",
        "check flag-sync-races.json",
        "prove 1f1b",
        "prove 1f1b --comms adjacent",
        "repair flag-sync-races.json",
        f"diff 1f1b fthenb {SIZE}",
        f"compare {SIZE} --activation-bytes 1GiB --memory-limit 2GiB",
        f"export zb-v {SIZE}",
        "export dualpipe-v --pp 4 --microbatches 2",
        "list",
    ],
)
def test_real_output_validates(line, monkeypatch):
    monkeypatch.chdir(PROGRAMS)
    output, schema = call(line, "--json").json, published(line.split()[0])
    schema.validate(output)
    assert not schema.is_valid({**output, "verdict": "fine"})


def test_what_init_and_gate_print_and_write_validates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.csv").write_text("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")
    published("init").validate(call("init --json").json)
    (spec,) = tmp_path.glob("specs/*.toml")
    published("spec").validate(tomllib.loads(spec.read_text()))
    published("gate").validate(call("gate --update --json").json)
    published("baseline").validate(json.loads(Path("specs/baseline.json").read_text()))
    spec.write_text(SPEC)
    failing = call("gate --json").json
    assert failing["faults"]
    published("gate").validate(failing)


def test_a_real_runs_output_validates():
    pytest.importorskip("torch")
    output = call("run 1f1b --pp 2 --microbatches 2 --steps 1 --json").json
    assert output["runs"][0]["comparisons"]
    published("run").validate(output)


def test_results_with_missing_numbers_and_injected_faults_validate():
    published("run").validate(json.loads(to_json(samples.ran("mine"))))
    published("gate").validate(json.loads(to_json(samples.gated("mine"))))


def test_the_command_prints_lists_and_writes(tmp_path):
    assert call("schema spec").out == schema_text("spec")
    assert [line.split()[0] for line in call("schema").out.splitlines()] == list(FORMATS)
    assert call("schema --write-all", tmp_path).status == 0
    assert (tmp_path / "check.schema.json").read_text() == schema_text("check")
    assert "did you mean 'program'?" in call("schema programm").err
