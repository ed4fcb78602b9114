"""The built-in functions that are followed. They are known by identity, never by name."""

import ast
import collections
import contextlib
import inspect
import io
import typing
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce

from pipeproof.formulas.algebra import ONE, ZERO, normal
from pipeproof.formulas.expr import FALSE, TRUE, Expr, build, maximum
from pipeproof.formulas.sequences import Item
from pipeproof.sources.lift import (
    dicts,
    expressions,
    iterators,
    lists,
    objects,
    operators,
    text,
)
from pipeproof.sources.lift.code import type_of
from pipeproof.sources.lift.comparing import truth_of
from pipeproof.sources.lift.iteration import collected, iterate, with_items
from pipeproof.sources.lift.lists import View
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Closure, Stream
from pipeproof.sources.lift.values import (
    UNBOUND,
    Bound,
    Choice,
    Live,
    Span,
    Unfollowed,
    Value,
    ways_of,
)

Native = Callable[..., Value]

_NATIVES: dict[int, Native] = {id(real): own for real, own in iterators.NATIVES.items()}
_COUNTER = Unfollowed("a Counter is not followed; use a dict with `get(key, 0)`")


def _for(*reals: object) -> Callable[[Native], Native]:
    def register(native: Native) -> Native:
        _NATIVES.update(dict.fromkeys(map(id, reals), native))
        return native

    return register


def is_supported(real: object) -> bool:
    return id(real) in _NATIVES


def call_builtin(run: Run, real: object, args: list[Value], named: Mapping[str, Value]) -> Value:
    return call_native(run, _NATIVES[id(real)], Live(real), args, named)


def call_native(
    run: Run, native: Native, what: Value, args: list[Value], named: Mapping[str, Value]
) -> Value:
    """A native's signature says which arguments are supported."""
    try:
        _signature(native).bind(run, *args, **named)
    except TypeError:
        run.cannot(what, "calling" if isinstance(what, Live) else "calling this method of")
    for n, arg in enumerate(args):
        if isinstance(arg, Choice):
            return run.each_way(
                arg,
                lambda way: call_native(run, native, what, [*args[:n], way, *args[n + 1 :]], named),  # noqa: B023
            )
    return native(run, *args, **named)


_signature = cache(inspect.signature)

_for(len)(lambda run, value, /: operators.length(run, value))
_for(bool)(lambda run, value=FALSE, /: operators.truth(run, value))
_for(int)(lambda run, value=ZERO, /: operators.whole(run, value))
_for(str)(lambda run, value="", /: text.as_text(run, value, "", "s"))
_for(abs)(lambda run, n, /: run.facts.tidy(maximum(n := operators.whole(run, n), -n)))
_for(divmod)(
    lambda run, a, b, /: operators.divided(run, operators.whole(run, a), operators.whole(run, b))
)
_for(list)(lambda run, items=(), /: collected(run, items))
_for(collections.deque)(lambda run, items=(), /: collected(run, items, collections.deque))
_for(set, frozenset)(lambda run, items=(), /: expressions.as_set(run, collected(run, items)))
_for(tuple)(lambda run, items=(), /: with_items(run, items, tuple))
_for(collections.Counter)(lambda run: _COUNTER)
_for(contextlib.nullcontext)(lambda run: expressions.NO_CONTEXT)
_for(object.__init__)(lambda run: None)
_for(typing.cast)(lambda run, _, value, /: value)
_for(setattr)(
    lambda run, owner, name, value, /: objects.set_attribute(run, owner, _name(run, name), value)
)


def _name(run: Run, name: Value) -> str:
    return (
        name if isinstance(name, str) and name.isidentifier() else run.cannot(name, "naming with")
    )


@_for(print)
def _print(
    run: Run,
    /,
    *shown: Value,
    sep: Value = None,
    end: Value = None,
    file: Value = None,
    flush: Value = FALSE,
) -> None:
    if file is not None and not (isinstance(file, Live) and isinstance(file.thing, io.TextIOBase)):
        run.cannot(file, "printing to")
    for between in (sep, end):
        if between is not None and not text.is_text(between):
            run.cannot(between, "printing with")
    operators.truth(run, flush)
    for value in shown:
        text.as_text(run, value, "", "s")


@_for(dict)
def _dict(run: Run, /, **entries: Value) -> Value:
    table = dicts.new_dict(run)
    for name, value in entries.items():
        dicts.put(run, table, name, value)
    return table


