"""pipeproof as a user installs it: outside the checkout, and without torch."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from tests.building import DATA

ROOT = Path(__file__).parent.parent
SPEC = 'subject = "mine.py"\n\n[[claim]]\nholds = "deadlock-free"\nsizes = "all"\n'


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/*.py")}
    assert set(listed) == {".".join(folder.parts) for folder in folders} | {"pipeproof.models"}


def call(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def committed_copy(folder):
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in ("src", "models"):
        shutil.copytree(ROOT / name, folder / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for arguments in (("init",), ("add", "."), (*identity, "commit", "-m", "Copy")):
        call("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_proves_checks_gates_and_runs(source, tmp_path):
    checkout, venv = committed_copy(tmp_path / "checkout"), tmp_path / "venv"
    pip = (sys.executable, "-m", "pip")
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", checkout, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{checkout.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    call(
        *pip, "--python", venv / "bin/python", "install", "--no-compile", requirement, cwd=tmp_path
    )
    shutil.rmtree(checkout)
    (packages,) = venv.glob("lib/*/site-packages")
    assert not list(packages.glob("torch*")) + list(packages.glob("models"))

    home = tmp_path / "home"
    (home / "specs").mkdir(parents=True)
    shutil.copy(ROOT / "models/1f1b.py", home / "specs/mine.py")
    (home / "specs/mine.toml").write_text(SPEC)

    def pipeproof(line, status=0):
        return call(venv / "bin/pipeproof", *line.split(), cwd=home, status=status)

    assert "gate" in pipeproof("--help").stdout
    for line in (
        "prove zb-v",
        "check 1f1b --pp 2 --microbatches 4 --dp 2 --html page.html",
        f"repair {DATA}/paddle/dp2-s2-amp-clip/before --rules paddle",
        "gate",
    ):
        assert json.loads(pipeproof(f"{line} --json").stdout)["verdict"] == "ok"
    assert "<script" in (home / "page.html").read_text()
    running = "run 1f1b --pp 2 --microbatches 2 --steps 1 --json"
    assert "torch" in pipeproof(running, status=2).stderr

    # Lend it the tests' own torch, which is too large to install a second time.
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    assert json.loads(pipeproof(running).stdout)["verdict"] == "ok"
