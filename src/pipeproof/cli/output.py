"""How every command ends."""

import os
import sys
from collections.abc import Callable
from typing import NoReturn, Protocol, TypeVar

from pipeproof.core.findings import Verdict
from pipeproof.render.faults import not_checked_text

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


def with_limits(text: str, result: object) -> str:
    return "\n\n".join(filter(None, [text, not_checked_text(getattr(result, "not_checked", ()))]))


def _json(result: object) -> str:
    from pipeproof.render.json import to_json  # with msgspec, which a check in words never needs

    return to_json(result)


def finish(result: Result, as_json: bool, to_text: Callable[[Result], str]) -> NoReturn:
    """Print the result, and exit with the status of its verdict."""
    if is_speaker():
        print(_json(result) if as_json else with_limits(to_text(result), result), flush=True)
    sys.exit(EXIT_STATUS[result.verdict])
