"""Dicts. Each key has a field of its own, unless a loop makes one entry for each of its turns."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from pipeproof.formulas.algebra import ZERO, unknowns
from pipeproof.formulas.expr import TRUE, Expr, subterms
from pipeproof.formulas.sequences import Item, Node, Repeat
from pipeproof.sources.lift import tallies
from pipeproof.sources.lift.code import FACTORY, FILLED, NODES, STEPS, is_named_tuple, type_of
from pipeproof.sources.lift.comparing import equal
from pipeproof.sources.lift.lists import View
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.values import (
    Frozen,
    Key,
    Live,
    Nodes,
    Ref,
    Text,
    Value,
    bound_part,
    is_bound,
    leaves,
    one_of,
    plain_ways,
    substituted,
)

_MOVING_KEY = (
    "a dict whose key changes from turn to turn is not followed; "
    "compute the value from the loop's counter"
)


def is_dict(value: Value) -> bool:
    return type_of(value) in (dict, defaultdict)


def new_dict(run: Run, factory: Value = None, cls: type = dict) -> Ref:
    return run.new(cls, {NODES: Nodes(), FILLED: Nodes(), FACTORY: factory, STEPS: ZERO})


def _numbers(key: Value) -> list[Expr]:
    return [leaf for leaf in leaves(key) if isinstance(leaf, Expr)]


def _is_hashable(key: Value) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_hashable, key))
    if isinstance(key, Frozen):
        return is_named_tuple(key.cls) and all(_is_hashable(value) for _, value in key.fields)
    return (
        key is None
        or isinstance(key, Expr | str | Text)
        or (isinstance(key, Live) and type(key.thing).__hash__ is not None)
    )


def require_hashable(run: Run, key: Value) -> None:
    for guard, way in plain_ways(key):
        if not _is_hashable(way):
            run.branch(guard, partial(run.cannot, way, "making a key of"), lambda: None)


def _each_key(run: Run, key: Value, go: Callable[[Value], Value]) -> Value:
    """Splits a key that is one of several, such as a stage taken from a queue."""

    def settled(key: Value) -> Value:
        choice = next((n for n in reversed(subterms(*_numbers(key))) if n.op == "if"), None)
        if choice is None:
            return go(key)
        yes, no = (partial(settled, substituted(key, {choice: arm})) for arm in choice.args[1:])
        return run.branch(choice.args[0], yes, no)

    require_hashable(run, key)
    return run.each_way(one_of(list(plain_ways(key))), settled)


def _with_field(
    run: Run, table: Value, key: Value, found: Callable[[Key], Value], missing: Callable[[], Value]
) -> Value:
    """Of keys that are equal, at most one has a value."""

    def search(fields: list[Key]) -> Value:
        if not fields:
            return missing()
        same = equal(run, key, fields[0].value)
        if run.facts.possible(same):
            same &= is_bound(run.read(table, fields[0]))
        return run.branch(same, partial(found, fields[0]), partial(search, fields[1:]))

    known = [name for name in run.fields_of(table) if isinstance(name, Key)]
    return search(sorted(known, key=lambda name: name != Key(key)))


def look_up(
    run: Run,
    table: Value,
    key: Value,
    found: Callable[[Value], Value],
    missing: Callable[[], Value],
) -> Value:
    def latest(key: Value, nodes: tuple[Node, ...]) -> Value:
        if not nodes:
            return _with_field(
                run, table, key, lambda name: found(bound_part(run.read(table, name))), missing
            )
        last = nodes[-1]
        if isinstance(last, Item):
            hit = last.guard & equal(run, key, last.value[0])
            return run.branch(hit, partial(found, last.value[1]), partial(latest, key, nodes[:-1]))
        if type_of(key) is not int or not _has_an_entry_for_each_turn(last):
            run.unsupported(_MOVING_KEY)
        inside = last.guard & (key >= 0) & (key < last.count)
        written = partial(latest, key, nodes[:-1] + substituted(last.body, {last.turn: key}))
        return run.branch(inside, written, partial(latest, key, nodes[:-1]))

    return _each_key(run, key, lambda key: latest(key, _filled(run, table)))


def _filled(run: Run, table: Value) -> tuple[Node, ...]:
    is_tally = table in run.tallies if isinstance(table, Ref) else run.read(table, STEPS) != ZERO
    if is_tally:
        run.unsupported(tallies.OUT_OF_STEP)
    filled: tuple[Node, ...] = run.read(table, FILLED).nodes
    return filled


def _has_an_entry_for_each_turn(loop: Repeat) -> bool:
    return all(isinstance(node, Item) and node.value[0] == loop.turn for node in loop.body)


def put(run: Run, table: Value, key: Value, value: Value) -> None:
    table = run.changeable(table)
    if tallies.counts_up(run, table, key, value):
        return
    if table in run.tallies:
        run.unsupported(tallies.OUT_OF_STEP)
    turns = {watch.turn for watch in run.watches if watch.since > table.born}

    def insert(key: Value) -> None:
        run.write(table, Key(key), value)
        run.add_nodes(table, NODES, Nodes((Item(TRUE, key),)))

    def store(key: Value) -> None:
        moves = any(turns & unknowns(number) for number in _numbers(key))
        if moves and key not in turns:
            run.unsupported(_MOVING_KEY)
        if moves or run.read(table, FILLED).nodes:
            run.add_nodes(table, FILLED, Nodes((Item(TRUE, (key, value)),)))
        else:
            _with_field(
                run, table, key, lambda name: run.write(table, name, value), partial(insert, key)
            )

    _each_key(run, key, store)


def keys_of(run: Run, table: Value) -> View:
    """In the order of their insertion."""
    own, filled = run.read(table, NODES).nodes, _filled(run, table)
    if not filled:
        return View(own)
    first = filled[0]
    whole = isinstance(first, Repeat) and len(first.body) == 1 and first.body[0].guard == TRUE
    loops = [node for node in filled if isinstance(node, Repeat)]
    if (
        own
        or not whole
        or len(loops) < len(filled)
        or not all(map(_has_an_entry_for_each_turn, loops))
    ):
        run.unsupported(_MOVING_KEY)
    first = loops[0]
    for later in loops[1:]:  # which must only give the same keys new values
        run.expect(later.guard.implies(first.guard & (later.count <= first.count)), _MOVING_KEY)
    return View((Repeat(first.guard, first.turn, first.count, (Item(TRUE, first.turn),)),))
