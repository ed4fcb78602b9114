"""How every command ends."""

import os
import sys
from collections.abc import Callable
from typing import NoReturn, Protocol, TypeVar

import typer

from pipeproof.core.findings import Verdict
from pipeproof.render.json import to_json

EXIT_STATUS: dict[Verdict, int] = {"ok": 0, "fault": 1, "unknown": 3}


class Judged(Protocol):
    @property
    def verdict(self) -> Verdict: ...


Result = TypeVar("Result", bound=Judged)


def is_speaker() -> bool:
    """Under torchrun every rank runs the command, and only the first prints."""
    if "RANK" not in os.environ or sys.argv[1:2] != ["run"]:
        return True
    from pipeproof.run.engine import pool

    return pool.is_speaker()


def finish(result: Result, as_json: bool, to_text: Callable[[Result], str]) -> NoReturn:
    """Print the result, and exit with the status of its verdict."""
    if is_speaker():
        print(to_json(result) if as_json else to_text(result), flush=True)
    raise typer.Exit(EXIT_STATUS[result.verdict])
