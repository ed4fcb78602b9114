"""The methods of lists, deques, dicts, strings and named tuples that are followed."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace

from pipeproof.formulas.algebra import ZERO, normal
from pipeproof.sources.lift import (
    builtins,
    dicts,
    iteration,
    iterators,
    lists,
    operators,
    tallies,
    text,
)
from pipeproof.sources.lift.code import NODES, type_of
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.values import UNBOUND, Key, Nodes, Text, Value

_LAST = normal(-1)
_ON_CONSTANTS = {"startswith": 1, "endswith": 1, "upper": 0, "lower": 0, "strip": 0}  # arguments


def call_method(
    run: Run, receiver: Value, name: str, args: list[Value], named: Mapping[str, Value]
) -> Value:
    kind = type_of(receiver)
    if name == "append" and len(args) == 1 and not named:
        return lists.append(run, receiver, args[0])
    if name == "_replace" and not args and named.keys() <= dict(receiver.fields).keys():
        return replace(receiver, fields=tuple({**dict(receiver.fields), **named}.items()))
    constant = not named and all(isinstance(part, str) for part in (receiver, *args))
    if constant and _ON_CONSTANTS.get(name) == len(args):
        return run.code.value_of(getattr(receiver, name)(*args))
    native = _METHODS.get((dict if kind is defaultdict else kind, name))
    if native is None:
        run.unsupported(f"the method `{name}` of {run.code.described(receiver)} is not supported")
    return builtins.call_native(run, native, receiver, [receiver, *args], named)


def _get(run: Run, table: Value, key: Value, default: Value = None, /) -> Value:
    if default == ZERO and (count := tallies.count_at(run, table, key)) is not None:
        return count
    return dicts.look_up(run, table, key, lambda value: value, lambda: default)


def _set_default(run: Run, table: Value, key: Value, default: Value = None, /) -> Value:
    def missing() -> Value:
        dicts.put(run, table, key, default)
        return default

    return dicts.look_up(run, table, key, lambda value: value, missing)


def _pop_entry(run: Run, table: Value, key: Value, default: Value = UNBOUND, /) -> Value:
    """Only as `kwargs.pop(name)` is used."""
    names = dicts.keys_of(run, table).plain
    in_a_loop = any(watch.since > run.changeable(table).born for watch in run.watches)
    if in_a_loop or names is None or not all(isinstance(name, str) for name in (key, *names)):
        run.unsupported("taking entries out of this dict is not supported; use a list as a queue")
    if key not in names:
        return run.fail("KeyError") if default is UNBOUND else default
    value = run.read(table, Key(key))
    run.write(table, Key(key), UNBOUND)
    run.write(table, NODES, Nodes(lists.View.of(name for name in names if name != key).nodes))
    return value


def _entries(run: Run, table: Value, /, *, pairs: bool) -> Value:
    """It can be iterated once."""

    def entry(key: Value) -> Value:
        value = operators.item_of(run, table, key)
        return (key, value) if pairs else value

    return iterators.mapping(run, table, entry, is_view=True)


def _join(run: Run, between: Value, items: Value, /) -> Value:
    def join(items: list[Value]) -> Value:
        return text.joined(run, [part for item in items for part in (between, item)][1:])

    return iteration.with_items(run, items, join)


def _format(run: Run, template: Value, /, *args: Value, **named: Value) -> Value:
    if isinstance(template, Text):
        run.cannot(template, "formatting with")
    return text.formatted(run, template, list(args), named)


_METHODS: dict[tuple[type | None, str], builtins.Native] = {
    **{
        (kind, "extend"): lambda run, it, more, /: iteration.extend(run, it, more)
        for kind in (list, deque)
    },
    **{(kind, "clear"): lambda run, it, /: lists.clear(run, it) for kind in (list, deque)},
    (list, "copy"): lambda run, it, /: iteration.collected(run, it),
    (list, "pop"): lambda run, it, at=_LAST, /: lists.take(run, it, operators.whole(run, at)),
    (deque, "pop"): lambda run, it, /: lists.take(run, it, _LAST),
    (deque, "popleft"): lambda run, it, /: lists.take(run, it, ZERO),
    (dict, "get"): _get,
    (dict, "setdefault"): _set_default,
    (dict, "pop"): _pop_entry,
    (dict, "keys"): lambda run, table, /: iterators.mapping(
        run, table, lambda key: key, is_view=True
    ),
    (dict, "values"): lambda run, table, /: _entries(run, table, pairs=False),
    (dict, "items"): lambda run, table, /: _entries(run, table, pairs=True),
    (str, "join"): _join,
    (str, "format"): _format,
}
