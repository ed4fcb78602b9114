"""Follows all the paths through the code at once: both arms of a branch run, and are merged."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn

from pipeproof.core.findings import Place
from pipeproof.formulas.algebra import normal, replaced, unknowns
from pipeproof.formulas.expr import FALSE, TRUE, Expr, all_of, call, variable
from pipeproof.formulas.facts import Facts, Oracle
from pipeproof.formulas.families import Stop
from pipeproof.formulas.model import CHUNKS, MICROBATCHES, PP, RANK
from pipeproof.sources.lift.code import Code
from pipeproof.sources.lift.values import (
    UNBOUND,
    Choice,
    Frozen,
    Nodes,
    Ref,
    Unfollowed,
    Value,
    is_bound,
    merged,
    one_of,
    substituted,
)

Location = tuple[Ref, Value]  # an object, and one of its fields
Store = dict[Location, tuple[Value, int]]  # with the time by which it was written on every path

_EXISTS = ""  # a field that every object has
_NEVER = (UNBOUND, -1)
_SIZES = frozenset({PP, MICROBATCHES, CHUNKS, RANK})
_LIKELY_CHUNKS = range(1, 5)


class Ended(Exception):
    """The path does not go on from here. It has left a stop or an exit behind."""


@dataclass
class State:
    path: tuple[Expr, ...]
    store: Store


@dataclass(frozen=True)
class Exit:
    """A `return`, `break` or `continue` on its way to where it is caught."""

    target: object
    state: State
    value: Value


@dataclass
class Watch:
    """One turn of a loop, and what it reads that is older than the turn."""

    turn: Expr
    since: int
    reads: set[Location] = field(default_factory=set)


class Run:
    """A stop ends a path without narrowing the others. So the run is exact up to the first stop
    that is really reached, and the guard of that one holds."""

    def __init__(
        self, oracle: Oracle, given: Expr, code: Code, is_action: Callable[[Value], bool]
    ) -> None:
        self.oracle, self.code = oracle, code
        self.state = State((), {})
        self.place: Place | None = None
        self.assumed = [normal(given)]  # and that no refusal so far applies
        self.stops: list[Stop] = []
        self.refusals: list[Stop] = []
        self.exits: list[Exit] = []
        self.branches: list[Expr] = []
        self.watches: list[Watch] = []
        self.unsolved: dict[str, Stop] = {}  # why each unknown function has no formula
        self.tallies: dict[Ref, tuple[Expr, ...]] = {}  # the rule of each dict that is one
        self.depth = 0  # of calls
        self.handlers = 0  # `try` blocks that are open
        self._is_action = is_action
        self._fields: dict[Ref, dict[Value, None]] = defaultdict(dict)
        self._clock = count()

    @property
    def facts(self) -> Facts:
        return Facts(self.oracle, (*self.assumed, *self.state.path))

    def now(self) -> int:
        return next(self._clock)

    def fresh_turn(self) -> Expr:
        return variable(f"turn{self.now()}")

    def unknown(self, why: str, *turns: Expr) -> Expr:
        """A number with no formula. It may differ in each turn of the loops around it."""
        name = f"value{self.now()}"
        self.unsolved[name] = Stop(TRUE, why, self.place)
        return normal(call(name, *(watch.turn for watch in self.watches), *turns))

    def new(self, cls: type, fields: Mapping[Value, Value]) -> Ref:
        ref = Ref(self.now(), cls)
        self.state.store[ref, _EXISTS] = None, ref.born
        for name, value in fields.items():
            self.write(ref, name, value)
        return ref

    def forget(self, ref: Ref) -> None:
        for name in (_EXISTS, *self._fields[ref]):
            self.state.store.pop((ref, name), None)

    def fields_of(self, owner: Ref | Frozen) -> list[Value]:
        """Every field that it has on some path."""
        return list(self._fields[owner] if isinstance(owner, Ref) else dict(owner.fields))

    def read(self, owner: Ref | Frozen, name: Value) -> Value:
        if isinstance(owner, Frozen):
            # Two keys of a dict can come to one formula, and at most one of them has a value.
            found = UNBOUND
            for value in (value for own, value in owner.fields if own == name):
                found = value if found is UNBOUND else merged(is_bound(value), value, found)
            return self.narrowed(found)
        return self.narrowed(self.stored(owner, name))

    def stored(self, owner: Ref, name: Value) -> Value:
        value, written = self.state.store.get((owner, name), _NEVER)
        for watch in self.watches:
            if written < watch.since:
                watch.reads.add((owner, name))
        return value

    def write(self, owner: Value, name: Value, value: Value) -> None:
        owner = self.changeable(owner)
        self._fields[owner][name] = None
        self.state.store[owner, name] = value, self.now()

    def add_nodes(self, owner: Value, name: Value, more: Nodes) -> None:
        """Appending does not depend on what is there, so it counts as no read."""
        old, written = self.state.store[self.changeable(owner), name]
        if not isinstance(old, Nodes):
            self.cannot(old)
        self.state.store[owner, name] = Nodes(old.nodes + more.nodes), written

    def changeable(self, owner: Value) -> Ref:
        if isinstance(owner, Ref):
            return owner
        if isinstance(owner, Frozen) and not owner.outside:
            self.unsupported(
                "this changes an object that is immutable, or that an earlier turn of a loop "
                "made; finish each object in the turn that makes it"
            )
        return self.unsupported(
            "this changes an object that outlives the call, so state is kept between calls; "
            "make the object inside the function"
        )

    def narrowed(self, value: Value) -> Value:
        if not isinstance(value, Choice):
            return value
        facts = self.facts
        return one_of([way for way in value.ways if facts.possible(way[0])] or [value.ways[0]])

    def branch(self, test: Expr, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        test, facts = normal(test), self.facts
        if not facts.possible(test):
            return no()
        if facts.sure(test):
            return yes()
        start, ends, stopped = self.state, [], False
        for side, go in ((test, yes), (normal(~test), no)):
            self.state, exits = State((*start.path, side), dict(start.store)), len(self.exits)
            self.branches.append(all_of(self.facts.known))
            try:
                value = go()
                ends.append((self.state, value))
            except Ended:
                stopped = len(self.exits) == exits
        if stopped and ends:
            state = ends[0][0]
            state.path = start.path + state.path[len(start.path) + 1 :]
        return self._join(ends)

    def each_way(self, value: Value, go: Callable[[Value], Value]) -> Value:
        """Runs on each of the things that a value may be."""
        if not isinstance(value, Choice):
            return go(value)
        (guard, first), *rest = value.ways
        return self.branch(guard, lambda: go(first), lambda: self.each_way(one_of(rest), go))

    def leave(self, target: object, value: Value = None) -> NoReturn:
        self.exits.append(Exit(target, self.state, value))
        raise Ended

    def catch(self, target: object, go: Callable[[], Value]) -> Value:
        earlier, ends = len(self.exits), []
        try:
            value = go()
            ends.append((self.state, value))
        except Ended:
            pass
        new = self.exits[earlier:]
        self.exits[earlier:] = [exit for exit in new if exit.target is not target]
        return self._join([(e.state, e.value) for e in new if e.target is target] + ends)

    def _join(self, ends: list[tuple[State, Value]]) -> Value:
        if not ends:
            raise Ended
        self.state, result = ends.pop()
        for state, value in reversed(ends):
            mine, theirs = self.state.path, state.path
            pairs = enumerate(zip(mine, theirs, strict=False))
            shared = next((n for n, (a, b) in pairs if a != b), min(len(mine), len(theirs)))
            test = normal(all_of(theirs[shared:]))
            either = normal(test | all_of(mine[shared:]))
            self.state = State(mine[:shared], _merged_stores(test, state.store, self.state.store))
            if not self.facts.sure(either):
                self.state.path += (either,)
            result = merged(test, value, result)
        return result

    def require(self, holds: Expr, otherwise: str) -> None:
        """Python raises that exception unless this holds."""
        if self.facts.possible(~holds):
            self._stop(~holds, f"raises {otherwise}", raises=True)
            if not self.facts.possible(holds):
                raise Ended

    def expect(self, holds: Expr, why: str) -> None:
        """What follows is supported only where this holds."""
        self.branch(holds, lambda: None, lambda: self.unsupported(why))

    def fail(self, exception: str, *, objection: bool = False) -> NoReturn:
        if objection and not self.handlers and not self._has_acted():
            self._refuse(exception)
        if self.facts.consistent:
            self._stop(TRUE, f"raises {exception}", raises=True)
        raise Ended

    def unsupported(self, why: str) -> NoReturn:
        self._stop(TRUE, why, raises=False)
        raise Ended

    def cannot(self, value: Value, doing: str = "using") -> NoReturn:
        if isinstance(value, Unfollowed):
            self.unsupported(value.why)
        self.unsupported(f"{doing} {self.code.described(value)} in this way is not supported")

    def _stop(self, guard: Expr, what: str, raises: bool) -> None:
        self.stops.append(
            Stop(normal(all_of([*self.facts.known, guard])), what, self.place, raises)
        )

    def _has_acted(self) -> bool:
        return any(self._is_action(value) for value, _ in self.state.store.values())

    def _refuse(self, exception: str) -> None:
        """In the first turn of each loop, no action can have come before."""
        first_turns = {watch.turn: 0 for watch in self.watches}
        guard = replaced(normal(all_of(self.state.path)), first_turns)
        if guard == FALSE or not unknowns(guard) <= _SIZES:
            return
        self.refusals.append(Stop(guard, exception, self.place, raises=True))
        self.assumed.append(normal(~guard))

    def settle_chunks(self) -> None:
        """Once a refusal leaves one number of chunks, it is written out, so stages are linear."""
        for chunks in _LIKELY_CHUNKS:
            if not self.state.path and self.facts.sure(CHUNKS.equals(chunks)):
                self.state.store = {
                    location: (substituted(value, {CHUNKS: chunks}), written)
                    for location, (value, written) in self.state.store.items()
                }
                return


def _merged_stores(test: Expr, yes: Store, no: Store) -> Store:
    store = {**yes, **no}
    for location, entry in store.items():
        mine, theirs = yes.get(location, _NEVER), no.get(location, _NEVER)
        if mine is not theirs and all((location[0], _EXISTS) in side for side in (yes, no)):
            entry = merged(test, mine[0], theirs[0]), min(mine[1], theirs[1])
        store[location] = entry
    return store
