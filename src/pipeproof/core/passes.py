"""A dependency pass as data, so that one definition is both applied and reasoned about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pipeproof.core.errors import InputError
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

    def __post_init__(self) -> None:
        for name, is_right, expected in (
            ("target", callable(self.target), "a test of an operation, such as ops('sgd')"),
            ("prior", isinstance(self.prior, Prior), "made by previous(), last() or their kin"),
            ("post", isinstance(self.post, str), "the name of an input slot"),
            ("side", self.side in ("before", "after"), "'before' or 'after'"),
            ("stream", isinstance(self.stream, str | None), "the name of a stream"),
        ):
            if not is_right:
                raise InputError(f"rule {self.name}: {name} must be {expected}")


@dataclass(frozen=True)
class Pass:
    name: str
    rules: Sequence[Rule]
    applies: Callable[[OpList], bool] = lambda _: True

    def __post_init__(self) -> None:
        if not all(isinstance(rule, Rule) for rule in self.rules):
            raise InputError("each rule of a pass must be a Rule")
