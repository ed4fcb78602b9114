"""Strings with numbers in them, such as f"{rank}F{microbatch}"."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from string import Formatter

from pipeproof.formulas.expr import Expr
from pipeproof.sources.lift import calls, objects
from pipeproof.sources.lift.code import FLOATS, type_of
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.values import Choice, Live, Text, Unfollowed, Value

_UNKNOWN = Unfollowed(
    "this text is not followed; build cells from ints and strings, with no format"
)


def is_text(value: Value) -> bool:
    return isinstance(value, str | Text)


def joined(run: Run, pieces: Iterable[Value]) -> Value:
    pieces = list(pieces)
    for n, piece in enumerate(pieces):
        if isinstance(piece, Choice):
            before, after = pieces[:n], pieces[n + 1 :]
            return run.each_way(piece, lambda way: joined(run, [*before, way, *after]))  # noqa: B023
    parts: list[str | Expr] = [""]
    for piece in pieces:
        if not is_text(piece):
            return piece if isinstance(piece, Unfollowed) else run.fail("TypeError for text")
        for part in piece.parts if isinstance(piece, Text) else [piece]:
            if isinstance(part, str):
                parts[-1] = f"{parts[-1]}{part}"
            else:
                parts += [part, ""]
    return parts[0] if len(parts) == 1 else Text(tuple(parts))


def as_text(run: Run, value: Value, spec: Value = "", conversion: str = "") -> Value:
    """`format(value, spec)`, or with the conversion "s", `str(value)`."""
    if isinstance(value, Choice):
        return run.each_way(value, lambda way: as_text(run, way, spec, conversion))
    kind = type_of(value)
    if kind is int and (spec == "" or (spec == "d" and not conversion)):
        return str(value.value) if value.op == "number" else Text(("", value, ""))
    if spec != "":
        if not _takes(str if conversion else float if value is FLOATS else kind, spec):
            run.cannot(value, "formatting")
        return _UNKNOWN
    if is_text(value) and conversion in ("", "s"):
        return value
    if isinstance(value, Live) and isinstance(value.thing, Enum) and conversion in ("", "s"):
        own = (vars(base) for base in type(value.thing).__mro__ if base.__module__ != "enum")
        if not any(
            hasattr(names.get(n), "__code__") and names[n].__module__ != "enum"
            for names in own
            for n in ("__str__", "__format__")
        ):
            return str(value.thing) if conversion else format(value.thing)
    methods = ["__format__"] * (not conversion) + ["__str__"] * (conversion in ("", "s"))
    for name in (*methods, "__repr__"):
        if method := objects.special(run, value, name):
            return calls.call(run, method, [""] * (name == "__format__"), {})
    return value if isinstance(value, Unfollowed) else _UNKNOWN


def _takes(kind: type | None, spec: Value) -> bool:
    """Whether no value of this type raises an exception for the format."""
    if kind not in (int, bool, float, str) or not isinstance(spec, str) or spec.endswith("c"):
        return False
    try:
        format(kind(), spec)
    except ValueError:
        return False
    return True


def formatted(run: Run, template: str, args: list[Value], named: Mapping[str, Value]) -> Value:
    """`template.format(...)`."""
    try:
        fields = list(Formatter().parse(template))
    except ValueError:
        run.fail("ValueError for a format")
    names = [name for _, name, _, _ in fields if name is not None]
    known = {**{str(n): arg for n, arg in enumerate(args)}, **named}
    automatic = iter(map(str, range(len(names))))
    if "" in names and any(map(str.isdigit, names)):
        run.fail("ValueError for a format")
    pieces: list[Value] = []
    for literal, name, spec, conversion in fields:
        pieces.append(literal)
        if name is not None:
            if (name := name or next(automatic)) not in known:
                run.unsupported("this format is not supported; use an f-string")
            pieces.append(as_text(run, known[name], spec, conversion or ""))
    return joined(run, pieces)


def interpolated(run: Run, template: str, given: Value) -> Value:
    """`template % given`, with %d and %s."""
    literals, kinds = (parts := re.split("%([ds])", template))[::2], parts[1::2]
    args = given if isinstance(given, tuple) else (given,)
    plain = all(
        type_of(a) in (int, str)[: 1 + (k == "s")] for k, a in zip(kinds, args, strict=False)
    )
    if "%" in "".join(literals) or len(kinds) != len(args) or not plain:
        run.unsupported("this format is not supported; use an f-string")
    texts = [as_text(run, arg) for arg in args]
    return joined(run, [p for pair in zip(literals, [*texts, ""], strict=True) for p in pair])
