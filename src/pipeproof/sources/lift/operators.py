"""Arithmetic, comparisons, truth, and subscripts."""

import ast
from collections.abc import Callable
from enum import Enum
from functools import partial

from pipeproof.formulas.algebra import ONE, ZERO, multiples, normal, unknowns
from pipeproof.formulas.expr import FALSE, TRUE, Expr, any_of, as_number, build, precedes
from pipeproof.formulas.model import PP
from pipeproof.formulas.sequences import Repeat
from pipeproof.sources.lift import calls, dicts, iteration, lists, objects, tallies, text
from pipeproof.sources.lift.code import FACTORY, FLOATS, type_of
from pipeproof.sources.lift.comparing import as_tuple, equal, identical, overrides, truth_of
from pipeproof.sources.lift.lists import View
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Closure, Stream
from pipeproof.sources.lift.values import Bound, Choice, Live, Span, Text, Unfollowed, Value

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_LARGEST_POWER = 64
_MOST_COPIES = 16


def whole(run: Run, value: Value) -> Expr:
    """An int, or a bool as one."""
    if isinstance(value, Choice):
        merged: Expr = run.each_way(value, partial(whole, run))
        return merged
    if not isinstance(value, Expr):
        run.cannot(value, "counting with")
    return normal(as_number(value))


def truth(run: Run, value: Value) -> Expr:
    if isinstance(value, Choice):
        return normal(run.each_way(value, partial(truth, run)))
    if isinstance(value, Expr):
        return value if value.is_condition else normal(~value.equals(0))
    if value is None or isinstance(value, str | Text | Closure | Bound):
        return truth_of(bool(value))
    if method := objects.special(run, value, "__bool__"):
        result = calls.call(run, method, [], {})
        if type_of(result) is not bool:
            run.cannot(value, "testing")
        return normal(result)
    kind = type_of(value)
    if (
        isinstance(value, Live)
        and isinstance(value.thing, Enum)
        and not overrides(type(value.thing))
    ):
        return truth_of(bool(value.thing))
    if kind in (None, Stream) or (hasattr(kind, "__bool__") and kind is not range):
        run.cannot(value, "testing")
    return normal(length(run, value) > 0) if hasattr(kind, "__len__") else TRUE


def length(run: Run, value: Value) -> Expr:
    if isinstance(value, Span):
        return value.count
    if (items := value if isinstance(value, str) else as_tuple(value)) is not None:
        return normal(len(items))
    if lists.is_list(value):
        return lists.length(run, lists.view_of(run, value))
    if dicts.is_dict(value):
        return lists.length(run, dicts.keys_of(run, value))
    if method := objects.special(run, value, "__len__"):
        count = whole(run, calls.call(run, method, [], {}))
        run.require(count >= 0, "ValueError for a negative length")
        return count
    return run.cannot(value, "taking the length of")


