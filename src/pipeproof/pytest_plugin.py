"""The pytest entry point. pytest loads it in every suite, so it imports nothing until asked to."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pipeproof").addoption(
        "--pipeproof",
        action="append",
        default=[],
        metavar="PATH",
        help="collect each claim of this spec, or folder of specs, as a test",
    )
    parser.addini("pipeproof_specs", "specs whose claims are collected as tests", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("pipeproof") or config.getini("pipeproof_specs"):
        from pipeproof.cli.pytest_claims import Claims

        config.pluginmanager.register(Claims(config), "pipeproof-claims")
