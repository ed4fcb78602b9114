"""Puts obligations to z3, for all the sizes that a model accepts, within a time limit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import z3

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Size
from pipeproof.core.limits import MAX_RANKS
from pipeproof.formulas.deadline import Deadline, is_satisfiable
from pipeproof.formulas.encoding import TooLarge, encode
from pipeproof.formulas.expr import (
    FALSE,
    TRUE,
    Expr,
    all_of,
    call_key,
    defined,
    evaluate,
    number,
    substitute,
    subterms,
    variables_of,
)
from pipeproof.formulas.model import PP, RANK, Rule
from pipeproof.formulas.obligation import Obligation as Obligation
from pipeproof.prove.sizes import DIMENSIONS, Sizes

Z3_RELEASE = f"z3 {z3.get_version_string()}"


NONE_ACCEPTED = Obligation("no such size is accepted", TRUE, FALSE)


@dataclass(frozen=True)
class Query:
    """An obligation as it was put to the solver. `unsat` means that it holds."""

    name: str
    logic: str
    body: str
    status: str

    @property
    def script(self) -> str:
        comment = " ".join(self.name.split())
        head = f"; {comment}\n(set-logic {self.logic})\n(set-info :status {self.status})\n"
        return f"{head}{self.body}(check-sat)\n"


# What this process has shown to be impossible, by the condition and the sizes that were fixed.
# Claims on one schedule share most of their obligations, whatever the machine.
_impossible: dict[tuple[Expr, frozenset[tuple[str, int]]], Query] = {}
_MOST_REMEMBERED = 4096


class Values(dict[str, int]):
    """A variable that the solver left open may be anything."""

    def __missing__(self, name: str) -> int:
        return 0


@dataclass(frozen=True)
class Answer:
    query: Query
    counterexample: Values | None = None

    @property
    def size(self) -> Size | None:
        values = self.counterexample
        return None if values is None else Size(*(values[name] for name in DIMENSIONS))


class Solver:
    def __init__(self, rules: Sequence[Rule], deadline: Deadline) -> None:
        self.deadline = deadline
        self._accepts = all_of(defined(rule.holds).implies(rule.holds) for rule in rules)
        # The rules hold on every rank. Assuming them on a few is sound, and needs no quantifier.
        self._accepted = self._accepted_on(number(0), PP - 1, RANK - 1, RANK, RANK + 1)
        self._context = z3.Context()

    @contextmanager
    def at_most(self, seconds: float) -> Iterator[None]:
        """A tighter time limit for a while, so that some time is left for what follows."""
        outer = self.deadline
        self.deadline = Deadline.after(min(seconds, outer.left))
        try:
            yield
        finally:
            self.deadline = outer

    def ask(self, obligation: Obligation, sizes: Sizes, also: Expr = TRUE) -> Answer:
        """Whether the obligation holds for these sizes, or values for which it does not."""
        while True:
            accepted = self._accepted if obligation.accepted else TRUE
            given = (sizes.condition, accepted, also, obligation.premise)
            answer = self._solve(obligation.name, all_of([*given, ~obligation.goal]), sizes.fixed)
            values = answer.counterexample
            if values is None or not (obligation.accepted and self._learn_refusal(values)):
                return answer

    def prove(self, obligations: Iterable[Obligation], sizes: Sizes) -> list[Query] | None:
        """The queries that prove them all, or None if one does not hold."""
        queries = []
        for obligation in obligations:
            answer = self.ask(obligation, sizes)
            if answer.counterexample is not None:
                return None
            queries.append(answer.query)
        return queries

    def refute(self, obligations: Iterable[Obligation], sizes: Sizes) -> Query | None:
        """The query of the first one that does not hold."""
        answers = (self.ask(obligation, sizes) for obligation in obligations)
        return next((answer.query for answer in answers if answer.query.status == "sat"), None)

    def smallest_violation(self, obligations: Iterable[Obligation], sizes: Sizes) -> Size | None:
        """Every obligation holds at every accepted size before the one returned."""
        best: Size | None = None
        for obligation in obligations:
            for part in sizes.below(best) if best else [sizes]:
                if size := self.ask(obligation, part).size:
                    best = self._shrink(obligation, part, size)
                    break
        return best

    def smallest_accepted(self, sizes: Sizes) -> Size | None:
        return self.smallest_violation([NONE_ACCEPTED], sizes)

    def _shrink(self, obligation: Obligation, sizes: Sizes, size: Size) -> Size:
        for name in DIMENSIONS:
            least = low = sizes.spans[name][0]
            while low < (high := getattr(size, name)):
                middle = min((low + high) // 2, 2 * low)  # the answer is usually small
                if smaller := self.ask(obligation, sizes.within(name, least, middle)).size:
                    size = smaller
                else:
                    low = middle + 1
            sizes = sizes.within(name, low, low)
        return size

    def _accepted_on(self, *ranks: Expr) -> Expr:
        if "rank" not in variables_of(self._accepts):
            return self._accepts
        return all_of(
            ((rank >= 0) & (rank < PP)).implies(substitute(self._accepts, {"rank": rank}))
            for rank in ranks
        )

    def _learn_refusal(self, values: Mapping[str, int]) -> bool:
        """If some rank refuses the counterexample's size, assume the rules there from now on."""
        unknown = any(node.op == "call" for node in subterms(self._accepts))
        if unknown or "rank" not in variables_of(self._accepts):
            return False
        for rank in range(min(values["pp"], MAX_RANKS)):
            if not evaluate(self._accepts, {**values, "rank": rank}):
                self._accepted &= self._accepted_on(number(rank), PP - (values["pp"] - rank))
                return True
        return False

    def _solve(self, name: str, failure: Expr, fixed: Mapping[str, int]) -> Answer:
        self.deadline.require_time()
        key = failure, frozenset(fixed.items())
        if known := _impossible.get(key):
            return Answer(replace(known, name=name))
        answer = self._put_to_z3(name, failure, fixed)
        if answer.counterexample is None:
            if len(_impossible) >= _MOST_REMEMBERED:
                _impossible.clear()
            _impossible[key] = answer.query
        return answer

    def _put_to_z3(self, name: str, failure: Expr, fixed: Mapping[str, int]) -> Answer:
        try:
            encoding = encode(failure, fixed)
        except TooLarge as error:
            raise Undecided(str(error)) from None
        for logic, body in (("QF_LIA", encoding.linear), ("QF_NIA", encoding.exact)):
            if body is None:
                break
            make = z3.SimpleSolver if logic == "QF_LIA" else z3.Solver
            solver = make(ctx=self._context)
            solver.from_string(body)
            if not is_satisfiable(solver, self.deadline):
                return Answer(Query(name, logic, body, "unsat"))
            values = self._read(solver.model(), encoding.names, Values(fixed))
            if evaluate(failure, values):  # it may not, where products were taken for unknowns
                return Answer(Query(name, logic, body, "sat"), values)
        raise Undecided("z3 gave a counterexample that is none")

    def _read(self, model: z3.ModelRef, names: Mapping[Expr, str], values: Values) -> Values:
        for expr, name in sorted(names.items(), key=lambda item: item[0].depth):
            value = model.eval(z3.Int(name, self._context), model_completion=True).as_long()
            values[call_key(expr, values) if expr.op == "call" else name] = value
        return values