def divided(run: Run, dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    run.require(~divisor.equals(0), "ZeroDivisionError")
    # A loop's step is left as it is divided, so that all its turns have one formula.
    is_step = any(watch.turn in unknowns(dividend) for watch in run.watches[-1:])
    groups, rest = multiples(divisor, PP)
    if is_step and rest == ZERO and groups != ONE and run.facts.sure(groups >= 1):
        turn = dividend // PP  # so that n // (pp * chunks) is written as n // pp // chunks
        return normal(turn // groups), normal(turn % groups * PP + dividend % PP)
    exact = normal(dividend // divisor)
    quotient = exact if is_step else run.facts.quotient(dividend, divisor, likely=(PP,))
    if quotient == exact:
        return quotient, normal(dividend % divisor)
    return quotient, normal(dividend - quotient * divisor)


def binary(run: Run, op: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(left, Choice) or isinstance(right, Choice):
        return run.each_way(left, lambda a: run.each_way(right, lambda b: binary(run, op, a, b)))
    if isinstance(left, Expr) and isinstance(right, Expr):
        return _on_numbers(run, op, left, right)
    if isinstance(op, ast.Mod) and isinstance(left, str):
        return text.interpolated(run, left, right)
    if isinstance(op, ast.Add):
        if text.is_text(left) and text.is_text(right):
            return text.joined(run, [left, right])
        if isinstance(left, tuple) and isinstance(right, tuple):
            return left + right
        if type_of(left) is type_of(right) is list:
            iteration.extend(run, made := iteration.collected(run, left), right)
            return made
    for items, times in ((left, right), (right, left)):
        if isinstance(op, ast.Mult) and isinstance(times, Expr):
            return _repeated(run, items, whole(run, times))
    return run.cannot(right if isinstance(right, Unfollowed) else left, "computing with")


def _repeated(run: Run, items: Value, times: Expr) -> Value:
    few = times.op == "number" and times.value <= _MOST_COPIES
    if isinstance(items, tuple | str) and few:
        return items * times.value
    if type_of(items) is not list:
        run.cannot(items, "computing with")
    view = lists.view_of(run, iteration.collected(run, items))
    if few:
        return lists.new_list(run, View(view.nodes * times.value))
    count = run.facts.tidy(build("max", times, 0))
    return lists.new_list(run, View((Repeat(TRUE, run.fresh_turn(), count, view.nodes),)))


def _on_numbers(run: Run, op: ast.operator, left: Expr, right: Expr) -> Value:
    if left.is_condition and right.is_condition and isinstance(op, ast.BitAnd | ast.BitOr):
        return normal(left & right if isinstance(op, ast.BitAnd) else left | right)
    left, right = whole(run, left), whole(run, right)
    small = right.value if right.op == "number" and 0 <= right.value <= _LARGEST_POWER else None
    if type(op) in _ARITHMETIC:
        return normal(build(_ARITHMETIC[type(op)], left, right))
    if isinstance(op, ast.FloorDiv | ast.Mod):
        return divided(run, left, right)[isinstance(op, ast.Mod)]
    if isinstance(op, ast.Div):
        run.unsupported(FLOATS.why)
    if isinstance(op, ast.LShift | ast.RShift) and small is not None:
        return normal(left * 2**small if isinstance(op, ast.LShift) else left // 2**small)
    if isinstance(op, ast.Pow) and small is not None and left.op == "number":
        return normal(left.value**small)
    if isinstance(op, ast.BitAnd) and right.op == "number" and (right.value + 1).bit_count() == 1:
        return normal(left % (right.value + 1)) if right.value >= 0 else run.cannot(right)
    return run.unsupported(f"{type(op).__name__} is not supported here; use + - * // and %")


def compared(run: Run, op: ast.cmpop, left: Value, right: Value) -> Expr:
    tests: dict[type, Callable[[Run, Value, Value], Expr]] = {
        **dict.fromkeys((ast.Eq, ast.NotEq), equal),
        **dict.fromkeys((ast.Is, ast.IsNot), identical),
        **dict.fromkeys((ast.In, ast.NotIn), _contained),
    }
    if type(op) in tests:
        if isinstance(op, ast.NotEq) and objects.special(run, left, "__ne__"):
            run.cannot(left, "comparing")
        holds = tests[type(op)](run, left, right)
        return normal(~holds if isinstance(op, ast.NotEq | ast.IsNot | ast.NotIn) else holds)
    if isinstance(op, ast.Gt | ast.LtE):
        left, right = right, left
    return normal(
        below(run, left, right) if isinstance(op, ast.Lt | ast.Gt) else ~below(run, left, right)
    )


def below(run: Run, left: Value, right: Value) -> Expr:
    if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        return precedes(*(tuple(whole(run, item) for item in side) for side in (left, right)))
    return whole(run, left) < whole(run, right)


def _contained(run: Run, item: Value, among: Value) -> Expr:
    def test(among: Value) -> Value:
        if dicts.is_dict(among):
            return dicts.look_up(run, among, item, lambda _: TRUE, lambda: FALSE)
        if isinstance(among, str) and isinstance(item, str):
            return truth_of(item in among)
        if isinstance(among, str) and isinstance(item, Choice):
            return run.each_way(item, lambda way: _contained(run, way, among))
        if isinstance(among, Span) and among.step.op == "number":
            steps, rest = divided(run, normal(whole(run, item) - among.start), among.step)
            return normal(rest.equals(0) & (steps >= 0) & (steps < among.count))
        if type_of(among) is set:
            dicts.require_hashable(run, item)
        if (items := as_tuple(among)) is not None:
            view = View.of(items)
        elif lists.is_list(among) or type_of(among) is set:
            view = lists.view_of(run, among)
        else:
            run.cannot(among, "searching")
        return lists.with_items(
            run, view, lambda own: normal(any_of(equal(run, item, it) for it in own))
        )

    return normal(run.each_way(among, test))


def item_of(run: Run, owner: Value, key: Value) -> Value:
    if dicts.is_dict(owner):
        if (
            run.read(owner, FACTORY) == Live(int)
            and (count := tallies.count_at(run, owner, key)) is not None
        ):
            return count

        def missing() -> Value:
            if (factory := run.read(owner, FACTORY)) is None:
                run.fail("KeyError")
            dicts.put(run, owner, key, made := calls.call(run, factory, [], {}))
            return made

        return dicts.look_up(run, owner, key, lambda value: value, missing)
    if method := objects.special(run, owner, "__getitem__"):
        return calls.call(run, method, [key], {})
    if iteration.is_iterator(owner) or objects.special(run, owner, "__iter__"):
        run.cannot(owner, "indexing")
    stream = iteration.stream_of(run, owner)
    count = stream.length()
    assert stream.at is not None and count is not None
    return stream.at(lists.checked_index(run, whole(run, key), count))


def slice_of(run: Run, owner: Value, low: Value, high: Value, step: Value) -> Value:
    low, high, step = (None if bound is None else whole(run, bound) for bound in (low, high, step))
    constant = all(bound is None or bound.op == "number" for bound in (low, high, step))
    if isinstance(owner, tuple | str) and constant and step != ZERO:
        return owner[slice(*(None if b is None else b.value for b in (low, high, step)))]
    flipped = step == normal(-1) and low is None and high is None
    if step is not None and not flipped:
        run.unsupported("a slice with a step is supported only as [::-1]; use a range")
    if isinstance(owner, Span):
        start, stop = lists.slice_bounds(run, owner.count, low, high)
        span = Span(normal(owner.start + start * owner.step), owner.step, normal(stop - start))
        return iteration.reversed_span(span) if flipped else span
    if type_of(owner) is not list:
        run.cannot(owner, "slicing")
    view = lists.view_of(run, owner)
    return lists.new_list(
        run, lists.sliced(run, lists.backwards(view) if flipped else view, low, high)
    )


def set_item(run: Run, owner: Value, key: Value, value: Value) -> None:
    if dicts.is_dict(owner):
        dicts.put(run, owner, key, value)
    elif lists.is_list(owner):
        lists.assign(run, owner, whole(run, key), value)
    elif method := objects.special(run, owner, "__setitem__"):
        calls.call(run, method, [key, value], {})
    else:
        run.cannot(owner, "assigning into")
