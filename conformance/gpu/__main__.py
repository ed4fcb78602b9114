"""`make gpu`: the GPU tests, with the Python at hand and no network.

Exits with 0 if all passed, 1 if one failed, 2 if something is missing, and 3 if time ran out.
"""

import argparse
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from conformance.gpu import needs

ROOT = Path(__file__).parents[2]
SOURCES = ("pyproject.toml", "README.md", "src", "models")
# The most telling first.
TESTS = [
    f"conformance/gpu/test_{name}.py"
    for name in ("first", "rules", "host_waits", "modes", "nccl", "large_runs")
]
TEST_SECONDS = 150
WIND_DOWN_SECONDS = 15


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, required=True)
    parser.add_argument("--wheels", type=Path, help="a folder with what this Python lacks")
    parser.add_argument("--seconds", type=float, default=470)
    options, for_pytest = parser.parse_known_args(arguments)
    deadline = time.monotonic() + options.seconds - WIND_DOWN_SECONDS
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pipeproof-gpu-") as site:
        reason = needs.why_no_gpu() or needs.why_not_this_python() or install(site, options.wheels)
        headline = f"Nothing was run with {sys.executable}: {reason or 'pytest did not start'}."
        options.report.write_text(f"# The GPU tests\n\n{headline}\n")
        if reason:
            print(headline, file=sys.stderr)
            return 2
        status = run_tests(site, options.report, [*TESTS, *for_pytest], deadline)
    print(f"The report is in {options.report}.")
    return status


def install(site, wheels):
    """Into `site`, which leaves the Python as it was. Gives the reason if it cannot."""
    files = sorted(wheels.glob("*.whl")) if wheels else []
    if wheels and not files:
        return f"{wheels} holds no wheel"
    if files and (reason := _pip_install(site, files)):
        return reason
    sys.path.insert(0, site)
    importlib.invalidate_caches()
    if missing := needs.missing_packages():
        version = ".".join(map(str, sys.version_info[:2]))
        return (
            f"it lacks {', '.join(missing)}. Where there is a network, run `pip download "
            f"--only-binary=:all: --python-version {version} -d wheels {' '.join(missing)}`; "
            "then bring that folder along, and add WHEELS=wheels"
        )
    with tempfile.TemporaryDirectory() as copy:  # setuptools builds where it finds the sources
        for name in SOURCES:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, Path(copy, name)
            )
        return _pip_install(site, [copy])


def _pip_install(site, what):
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    command = [sys.executable, "-m", "pip", "install", *flags, "--target", site, *what]
    done = subprocess.run(command, env=_environment(site), capture_output=True, text=True)
    return f"pip failed:\n{done.stderr.strip()}" if done.returncode else None


def run_tests(site, report, arguments, deadline):
    plugins = ["-p", "pytest_timeout", "-p", "conformance.gpu.report", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *plugins, f"--gpu-report={report.resolve()}"]
    command += [f"--timeout={TEST_SECONDS}", "--verbose", "--tb=short", *arguments]
    tests = subprocess.Popen(command, cwd=ROOT, env=_environment(site), start_new_session=True)
    try:
        return int(tests.wait(max(0, deadline - time.monotonic())) != 0)
    except subprocess.TimeoutExpired:
        print("\nTime is up. The report names the tests that were not reached.", flush=True)
        return 1 if "| failed |" in report.read_text() else 3
    finally:
        with suppress(subprocess.TimeoutExpired):
            tests.send_signal(signal.SIGINT)
            tests.wait(WIND_DOWN_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(tests.pid, signal.SIGKILL)  # with the ranks of scripts that hang


def _environment(site):
    path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    # The plugins that a machine happens to have are none of ours.
    own = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
    return os.environ | own


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
