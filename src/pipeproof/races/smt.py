"""Queries written as SMT-LIB text, which z3 reads far faster than Python can build terms.

Every name in a query is made from numbers, so no text from a user's file reaches the solver.
"""

from collections import Counter
from collections.abc import Iterable

import z3

from pipeproof.core.errors import Undecided
from pipeproof.formulas.deadline import Deadline, is_satisfiable

GaveUp = Undecided  # its earlier name, which programs may import


class Query:
    def __init__(self) -> None:
        self._declared: dict[str, str] = {}
        self._facts: list[str] = []
        self._counts: dict[tuple[str, ...], str] = {}

    def flag(self, name: str) -> str:
        self._declared[name] = "Bool"
        return name

    def number(self, name: str) -> str:
        self._declared[name] = "Int"
        return name

    def count_of(self, terms: Iterable[str]) -> str:
        """A name for how many of these hold, with its range spelt out for the solver."""
        key = tuple(terms)
        if key not in self._counts:
            name = self._counts[key] = self.number(f"k{len(self._counts)}")
            self.require(f"(= {name} {count(key)})")
            self.require(f"(<= 0 {name} {len(key)})")
            self.require(no(all_of(key)), f"(= {name} {len(key)})")
        return self._counts[key]

    def require(self, *alternatives: str) -> None:
        self._facts.append(f"(assert {any_of(alternatives)})")

    def text(self) -> str:
        names = (f"(declare-const {name} {sort})" for name, sort in self._declared.items())
        return "\n".join([*names, *self._facts])

    def solve(self, deadline: Deadline) -> dict[str, int] | None:
        """Values that satisfy the query, or None if there are none. Raises Undecided."""
        solver = z3.SimpleSolver()
        solver.from_string(self.text())
        return values_of(solver, deadline)


def values_of(solver: z3.Solver | z3.Optimize, deadline: Deadline) -> dict[str, int] | None:
    try:
        if not is_satisfiable(solver, deadline):
            return None
    except Undecided:
        cause = f"z3 gave no answer within {deadline.seconds:g} s; raise --solver-seconds"
        raise Undecided(cause) from None
    model = solver.model()
    return Counter({name.name(): _as_int(model[name]) for name in model.decls()})


def _as_int(value: z3.ExprRef) -> int:
    return int(value.as_long() if z3.is_int_value(value) else z3.is_true(value))


def no(term: str) -> str:
    return f"(not {term})"


def any_of(terms: Iterable[str]) -> str:
    return f"(or false {' '.join(terms)})"


def all_of(terms: Iterable[str]) -> str:
    return f"(and true {' '.join(terms)})"


def count(terms: Iterable[str]) -> str:
    return f"(+ 0 0 {' '.join(f'(ite {term} {n} 0)' for term, n in Counter(terms).items())})"


def at_most_one(terms: Iterable[str]) -> str:
    return f"((_ at-most 1) false {' '.join(terms)})"
