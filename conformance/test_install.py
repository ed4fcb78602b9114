"""pipeproof as a user installs it: outside the checkout, and without torch."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.building import DATA

ROOT = Path(__file__).parents[1]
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


def lend_dependencies(needy, packages):
    """Links what it declares, and only that, from the tests' own environment."""
    for requirement in map(Requirement, needy.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            needed = distribution(requirement.name)
            assert needed.version in requirement.specifier
            for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(needed.locate_file(top))
            lend_dependencies(needed, packages)


def test_an_install_from_git_proves_checks_gates_and_runs(tmp_path):
    checkout, venv = committed_copy(tmp_path / "checkout"), tmp_path / "venv"
    pip = (sys.executable, "-m", "pip")
    call(*pip, "wheel", "--no-deps", f"git+{checkout.as_uri()}", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    install = ("--python", venv / "bin/python", "install", "--no-deps", "--no-compile", wheel)
    call(*pip, *install, cwd=tmp_path)
    shutil.rmtree(checkout)
    (packages,) = venv.glob("lib/*/site-packages")
    lend_dependencies(Distribution.at(*packages.glob("pipeproof-*.dist-info")), packages)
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
    (packages / "lent.pth").write_text(str(distribution("torch").locate_file("")))
    assert json.loads(pipeproof(running).stdout)["verdict"] == "ok"