@_for(collections.defaultdict)
def _defaultdict(run: Run, make: Value, /) -> Value:
    if not (isinstance(make, Closure | Bound) or (isinstance(make, Live) and callable(make.thing))):
        run.cannot(make, "making defaults with")
    return dicts.new_dict(run, make, collections.defaultdict)


@_for(range)
def _range(run: Run, first: Value, second: Value = UNBOUND, step: Value = ONE, /) -> Span:
    bounds = (ZERO, first, step) if second is UNBOUND else (first, second, step)
    start, stop, step = (operators.whole(run, bound) for bound in bounds)
    run.require(~step.equals(0), "ValueError for a step of 0")
    facts = run.facts

    def count(gap: Expr, stride: Expr) -> Expr:
        return facts.tidy(maximum(facts.quotient(normal(gap - 1), normal(stride)) + 1, 0))

    ways = partial(count, stop - start, step), partial(count, start - stop, -step)
    return Span(start, step, run.branch(step > 0, *ways))


def _extreme(op: str, run: Run, first: Value, /, *others: Value) -> Value:
    def of(items: list[Value]) -> Expr:
        if not items:
            run.fail(f"ValueError for the {op} of nothing")
        if any(type_of(way) is bool for item in items for _, way in ways_of(item)):
            run.cannot(items[0], f"taking the {op} of")
        numbers = [operators.whole(run, item) for item in items]
        return run.facts.tidy(reduce(partial(build, op), numbers))

    return of([first, *others]) if others else with_items(run, first, of)


_for(min)(partial(_extreme, "min"))
_for(max)(partial(_extreme, "max"))


@_for(sum)
def _sum(run: Run, items: Value, /, start: Value = ZERO) -> Value:
    if any(text.is_text(way) for _, way in ways_of(start)):
        run.fail("TypeError for a sum of strings")
    total = run.new(object, {"sum": start})

    def add(item: Value) -> None:
        run.write(total, "sum", operators.binary(run, ast.Add(), run.read(total, "sum"), item))

    iterate(run, items, add)
    return run.read(total, "sum")


def _search(settles: Expr, run: Run, items: Value, /) -> Value:
    found = object()

    def look(item: Value) -> None:
        holds = operators.truth(run, item)
        run.branch(
            holds if settles == TRUE else ~holds, partial(run.leave, found, settles), lambda: None
        )

    def go() -> Expr:
        iterate(run, items, look)
        return ~settles

    return run.catch(found, go)


_for(any)(partial(_search, TRUE))
_for(all)(partial(_search, FALSE))


@_for(sorted)
def _sorted(run: Run, items: Value, /) -> Value:
    def in_order(items: list[Value]) -> Value:
        for n in range(1, len(items)):
            if not run.facts.sure(operators.below(run, items[n - 1], items[n])):
                run.unsupported("sorting is not supported; make the items in their order")
        return lists.new_list(run, View.of(items))

    view = lists.view_of(run, collected(run, items))
    if not all(isinstance(node, Item) for node in view.nodes):
        run.unsupported("sorting is not supported; make the items in their order")
    return lists.with_items(run, view, in_order)


@_for(isinstance)
def _isinstance(run: Run, value: Value, among: Value, /) -> Expr:
    kind, classes = type_of(value), among if isinstance(among, tuple) else (among,)
    definite = all(cls in map(Live, (str, list, tuple, dict, int)) for cls in classes)
    if kind is None or (kind in (Stream, set) and not definite):
        run.cannot(value, "testing the type of")
    if not all(isinstance(cls, Live) and isinstance(cls.thing, type) for cls in classes):
        run.cannot(among, "testing against")
    return truth_of(issubclass(kind, tuple(cls.thing for cls in classes)))


@_for(type)
def _type(run: Run, value: Value, /) -> Value:
    kind = type_of(value)
    return run.cannot(value, "taking the type of") if kind in (None, Stream, set) else Live(kind)


@_for(getattr)
def _getattr(run: Run, owner: Value, name: Value, default: Value = UNBOUND, /) -> Value:
    return objects.attribute(
        run, owner, _name(run, name), None if default is UNBOUND else lambda: default
    )


@_for(hasattr)
def _hasattr(run: Run, owner: Value, name: Value, /) -> Value:
    absent = Live(_hasattr)
    found = objects.attribute(run, owner, _name(run, name), lambda: absent)
    return run.each_way(found, lambda way: truth_of(way != absent))
