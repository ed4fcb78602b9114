"""From real objects to values, and from a real function to the source that it was compiled from."""

import ast
import hashlib
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from pipeproof.formulas.algebra import ZERO, normal
from pipeproof.formulas.expr import FALSE, TRUE, Expr
from pipeproof.formulas.sequences import Item
from pipeproof.sources.lift.scopes import Function, Stream
from pipeproof.sources.lift.values import (
    Bound,
    Frozen,
    Key,
    Live,
    Nodes,
    Ref,
    Span,
    Text,
    Unfollowed,
    Value,
)

NODES, HEAD, TAIL = "<items>", "<items taken from the front>", "<items taken from the end>"
FILLED, FACTORY = "<entries that a loop made>", "<default factory>"
STEPS = "<steps that a dict has counted>"
FLOATS = Unfollowed("floats are not followed; divide with //, and round up with -(-a // b)")

_STAND_INS = Path(__file__).parents[1]  # the adapters of the frameworks have some too
_MOST_ITEMS = 256
_DEEPEST = 6


@dataclass
class Code:
    stand_ins: Mapping[int, tuple[str, Any]] = field(default_factory=dict)  # by the real one's id
    sealed: frozenset[str] = frozenset()  # attributes that no object may be given
    used: dict[str, None] = field(default_factory=dict)
    sources: dict[str, bytes] = field(default_factory=dict)

    def value_of(self, thing: Any, depth: int = 0) -> Value:
        """Containers are copied, and cannot be changed: they would keep state between calls."""
        if id(thing) in self.stand_ins:
            name, thing = self.stand_ins[id(thing)]
            self.used[name] = None
        kind = type(thing)
        if thing is None or kind in (str, Expr, Unfollowed):
            return thing
        if kind in (bool, int):
            return (TRUE if thing else FALSE) if kind is bool else normal(thing)
        if kind is float:
            return FLOATS
        if kind is defaultdict:
            return Unfollowed(
                "a defaultdict from outside keeps state between calls; make it inside"
            )
        if kind is range:
            return Span(*map(normal, (thing.start, thing.step, len(thing))))
        if kind is MethodType:
            return Bound(self.value_of(thing.__func__), self.value_of(thing.__self__))
        if kind not in (tuple, list, deque, set, frozenset, dict) and not is_named_tuple(kind):
            return Live(thing)
        if len(thing) > _MOST_ITEMS or depth > _DEEPEST:
            return Unfollowed("a table this large is not followed; compute its entries")
        items = tuple(self.value_of(item, depth + 1) for item in thing)
        if kind is tuple:
            return items
        if is_named_tuple(kind):
            return Frozen(kind, tuple(zip(kind._fields, items, strict=True)), True)
        fields: dict[Value, Value] = {NODES: Nodes(tuple(Item(TRUE, item) for item in items))}
        if kind is dict:
            values = (self.value_of(value, depth + 1) for value in thing.values())
            fields |= dict(zip(map(Key, items), values, strict=True))
        fields |= (
            {FILLED: Nodes(), FACTORY: None, STEPS: ZERO}
            if kind is dict
            else {HEAD: ZERO, TAIL: ZERO}
        )
        return Frozen(set if kind is frozenset else kind, tuple(fields.items()), True)

    def syntax(self, function: FunctionType) -> Function | str:
        """Or why there is none. The file must compile to the very code that is loaded."""
        code, name = function.__code__, function.__qualname__
        if str(function.__globals__.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
            return f"{function.__module__}.{name} is not among the supported functions"
        try:
            source = self.sources.get(code.co_filename) or Path(code.co_filename).read_bytes()
            nodes, codes = _parsed(source)
        except (OSError, SyntaxError, ValueError):
            return f"the source of {name} is not available"
        found = nodes[code.co_firstlineno, code.co_name]
        if len(found) != 1 or code not in codes:
            return f"{code.co_filename} does not hold exactly one function that is {name} as loaded"
        self.sources[code.co_filename] = source
        return found[0]

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file for file in self.sources if not is_stand_in(file))

    @property
    def digest(self) -> str:
        parts = sorted(hashlib.sha256(self.sources[file]).digest() for file in self.files)
        return "sha256:" + hashlib.sha256(b"".join(parts)).hexdigest()

    def described(self, value: Value) -> str:
        if isinstance(value, Live):
            name = getattr(value.thing, "__qualname__", None) if callable(value.thing) else None
            return f"`{name}`" if isinstance(name, str) else f"a {type(value.thing).__name__}"
        if (kind := type_of(value)) is Stream:
            return "an iterator"
        return (
            "None" if value is None else f"a value of type {kind.__name__ if kind else 'function'}"
        )


def is_stand_in(file: str) -> bool:
    return Path(file).is_relative_to(_STAND_INS)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def type_of(value: Value) -> type | None:
    if isinstance(value, Expr):
        return bool if value.is_condition else int
    if isinstance(value, Ref | Frozen):
        return value.cls
    if isinstance(value, Live):
        return type(value.thing)
    known: dict[type, type] = {
        str: str,
        Text: str,
        tuple: tuple,
        Span: range,
        type(None): type(None),
    }
    return known.get(type(value))


@cache
def _parsed(source: bytes) -> tuple[dict[tuple[int, str], list[Function]], set[CodeType]]:
    tree = ast.parse(source)
    nodes: dict[tuple[int, str], list[Function]] = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            nodes[line, node.name].append(node)
        elif isinstance(node, ast.Lambda):
            nodes[node.lineno, "<lambda>"].append(node)
    return nodes, set(_codes(compile(source, "", "exec", dont_inherit=True)))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
