"""A dependency pass as data, so that one definition is both applied and reasoned about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pipeproof.core.op_lists import OpList, PaddleOp

Match = Callable[[PaddleOp], bool]
Search = Literal["previous", "before-first", "last", "itself"]


@dataclass(frozen=True)
class Prior:
    """How a rule finds the variable that its dependency reads."""

    search: Search
    match: Match
    slot: str | None = None  # of the operation found; by default, its first output
    otherwise: "Prior | None" = None


@dataclass(frozen=True)
class Rule:
    """Next to each target, a nop that reads the prior variable and writes the input `post`."""

    name: str
    why: str
    target: Match
    prior: Prior
    post: str
    side: Literal["before", "after"] = "before"
    stream: str | None = None  # that the target moves to


@dataclass(frozen=True)
class Pass:
    name: str
    rules: Sequence[Rule]
    applies: Callable[[OpList], bool] = lambda _: True
