"""How every command ends."""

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


def finish(result: Result, as_json: bool, to_text: Callable[[Result], str]) -> NoReturn:
    """Print the result, and exit with the status of its verdict."""
    print(to_json(result) if as_json else to_text(result))
    raise typer.Exit(EXIT_STATUS[result.verdict])
