"""A framework that is missing skips its tests, unless PIPEPROOF_REQUIRE_FRAMEWORKS demands it.

That variable is 1 for all frameworks, or a list such as torch,paddle.
"""

import os

import pytest

from pipeproof.core.errors import InputError
from pipeproof.sources.frameworks.registry import FRAMEWORKS, load_framework


def _required():
    value = os.environ.get("PIPEPROOF_REQUIRE_FRAMEWORKS", "")
    names = [] if value in ("", "0") else list(FRAMEWORKS) if value == "1" else value.split(",")
    if unknown := set(names) - set(FRAMEWORKS):
        raise pytest.UsageError(f"PIPEPROOF_REQUIRE_FRAMEWORKS names no framework: {unknown}")
    return [FRAMEWORKS[name].package for name in names]


def pytest_configure():
    _required()


@pytest.fixture(scope="session")
def framework():
    """Loads a subject such as torch:1F1B, or skips the test."""

    def load(name):
        try:
            return load_framework(name)
        except InputError as error:
            if "is not installed" not in str(error):
                raise
            pytest.skip(f"could not import '{FRAMEWORKS[name.partition(':')[0]].package}': {error}")

    return load


def _fail_if_required(report):
    """This also catches `pytest.importorskip`, whose reason has the same words."""
    reason = str(report.longrepr[2]) if report.skipped and type(report.longrepr) is tuple else ""
    if any(f"could not import '{package}" in reason for package in _required()):
        report.outcome = "failed"
        report.longrepr = f"a required framework is missing: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_required((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_required((yield))
