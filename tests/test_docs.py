"""Runs what the docs show.

In a `console` block, a line after `$ ` is a command, which must exit with 0 unless it ends in
`# exit N`. The other lines must appear in its output, in order; `...` stands for anything.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
