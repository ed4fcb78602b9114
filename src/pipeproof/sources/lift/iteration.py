"""Going through anything that can be iterated. A generator runs only while it is consumed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pipeproof.formulas.algebra import ZERO, normal
from pipeproof.formulas.expr import Expr
from pipeproof.sources.lift import calls, dicts, lists, objects
from pipeproof.sources.lift.comparing import as_tuple
from pipeproof.sources.lift.lists import View
from pipeproof.sources.lift.loops import repeat
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Consumer, Stream
from pipeproof.sources.lift.values import UNBOUND, Choice, Key, Ref, Span, Unfollowed, Value

_STREAM, _POSITION = "<stream>", "<position of an iterator>"
_USED = Unfollowed(
    "this iterator has been used before, and what is left of it is not followed; make it a list"
)
_CHANGED = "a list or dict changes while it is iterated; iterate over a copy"


def new_iterator(run: Run, stream: Stream) -> Ref:
    return run.new(Stream, {_STREAM: replace(stream, born=run.now()), _POSITION: ZERO})


def is_iterator(value: Value) -> bool:
    return isinstance(value, Ref) and value.cls is Stream


def require_iterator(run: Run, value: Value, doing: str) -> None:
    if not is_iterator(value):
        run.cannot(value, doing)
    if run.read(value, _STREAM).is_view:
        run.fail("TypeError, since a view of a dict is no iterator")


def indexed(
    run: Run, at: Callable[[Expr], Value], length: Callable[[], Expr | None], code: bool = False
) -> Stream:
    def each(consume: Consumer) -> None:
        repeat(run, lambda n: consume(at(n)), length())
        length()  # which stops where the last turn has changed a list that is gone through

    return Stream(each, at, length, code)


def _of_view(run: Run, view: View, owner: Value) -> Stream:
    """Python would see changes to the list as it goes; here there must be none."""

    def stored() -> list[Value]:
        if not isinstance(owner, Ref):
            return []
        names = (name for name in run.fields_of(owner) if not isinstance(name, Key))
        return [value for name in names if (value := run.stored(owner, name)) != UNBOUND]

    original = stored()

    def unchanged(item: Value = None) -> Value:
        return item if stored() == original else run.unsupported(_CHANGED)

    def each(consume: Consumer) -> None:
        lists.each(run, view, lambda item: consume(unchanged(item)))
        unchanged()

    return Stream(
        each,
        lambda n: unchanged(lists.item_at(run, view, n)),
        lambda: unchanged(lists.length(run, view)),
    )


def stream_of(run: Run, value: Value, *, backwards: bool = False) -> Stream:
    """What `iter` or `reversed` would go through. An iterator is used up by this."""
    order: Callable[[View], View] = lists.backwards if backwards else lambda view: view
    if isinstance(value, Span):
        span = reversed_span(value) if backwards else value
        return indexed(run, lambda n: normal(span.start + span.step * n), lambda: span.count)
    if (items := tuple(value) if isinstance(value, str) else as_tuple(value)) is not None:
        return _of_view(run, order(View.of(items)), None)
    if lists.is_list(value):
        return _of_view(run, order(lists.view_of(run, value)), value)
    if dicts.is_dict(value):
        return _of_view(run, order(dicts.keys_of(run, value)), value)
    if is_iterator(value) and not backwards:
        return _rest_of(run, value)
    if (method := objects.special(run, value, "__iter__")) and not backwards:
        iterator = calls.call(run, method, [], {})
        require_iterator(run, iterator, "iterating over")
        return _rest_of(run, iterator)
    return run.cannot(value, "iterating over")


def reversed_span(span: Span) -> Span:
    return Span(normal(span.start + span.step * (span.count - 1)), normal(-span.step), span.count)


def _rest_of(run: Run, iterator: Ref) -> Stream:
    stream: Stream = replace(run.read(iterator, _STREAM), is_view=False)
    position = run.read(iterator, _POSITION)
    if not isinstance(position, Expr):
        run.cannot(_USED)
    run.write(iterator, _POSITION, _USED)
    if stream.at is None or position == ZERO:
        return stream
    at = stream.at

    def left() -> Expr | None:
        return None if (count := stream.length()) is None else normal(count - position)

    return indexed(run, lambda n: at(normal(position + n)), left, stream.runs_code)


def iterator_of(run: Run, value: Value) -> Value:
    if is_iterator(value) and not run.read(value, _STREAM).is_view:
        return value
    return new_iterator(run, stream_of(run, value))


def next_item(run: Run, iterator: Value, at_end: Callable[[], Value]) -> Value:
    require_iterator(run, iterator, "`next` of")
    stream, position = run.read(iterator, _STREAM), run.read(iterator, _POSITION)
    if stream.at is None:
        run.unsupported("`next` of a generator is not supported; use a `for` loop, or a counter")
    if not isinstance(position, Expr):
        run.cannot(_USED)

    def advance() -> Value:
        run.write(iterator, _POSITION, normal(position + 1))
        return stream.at(position)

    count = stream.length()
    return advance() if count is None else run.branch(position < count, advance, at_end)


def iterate(run: Run, value: Value, consume: Consumer) -> None:
    def go(way: Value) -> None:
        stream_of(run, way).each(consume)

    run.each_way(value, go)


def extend(run: Run, target: Value, source: Value) -> None:
    if lists.is_list(source):
        lists.extend(run, target, lists.view_of(run, source))
    elif isinstance(source, Choice):
        run.each_way(source, partial(extend, run, target))
    else:
        iterate(run, source, partial(lists.append, run, target))


def collected(run: Run, value: Value, cls: type = list) -> Ref:
    made = lists.new_list(run, View(()), cls)
    extend(run, made, value)
    return made


def with_items(run: Run, value: Value, go: Callable[[list[Value]], Value]) -> Value:
    """For something short: runs on each way that its items can be."""
    if (items := as_tuple(value)) is not None:
        return go(list(items))
    return lists.with_items(run, lists.view_of(run, collected(run, value)), go)
