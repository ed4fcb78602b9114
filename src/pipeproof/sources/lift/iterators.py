"""The built-in functions that make or advance an iterator."""

import itertools
from collections.abc import Callable
from functools import partial, reduce

from pipeproof.formulas.algebra import ONE, ZERO, normal
from pipeproof.formulas.expr import FALSE, Expr, minimum
from pipeproof.sources.lift import calls, iteration, operators
from pipeproof.sources.lift.iteration import collected, iterate, new_iterator, stream_of
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Consumer, Stream
from pipeproof.sources.lift.values import UNBOUND, Value


def _next(run: Run, iterator: Value, default: Value = UNBOUND, /) -> Value:
    at_end = partial(run.fail, "StopIteration") if default is UNBOUND else lambda: default
    return iteration.next_item(run, iterator, at_end)


def _count(run: Run, /, start: Value = ZERO, step: Value = ONE) -> Value:
    start, step = operators.whole(run, start), operators.whole(run, step)
    return new_iterator(
        run, iteration.indexed(run, lambda n: normal(start + step * n), lambda: None)
    )


def _enumerate(run: Run, items: Value, /, start: Value = ZERO) -> Value:
    counter = run.new(object, {"index": operators.whole(run, start)})

    def numbered(item: Value) -> Value:
        run.write(counter, "index", normal((index := run.read(counter, "index")) + 1))
        return index, item

    return mapping(run, items, numbered)


def _map(run: Run, function: Value, items: Value, /) -> Value:
    return mapping(run, items, lambda item: calls.call(run, function, [item], {}))


def mapping(
    run: Run, items: Value, change: Callable[[Value], Value], is_view: bool = False
) -> Value:
    source = stream_of(run, items)
    at = source.at
    stream = Stream(
        lambda consume: source.each(lambda item: consume(change(item))),
        None if at is None else lambda n: change(at(n)),
        source.length,
        runs_code=True,
        is_view=is_view,
    )
    return new_iterator(run, stream)


def _zip(run: Run, first: Value, /, *others: Value, strict: Value = FALSE) -> Value:
    streams = [stream_of(run, items) for items in (first, *others)]
    getters = [stream.at for stream in streams if stream.at is not None and not stream.runs_code]
    if len(getters) < len(streams):
        run.unsupported("`zip` of a generator is not supported; make it a list first")

    def lengths() -> list[Expr]:
        return [count for stream in streams if (count := stream.length()) is not None]

    def shortest() -> Expr | None:
        return run.facts.tidy(reduce(minimum, now)) if (now := lengths()) else None

    counts = lengths()
    if strict != FALSE and (
        len(counts) < len(streams) or not all(run.facts.sure(c.equals(counts[0])) for c in counts)
    ):
        run.unsupported("this strict `zip` is not shown to get equal lengths")
    stream = iteration.indexed(run, lambda n: tuple(at(n) for at in getters), shortest)
    return new_iterator(run, stream)


def _chain(run: Run, /, *parts: Value) -> Value:
    def each(consume: Consumer) -> None:
        for part in parts:
            iterate(run, part, consume)

    return new_iterator(run, Stream(each, runs_code=True))


def _product(run: Run, /, *factors: Value) -> Value:
    pools = [collected(run, factor) for factor in factors]

    def each(consume: Consumer, chosen: tuple[Value, ...] = ()) -> None:
        if len(chosen) == len(pools):
            consume(chosen)
        else:
            iterate(run, pools[len(chosen)], lambda item: each(consume, (*chosen, item)))

    return new_iterator(run, Stream(each))


NATIVES: dict[object, Callable[..., Value]] = {
    iter: lambda run, items, /: iteration.iterator_of(run, items),
    reversed: lambda run, items, /: new_iterator(run, stream_of(run, items, backwards=True)),
    next: _next,
    itertools.count: _count,
    enumerate: _enumerate,
    map: _map,
    zip: _zip,
    itertools.chain: _chain,
    itertools.product: _product,
}
