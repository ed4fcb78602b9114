"""Mutation testing: mutmut changes the checker or the prover, and their tests should notice."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Of the prover, the files that decide whether a claim is proved. The others only look for
# rankings and formulas, which these verify, or put results into words.
_DECIDING = "arithmetic deadlock deciding edges obligations peak ranking sizes solver symbolic"
_DECIDING += " torch_lemma"
PARTS = {
    "check": (["src/pipeproof/check/*"], ["tests/check"]),
    "prove": (
        [
            "src/pipeproof/formulas/encoding.py",
            *(f"src/pipeproof/prove/{name}.py" for name in _DECIDING.split()),
        ],
        [
            "tests/prove",
            "tests/commands/test_prove.py",
            "tests/formulas/test_encoding.py",
            "--ignore=tests/prove/sharded",
        ],
    ),
}


def prepared(part: str) -> Path:
    """A copy of the project under build/, where mutmut keeps its results from run to run."""
    folder = ROOT / "build" / "code-mutants" / part
    for name in ("src", "models", "tests", "examples"):
        ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / name, folder / name, ignore=ignore, dirs_exist_ok=True)
    shutil.copy2(ROOT / "conftest.py", folder)
    sources, tests = PARTS[part]
    settings = {
        "source_paths": ["src"],
        "only_mutate": sources,
        "also_copy": ["conftest.py", "models", "examples"],
        "pytest_add_cli_args_test_selection": tests,
        "timeout_multiplier": 3.0,
    }
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    project = (ROOT / "pyproject.toml").read_text()
    (folder / "pyproject.toml").write_text(f"{project}\n[tool.mutmut]\n{table}")
    return folder


def mutmut(folder: Path, *arguments: str, check: bool = True) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "mutmut", *arguments],
        cwd=folder,
        env=os.environ | {"HYPOTHESIS_PROFILE": "mutation"},
        capture_output=True,
        text=True,
    )
    if check and done.returncode:
        raise SystemExit(done.stdout[-4000:] + done.stderr)
    return done.stdout


def outcomes(folder: Path) -> dict[str, str]:
    lines = mutmut(folder, "results", "--all", "true").splitlines()
    return dict(line.strip().split(": ") for line in lines if "__mutmut_" in line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--sample", type=int, default=500, help="how many mutants to try")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", default=str(os.cpu_count()))
    arguments = parser.parse_args()

    folder = prepared(arguments.part)
    # mutmut has no command that only writes the mutants. It does so before it rejects a name.
    mutmut(folder, "run", "no-such-mutant", check=False)
    names = sorted(outcomes(folder))
    sample = random.Random(arguments.seed).sample(names, min(arguments.sample, len(names)))
    mutmut(folder, "run", "--max-children", arguments.jobs, *sample)
    found = outcomes(folder)
    for name in sorted(sample):
        if found[name] not in ("killed", "timeout"):
            print(mutmut(folder, "show", name))
    counts = Counter(found[name] for name in sample)
    print(f"{len(sample):,} of {len(names):,} mutants of {arguments.part}: {dict(counts)}")


if __name__ == "__main__":
    main()
