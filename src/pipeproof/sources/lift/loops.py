"""Replaces a loop by a summary that is exact for any number of turns.

The body runs on unknowns until it is clear what the turns hand on. Closed forms are then guessed,
and count only if z3 confirms them by induction on one more run of the body.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from pipeproof.formulas.algebra import ZERO, normal, replaced, unknowns
from pipeproof.formulas.counting import totals
from pipeproof.formulas.expr import FALSE, TRUE, Expr, all_of, any_of, maximum, number
from pipeproof.formulas.facts import Facts
from pipeproof.formulas.recurrences import Forms, Unsolved, closed_forms, first_turn
from pipeproof.formulas.sequences import Node, Repeat
from pipeproof.sources.lift.carried import Carried, same_nodes
from pipeproof.sources.lift.freezing import frozen
from pipeproof.sources.lift.paths import Ended, Location, Run, State, Watch
from pipeproof.sources.lift.values import (
    UNBOUND,
    Key,
    Nodes,
    Unfollowed,
    Value,
    is_bound,
    leaves,
    merged,
    substituted,
)

Body = Callable[[Expr], object]

_MOST_UNROLLED = 6
_MOST_ROUNDS = 12
_SIMPLE_STEP = 100  # nodes
_NO_END = (
    "this loop is not shown to end; write it as a `for` over a `range`, or let a counter that "
    "moves by a constant step end it"
)


def repeat(run: Run, body: Body, count: Expr | None) -> None:
    """Runs the body for turn 0, 1, ..., until it exits or `count` turns are over."""
    if count is not None and count.op == "number" and count.value <= _MOST_UNROLLED:
        for turn in range(count.value):
            body(number(turn))
    elif count is None or run.facts.possible(count > 0):
        _Loop(run, body, None if count is None else run.facts.tidy(maximum(count, 0))).summarise()


def _name(location: Location) -> str:
    return f"`{location[1]}`" if isinstance(location[1], str) else "an entry of a list or dict"


@dataclass(frozen=True)
class _Turn:
    goes_on: Facts | None  # what holds where the body reaches its end
    exits: Expr
    changed: dict[Location, Value]
    certain: set[Location]  # written on every path
    appended: dict[Location, tuple[Node, ...]]
    reads: set[Location]


@dataclass
class _Growing:
    """A list that the loop both appends to and reads."""

    added: Expr  # the unknown for how many items the earlier turns appended
    body: tuple[Node, ...]


class _Loop:
    def __init__(self, run: Run, body: Body, count: Expr | None) -> None:
        self.run, self.body, self.count = run, body, count
        self.start, self.place, self.turn = run.state, run.place, run.fresh_turn()
        self.outside = run.facts
        self.carried: dict[Location, Carried] = {}
        self.growing: dict[Location, _Growing] = {}
        self._logs: tuple[list[Any], ...] = (
            run.assumed,
            run.stops,
            run.refusals,
            run.branches,
            run.oracle.lemmas,
        )
        self._lengths = [len(log) for log in self._logs]

    def summarise(self) -> None:
        for _ in range(_MOST_ROUNDS):
            last = self._run_turn({}, self.count)
            if last.goes_on is None:
                self._finish(last, {}, ZERO)
                return
            if not self._widen(last, last.goes_on):
                break
        else:
            self._give_up("this loop hands on values of ever new shapes; use ints as counters")
        if not (self.carried or self.growing or self.count is None) and last.exits == FALSE:
            self._finish(last, {}, self.count)
            return
        forms = self._guess(last, last.goes_on)
        for _ in range(_MOST_ROUNDS):
            turns = self._turns(last, forms)
            final = self._run_turn(forms, turns)
            if not self.outside.given(self._within(turns)).sure(~final.exits):
                self._give_up(_NO_END)
            if final.goes_on is None or self._confirmed(final, final.goes_on, forms):
                self._finish(final, forms, turns)
                return
        self._give_up("what this loop hands from turn to turn is not followed")

    def _within(self, turns: Expr | None) -> Expr:
        return normal((self.turn >= 0) & (TRUE if turns is None else self.turn < turns))

    def _initial(self, location: Location) -> tuple[Value, int]:
        return self.start.store.get(location, (UNBOUND, -1))

    def _back_to_start(self) -> None:
        for log, length in zip(self._logs, self._lengths, strict=True):
            del log[length:]
        self.run.state, self.run.place = State(self.start.path, dict(self.start.store)), self.place

    def _give_up(self, why: str) -> NoReturn:
        stops = self.run.stops[self._lengths[1] :]
        self._back_to_start()
        if cause := next((stop for stop in stops if not stop.raises), None):
            why, self.run.place = cause.what, cause.place
        self.run.unsupported(why)

    def _install(self, forms: Forms, at: Expr) -> None:
        """What is handed on, as turn `at` finds it."""
        run, store = self.run, self.run.state.store
        for location, carried in self.carried.items():
            value = substituted(carried.value(forms), {self.turn: at})
            if at != self.turn and isinstance(value, Expr):
                value = run.facts.tidy(value)
            store[location] = value, self._initial(location)[1]
        for location, growing in self.growing.items():
            self._append(location, growing.body, at, forms.get(growing.added, growing.added))

    def _append(
        self, at: Location, body: tuple[Node, ...], turns: Expr, added: Expr | None
    ) -> None:
        if body and turns != ZERO:
            turn = self.run.fresh_turn()
            body, added = substituted((body, added), {self.turn: turn})
            self.run.add_nodes(*at, Nodes((Repeat(TRUE, turn, turns, body, added),)))

    def _run_turn(self, forms: Forms, turns: Expr | None) -> _Turn:
        run = self.run
        self._back_to_start()
        run.state.path += (self._within(turns),)
        self._install(forms, self.turn)
        begun, earlier, alive = dict(run.state.store), len(run.exits), run.facts.consistent
        run.watches.append(watch := Watch(self.turn, run.now()))
        try:
            if alive:
                self.body(self.turn)
        except Ended:
            alive = False
        finally:
            run.watches.pop()
        depth = len(self.start.path) + 1
        exits = normal(any_of(all_of(exit.state.path[depth:]) for exit in run.exits[earlier:]))
        del run.exits[earlier:]
        turn = _Turn(run.facts if alive else None, exits, {}, set(), {}, watch.reads)
        for location, (value, written) in run.state.store.items() if alive else ():
            old = begun.get(location, (UNBOUND,))[0]
            if location[0].born > watch.since or value is old or value == old:
                continue
            value = frozen(run, value, watch.since)
            if isinstance(old, Nodes) and isinstance(value, Nodes):
                assert value.nodes[: len(old.nodes)] == old.nodes
                turn.appended[location] = value.nodes[len(old.nodes) :]
            else:
                turn.changed[location] = value
                turn.certain.update([location] * (written > watch.since))
        if alive:
            for location in self.carried.keys() - turn.changed.keys():
                turn.changed[location] = begun[location][0]
        return turn

    def _unknown(self, location: Location) -> Expr:
        self.run.place = self.place
        why = (
            f"no formula is found for what this loop does to {_name(location)}; let it move by "
            "constant steps, under conditions that change only a few times"
        )
        return self.run.unknown(why, self.turn)

    def _unfollowed(self, location: Location, why: str, *turn: Expr) -> Value:
        """Unless it was set before the loop, whether it is set is not known either."""
        if self.outside.sure(is_bound(self._initial(location)[0])):
            return Unfollowed(why)
        self.run.place = self.place
        return merged(normal(self.run.unknown(why, *turn) > 0), Unfollowed(why), UNBOUND)

    def _widen(self, turn: _Turn, facts: Facts) -> bool:
        """Whether the turn hands on more than was thought."""
        widened = False
        for location, value in turn.changed.items():
            # A new key of a dict may be equal to one that was looked up under another formula.
            is_read = location in turn.reads or isinstance(location[1], Key)
            if is_read and location not in self.carried:
                lost = self._unfollowed(
                    location,
                    f"the loop at {self.place} builds {_name(location)} anew in each turn, "
                    "from its old value; change one list in place, with append, extend or pop",
                    self.turn,
                )
                start = self._initial(location)[0]
                self.carried[location] = Carried(start, lost, partial(self._unknown, location))
                self.carried[location].admit(start, self.outside)
                widened = True
            if location in self.carried:
                widened |= self.carried[location].admit(value, facts)
        for location, nodes in turn.appended.items():
            if location in self.growing:
                widened |= len(nodes) > len(self.growing[location].body)
                self.growing[location].body = nodes
            elif location in turn.reads:
                self.growing[location] = _Growing(self._unknown(location), nodes)
                widened = True
        return widened

    def _added(self, location: Location, turn: _Turn, facts: Facts) -> Expr:
        try:
            return totals(turn.appended.get(location, ()), facts)[1]
        except Unsolved:
            return self._unknown(location)

    def _guess(self, turn: _Turn, facts: Facts) -> Forms:
        starts: Forms = {}
        steps: Forms = {}
        for location, carried in self.carried.items():
            starts |= carried.numbers(carried.start)
            steps |= carried.numbers(turn.changed[location])
        used = self._used(turn, steps)
        steps = {c: facts.tidy(s) for c, s in steps.items() if c in used or s.nodes <= _SIMPLE_STEP}
        starts = {counter: self.outside.tidy(starts[counter]) for counter in steps}
        for location, growing in self.growing.items():
            starts[growing.added] = ZERO
            steps[growing.added] = normal(growing.added + self._added(location, turn, facts))
        forms = closed_forms(starts, steps, self.turn, facts)
        for growing in self.growing.values():
            growing.body = substituted(growing.body, forms)
        return {c: form for c, form in forms.items() if not self._is_open(form)}

    def _used(self, turn: _Turn, steps: Forms) -> set[Expr]:
        """The counters on which the loop's own effects depend. Others may never be looked at."""
        guards = tuple(stop.guard for stop in self.run.stops[self._lengths[1] :])
        effects = leaves((turn.exits, guards, *turn.appended.values()))
        used: set[Expr] = set()
        while new := {u for e in effects if isinstance(e, Expr) for u in unknowns(e)} - used:
            used |= new
            effects = [steps[counter] for counter in new if counter in steps]
        return used

    def _is_open(self, expr: Expr) -> bool:
        """Whether it has an unknown that differs from turn to turn."""
        return any(part.op == "call" and self.turn in unknowns(part) for part in unknowns(expr))

    def _turns(self, turn: _Turn, forms: Forms) -> Expr:
        """How many turns reach the end of the body."""
        inside = self.outside.given(self._within(self.count))
        exits = inside.tidy(replaced(turn.exits, forms))
        if self.count is not None and not inside.possible(exits):
            return self.count
        try:
            if self._is_open(exits):
                raise Unsolved
            over = exits if self.count is None else exits | (self.turn >= self.count)
            turns = first_turn(over, self.turn, self.outside)
        except Unsolved:
            self._give_up(_NO_END)
        turns = self.outside.tidy(maximum(turns, 0))
        if self.count is not None and not self.outside.sure(turns <= self.count):
            self._give_up(_NO_END)
        return turns

    def _confirmed(self, turn: _Turn, facts: Facts, forms: Forms) -> bool:
        """The induction. What it does not confirm is corrected or dropped, for another try."""
        first, then = (
            {counter: replaced(form, {self.turn: at}) for counter, form in forms.items()}
            for at in (ZERO, self.turn + 1)
        )
        handed_on = {*self.carried, *self.growing}
        if ({*turn.changed, *turn.appended} & turn.reads) - handed_on:
            self._give_up("what this loop hands from turn to turn is not followed")
        begins, holds = f"the loop at {self.place} begins as summarised", True
        keeps = f"each turn of the loop at {self.place} keeps its summary"
        for location, carried in self.carried.items():
            if not (
                self.outside.confirm(begins, carried.covers(carried.start, first))
                and facts.confirm(keeps, carried.covers(turn.changed[location], then))
            ):
                holds = False
                dropped = [forms.pop(c, None) for c in carried.numbers(carried.start)]
                carried.is_lost |= all(form is None for form in dropped)
        for location, growing in self.growing.items():
            nodes, added = turn.appended.get(location, ()), growing.added
            if not facts.confirm(keeps, same_nodes(growing.body, nodes)):
                growing.body, holds = nodes, False
            elif added in forms and not (
                self.outside.confirm(begins, first[added].equals(0))
                and facts.confirm(
                    keeps, then[added].equals(forms[added] + self._added(location, turn, facts))
                )
            ):
                holds = False
                del forms[added]
        return holds

    def _finish(self, turn: _Turn, forms: Forms, turns: Expr) -> None:
        """Goes on from after the last whole turn, with the turn that exits if there is one."""
        run = self.run
        if turn.goes_on is None:
            causes = [stop for stop in run.stops[self._lengths[1] :] if not stop.raises]
            self._back_to_start()
            turns = ZERO
        else:
            causes = []
            run.state, run.place = State(self.start.path, dict(self.start.store)), self.place
            self._install(forms, turns)
        for location, nodes in turn.appended.items():
            if location not in self.growing:
                self._append(location, nodes, turns, None)
        for location, value in turn.changed.items():
            if location not in self.carried:
                old, written = self._initial(location)
                last = substituted(value, {self.turn: turns - 1})
                if location not in turn.certain:
                    last = self._unfollowed(
                        location,
                        f"only some turns of the loop at {self.place} set {_name(location)}; "
                        "set it in every turn, or compute it after the loop",
                    )
                run.state.store[location] = merged(run.facts.tidy(turns > 0), last, old), written

        def exiting_turn() -> None:
            self.body(turns)
            cause = next(iter(causes), None)
            run.place = cause.place if cause else self.place
            run.unsupported(cause.what if cause else _NO_END)

        run.branch(TRUE if self.count is None else turns < self.count, exiting_turn, lambda: None)
