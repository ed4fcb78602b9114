"""What one turn of a loop hands to the next, with an unknown for each number in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from pipeproof.formulas.algebra import ZERO, normal, replaced, unknowns
from pipeproof.formulas.expr import FALSE, TRUE, Expr, all_of, any_of, as_number, number, where
from pipeproof.formulas.facts import Facts
from pipeproof.formulas.recurrences import Forms
from pipeproof.formulas.sequences import Item, Node, Repeat
from pipeproof.sources.lift.values import (
    Value,
    leaves,
    mapped,
    one_of,
    plain_ways,
    substituted,
)

_MOST_WAYS = 64
_MOST_SHAPES = 8


def _skeleton(value: Value) -> Value:
    def blank(leaf: Value) -> Value:
        return (TRUE if leaf.is_condition else ZERO) if isinstance(leaf, Expr) else leaf

    return mapped(value, blank)


def _numbers(value: Value) -> list[Expr]:
    return [normal(as_number(leaf)) for leaf in leaves(value) if isinstance(leaf, Expr)]


@dataclass
class _Shape:
    skeleton: Value
    slots: list[Expr]  # for each number in it: an unknown, or the constant that it always is

    def filled(self) -> Value:
        slots = iter(self.slots)

        def fill(leaf: Value) -> Value:
            if not isinstance(leaf, Expr):
                return leaf
            return normal(next(slots) >= 1) if leaf.is_condition else next(slots)

        return mapped(self.skeleton, fill)


@dataclass
class Carried:
    """A variable with one of a few shapes, such as None, an int, or a list of two ints."""

    start: Value
    lost: Value  # what it is once it has too many shapes
    new_unknown: Callable[[], Expr]
    shapes: list[_Shape] = field(default_factory=list)
    tag: Expr = ZERO  # which shape it has
    is_lost: bool = False

    def admit(self, value: Value, facts: Facts) -> bool:
        """Widens to cover the value, and says whether that changed anything."""
        before = self.is_lost, self._unknowns, len(self.shapes)
        ways = [] if self.is_lost else list(islice(plain_ways(value), _MOST_WAYS + 1))
        for way in (way for guard, way in ways[:_MOST_WAYS] if facts.possible(guard)):
            numbers, shape = _numbers(way), self._shape_of(way)
            if shape is None:
                self.shapes.append(shape := _Shape(_skeleton(way), numbers))
                shape.slots = [ZERO if n.op != "number" else n for n in numbers]
            for n, (slot, found) in enumerate(zip(shape.slots, numbers, strict=True)):
                if slot.op == "number" and (found != slot or isinstance(way, Expr)):
                    shape.slots[n] = self.new_unknown()
        if len(self.shapes) > 1 and self.tag == ZERO:
            self.tag = self.new_unknown()
        has_loops = any(_has_loop(shape.skeleton) for shape in self.shapes)
        if has_loops or len(ways) > _MOST_WAYS or len(self.shapes) > _MOST_SHAPES:
            self.is_lost, self.shapes, self.tag = True, [], ZERO
        return before != (self.is_lost, self._unknowns, len(self.shapes))

    @property
    def _unknowns(self) -> list[Expr]:
        return [slot for shape in self.shapes for slot in shape.slots if slot.op == "call"]

    def _shape_of(self, way: Value) -> _Shape | None:
        skeleton = _skeleton(way)
        return next((shape for shape in self.shapes if shape.skeleton == skeleton), None)

    def _has_shape(self, index: int) -> Expr:
        """Whatever number the tag is, it picks exactly one shape."""
        above = self.tag >= index if index else TRUE
        return normal(above & (self.tag <= index if index + 1 < len(self.shapes) else TRUE))

    def value(self, forms: Forms) -> Value:
        if self.is_lost:
            return self.lost
        ways = [(self._has_shape(n), shape.filled()) for n, shape in enumerate(self.shapes)]
        return one_of([way for way in substituted(tuple(ways), forms) if way[0] != FALSE])

    def numbers(self, value: Value) -> Forms:
        """What the unknowns are, for it to be this value. Those of other shapes are 0."""
        found = dict.fromkeys([*self._unknowns, *[self.tag] * (self.tag != ZERO)], ZERO)
        ways = [] if self.is_lost else list(plain_ways(value))
        for guard, way in ways:
            if (shape := self._shape_of(way)) is None:
                continue
            position = number(self.shapes.index(shape))
            for slot, own in zip((self.tag, *shape.slots), (position, *_numbers(way)), strict=True):
                if slot.op == "call":
                    found[slot] = normal(where(guard, own, found[slot]))
        for index, shape in enumerate(self.shapes if self.tag != ZERO else ()):
            # So `counts.get(key, 0) + 1` is a plain step, whether or not the key is there yet.
            found |= {s: replaced(found[s], {self.tag: index}) for s in shape.slots if s in found}
        if self.tag in unknowns(step := found.get(self.tag, ZERO)):
            # A turn mostly either keeps the shape, whichever it is, or sets it.
            cases = [replaced(step, {self.tag: index}) for index in range(len(self.shapes))]
            keeps = all_of(case.equals(index) for index, case in enumerate(cases))
            found[self.tag] = normal(where(keeps, self.tag, cases[0]))
        return found

    def covers(self, value: Value, forms: Forms) -> Expr:
        """That the value is what the closed forms say. An unknown without one may be anything."""
        goals = []
        for guard, way in () if self.is_lost else plain_ways(value):
            if (shape := self._shape_of(way)) is None:
                goals.append(~guard)
                continue
            actual = (number(self.shapes.index(shape)), *_numbers(way))
            pairs = zip((self.tag, *shape.slots), actual, strict=True)
            same = (forms.get(s, s).equals(own) for s, own in pairs if s in forms or not s.args)
            goals.append(guard.implies(all_of(same)))
        return all_of(goals)


def _has_loop(value: Value) -> bool:
    found: list[Value] = []
    mapped(value, found.append, whole=Repeat)
    return any(isinstance(part, Repeat) for part in found)


def same_nodes(mine: tuple[Node, ...], theirs: tuple[Node, ...]) -> Expr:
    """A condition under which both list the same items."""
    if len(mine) != len(theirs):
        return FALSE
    return all_of(part for pair in zip(mine, theirs, strict=True) for part in _same_node(*pair))


def _same_node(mine: Node, theirs: Node) -> Iterator[Expr]:
    yield mine.guard.implies(theirs.guard) & theirs.guard.implies(mine.guard)
    if isinstance(mine, Item) and isinstance(theirs, Item):
        yield mine.guard.implies(_same_value(mine.value, theirs.value))
    elif isinstance(mine, Repeat) and isinstance(theirs, Repeat):
        body = substituted(theirs.body, {theirs.turn: mine.turn})
        yield mine.guard.implies(mine.count.equals(theirs.count))
        yield mine.running.implies(same_nodes(mine.body, body))
    else:
        yield FALSE


def _same_value(mine: Value, theirs: Value) -> Expr:
    return any_of(
        all_of([guard, its_guard, *map(Expr.equals, _numbers(way), _numbers(its_way))])
        for guard, way in islice(plain_ways(mine), _MOST_WAYS)
        for its_guard, its_way in islice(plain_ways(theirs), _MOST_WAYS)
        if _skeleton(way) == _skeleton(its_way) and not _has_loop(way)
    )
