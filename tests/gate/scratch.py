"""A user's repository, and the commands that they run in it."""

import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from pipeproof.cli.main import main
from pipeproof.gate.claims import read_claims
from pipeproof.gate.judge import Judge
from pipeproof.gate.verdict import result_of

PROJECT = Path(__file__).parents[2]
DATA = PROJECT / "tests" / "data"

MODEL = """\
from pipeproof.model import warmup_model


def warmup(pp, rank):
    return {warmup}


model = warmup_model("mine", warmup, comms="{comms}")
"""
WARMUP_LINE = 5

SPEC = """\
subject = "../schedule.py"

[[claim]]
holds = "deadlock-free"
sizes = { pp = "2..4", microbatches = [4, 8] }
"""


@dataclass
class Ran:
    status: int
    out: str
    err: str


@dataclass
class Scratch:
    root: Path
    capture: pytest.CaptureFixture

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return Path(name)

    def copy(self, data, name):
        return self.write(name, (DATA / data).read_text())

    def read(self, name):
        return (self.root / name).read_text()

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def model(self, warmup="pp - rank", comms="fused", name="schedule.py"):
        return self.write(name, MODEL.format(warmup=warmup, comms=comms))

    def gated(self):
        """A model and a spec, with their baseline."""
        self.model()
        self.write("specs/mine.toml", SPEC)
        assert self.run("gate", "--update").status == 0

    def run(self, *arguments):
        self.capture.readouterr()
        with pytest.raises(SystemExit) as leaving:
            main(list(arguments))
        return Ran(leaving.value.code, *self.capture.readouterr())

    def judge(self, spec):
        """The one claim of a spec, judged in this process."""
        [claim] = read_claims(self.write("one.toml", spec))
        with closing(Judge()) as judge:
            return result_of(claim, judge.answer(claim.question), None)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        done = subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout

    def commit(self):
        self.git("init", "-q")
        self.git("add", ".")
        self.git("commit", "-qm", "Start")

    def files(self):
        paths = (p for p in self.root.rglob("*") if p.is_file())
        return {str(p.relative_to(self.root)): p.read_bytes() for p in paths}
