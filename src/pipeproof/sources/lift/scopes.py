"""Where names live, and the values that carry code."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeproof.formulas.expr import Expr
from pipeproof.sources.lift.values import Ref, Value

Consumer = Callable[[Value], object]
Function = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True, eq=False)
class Scope:
    """A function's or a comprehension's names. The outermost one has real objects instead."""

    file: str | None  # None for pipeproof's own stand-ins, whose lines are not cited
    outer: "Scope | None" = None
    frame: Ref | None = None
    names: frozenset[str] = frozenset()
    real: tuple[Mapping[str, Any], ...] = ()  # the closure, the globals and the built-ins
    first_argument: Value = None  # for `super()`
    consumer: Consumer | None = None  # of what a generator yields
    loops: list[tuple[object, object]] = field(default_factory=list)  # `break`, `continue` targets


@dataclass(frozen=True, eq=False)
class Closure:
    node: Function
    scope: Scope
    defaults: Mapping[str, Value]
    born: int = -1


@dataclass(frozen=True, eq=False)
class Stream:
    """Items in order. `each` hands them to a consumer, so that a generator stays lazy."""

    each: Callable[[Consumer], object]
    at: Callable[[Expr], Value] | None = None
    length: Callable[[], Expr | None] = lambda: None  # with `at`, None means that it never ends
    runs_code: bool = False  # getting an item may have effects
    born: int = -1
    is_view: bool = False  # of a dict: it can be iterated, but is no iterator
