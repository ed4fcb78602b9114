"""Names from users' files stay text in JUnit XML, Markdown and annotations."""

from dataclasses import replace
from urllib.parse import unquote
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pipeproof.core.findings import Basis, Fault, Place, Step
from pipeproof.gate.result import ClaimResult, Finding, GateResult
from pipeproof.render import markdown as md
from pipeproof.render.faults import printable
from pipeproof.render.gate import gate_text
from pipeproof.render.gate_ci import annotations, junit_xml, markdown_summary

_PIECES = [*"\n\r\x00\x1b\ud800|`*_\\<>&%,:#[]()! a", "```", "<img src=x>", "::error::", "[a](b)"]
NAMES = st.lists(st.sampled_from(_PIECES), max_size=6).map(lambda parts: f"x{''.join(parts)}x")
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def failed(name):
    fault = Fault("deadlock", name, (Step(0, name, name),), notes=(name,))
    finding = Finding("deadlock", name, Basis.CHECKED, (fault,), notes=(name,))
    place = Place(name, 3)
    claim = ClaimResult(name, place, name, "deadlock-free", False, name, "fault", name, finding)
    return GateResult("fault", (fault,), (replace(claim, subject_place=Place(name, 7)),), (name,))


def shape(markdown):
    """The elements of a page, without its text."""
    tokens = [part for token in PARSER.parse(markdown) for part in [token, *(token.children or ())]]
    return [token.type for token in tokens if token.type != "text"]


@given(NAMES)
def test_junit(name):
    root = fromstring(junit_xml(failed(name)).encode())
    assert (root.get("tests"), root.get("failures")) == ("2", "2")
    assert root.find("*/testcase").get("name") == printable(name)


@given(NAMES)
@example("x\\|x")
@example("x\\\\|x")
def test_markdown(name):
    assert shape(markdown_summary(failed(name))) == shape(markdown_summary(failed("plain")))
    [inline] = PARSER.parse(md.table([md.text(name)], []))[4:5]
    assert "".join(child.content for child in inline.children) == printable(name)


@given(NAMES)
def test_annotations(name):
    lines = annotations(failed(name)).splitlines()
    assert len(lines) == 3
    _, command, message = lines[0].split("::", 2)
    properties = dict(pair.split("=", 1) for pair in command.removeprefix("error ").split(","))
    text = printable(name)
    assert {key: unquote(value) for key, value in properties.items()} == {
        "file": text,
        "line": "7",
        "title": text,
    }
    assert unquote(message) == text


@given(NAMES)
def test_terminal(name):
    assert gate_text(failed(name), verbose=True).replace("\n", "").isprintable()


def test_a_comment_notifies_nobody_and_links_nowhere():
    assert md.text("@team http://a www.b") == r"@&#8203;team http\://a www\.b"


def test_unknown_is_an_error_in_junit():
    claim = replace(failed("a").claims[0], verdict="unknown")
    root = fromstring(junit_xml(GateResult("unknown", (), (claim,))))
    assert (root.get("errors"), root.get("failures")) == ("1", "0")


def test_a_long_summary_fits_in_a_comment_and_keeps_the_failure():
    [claim] = failed("the one").claims
    met = (replace(claim, verdict="ok", message="long " * 400),) * 500
    summary = markdown_summary(GateResult("fault", (), (*met, claim)))
    assert len(summary) < 65_536
    assert "| FAIL | `the one`" in summary


@pytest.mark.parametrize("wrong", [("--jobs", "0"), ("--junit", "/dev/full")])
def test_no_wrong_call_leaves_an_earlier_pass(repo, wrong):
    repo.gated()
    assert repo.run("gate", "--markdown", "m.md").status == 0
    repo.model(comms="adjacent")
    assert repo.run("gate", "--markdown", "m.md", *wrong).status == 2
    assert "pipeproof failed" in repo.read("m.md")


def test_an_interrupted_gate_leaves_no_earlier_pass(repo, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    repo.gated()
    outputs = ("--markdown", "m.md", "--junit", "j.xml", "--html", "p.html")
    assert repo.run("gate", *outputs).status == 0
    monkeypatch.setattr("pipeproof.cli.gate.gate", interrupted)
    assert repo.run("gate", *outputs).status == 130
    assert all("did not finish" in repo.read(name) for name in outputs[1::2])


def test_a_report_never_replaces_an_input(repo):
    repo.gated()
    before = repo.files()
    assert repo.run("gate", "--junit", "specs/mine.toml").status == 2
    size = ("--pp", "2", "--microbatches", "2")
    assert repo.run("check", "schedule.py", *size, "--html", "schedule.py").status == 2
    assert repo.files() == before


@pytest.mark.parametrize(
    "call",
    [
        "gate loop",
        "gate loop/a.toml",
        "init loop",
        "export loop -o x.csv",
        "export 1f1b --pp 2 --microbatches 2 -o loop",
        "check 1f1b --pp 2 --microbatches 2 --html loop",
    ],
)
def test_a_link_to_itself_is_wrong_input(repo, call):
    (repo.root / "loop").symlink_to("loop")
    assert repo.run(*call.split()).status == 2
