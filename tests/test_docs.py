"""Runs what the docs show.

In a `console` block, a line after `$ ` is a command, which must exit with 0 unless it ends in
`# exit N`. The other lines must appear in its output, in order; `...` stands for anything.
An `sh` block shows no output, and is not run: only its commands' flags are checked.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeproof.cli.main import build_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(page):
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, *shown = entry.splitlines()
            status = re.search(r"# exit (\d+)$", command)
            yield command, int(status[1]) if status else 0, shown


def missing_from(output, shown):
    text, at = " ".join(output.split()), 0
    for line in shown:
        for piece in line.split("..."):
            piece = " ".join(piece.split())
            at = text.find(piece, at)
            if at < 0:
                return line
            at += len(piece)
    return None


def test_output_that_is_not_there_is_noticed():
    assert missing_from("one two\nthree", ["one ...", "...", "three"]) is None
    assert missing_from("one two\nthree", ["three", "one"]) == "one"


@pytest.mark.parametrize("page", [p for p in PAGES if any(commands_in(p))], ids=lambda p: p.name)
def test_commands_do_what_the_page_shows(page, tmp_path):
    for folder in ("examples", "models", "specs", "tests/data"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    inherited = {name: value for name, value in os.environ.items() if "GITHUB" not in name}
    for command, status, shown in commands_in(page):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path,
            env={**inherited, "PATH": path, "COLUMNS": "100"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode, missing_from(done.stdout, shown)) == (status, None), (
            f"{command}\n{done.stdout}"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_flags_that_pages_give_to_commands_exist():
    commands = build_app([]).commands
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    calls = re.findall(rf"pipeproof ({'|'.join(commands)})\b([^`#&\n]*)", text)
    assert len(calls) > 40
    for name, rest in calls:
        known = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        own = re.sub("'.*?'", "", rest).partition(" -- ")[0]
        assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", own)) <= known, name + rest


def test_the_files_that_pages_name_exist():
    package = ROOT / "src/pipeproof"
    folders = {path.name for path in package.iterdir()} | {"examples", "models", "conformance"}
    text = "\n".join(page.read_text() for page in PAGES)
    named = re.findall(r"(?<=[` :])(\w+)/([\w/-]*(?:\.py|\.json)?)(?=[` :\n])", text)
    paths = {f"{folder}/{rest}" for folder, rest in named if folder in folders}
    assert {"check/certificate.py", "examples/tasks/reverser.py"} <= paths
    assert [path for path in paths if not any((at / path).exists() for at in (ROOT, package))] == []


def test_the_pages_that_the_code_names_exist():
    files = [ROOT / "action.yml", *ROOT.glob("src/**/*.py"), *ROOT.glob("specs/*.toml")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
