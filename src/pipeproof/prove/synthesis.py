"""Finds a ranking by counterexample-guided synthesis.

A learner picks small coefficients that fit the edges seen so far; the solver looks for an edge, at
any size, along which that guess does not grow. Nothing here is trusted: the result is verified.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import z3

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Size
from pipeproof.formulas.deadline import Deadline, is_satisfiable
from pipeproof.formulas.expr import (
    DIVISIONS,
    TRUE,
    Expr,
    evaluate,
    number,
    substitute,
    subterms,
    variable,
    where,
)
from pipeproof.formulas.model import CHUNK, CHUNKS, MICROBATCH, MICROBATCHES, PP, RANK, Model
from pipeproof.prove.edges import Edge, Event
from pipeproof.prove.ranking import WARMUP, Ranking, growth, growths, meanings, slot_names
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Solver, Values

Example = tuple[Edge, Values]

_ONE = number(1)
_EXAMPLES_IN_A_ROUND = 6
_MOST_MODEL_FEATURES = 8


@dataclass(frozen=True)
class _Template:
    """Each level is a sum of features. The shared ones have one coefficient for all families."""

    kept: tuple[Expr, ...]  # leading levels that are taken as they are
    shared: tuple[Expr, ...]
    levels: tuple[tuple[Expr, ...], ...]
    for_transfers: tuple[Expr, ...]
    bound: int


def _templates(model: Model) -> Iterator[_Template]:
    """From the quickest to search to the most general."""
    slots = tuple(map(variable, slot_names(model)))
    peers = tuple(map(variable, slot_names(model, "peer_")))
    place = (_ONE, RANK, *([CHUNK] if model.chunks is None else []))
    warmup = (WARMUP,) if model.warmup is not None else ()
    other_end = (peers[-1], *(variable("peer_warmup") for _ in warmup))
    kept, last = slots[:-1], slots[-1:]
    yield _Template(kept, (*last, RANK), (place[:1], place), (), 4)
    yield _Template(kept, last, ((*place, PP, *warmup), place), (), 4)
    if kept:  # where a part has a bounded range, it and the one before make a single clock
        yield _Template(kept[:-1], slots[-2:], (place[:2], place[:2]), (), 12)
    yield _Template(kept, (), ((*last, *place, PP, MICROBATCH, *warmup), place), other_end, 4)
    rich = (*slots, *place, PP, MICROBATCH, MICROBATCHES, *warmup, *_model_features(model))
    yield _Template(kept, (), (rich, (*last, *place)), other_end, 12)
    yield _Template((), (), (rich, rich, (*slots, *place)), (*other_end, *peers[:-1]), 12)


def _model_features(model: Model) -> list[Expr]:
    """The parts of the slots that are not linear: their guards, choices and divisions."""
    found = [CHUNKS, CHUNKS * PP, CHUNK * PP] if model.chunks is None else []
    for node in subterms(*model.forward, *model.backward):
        if node.op == "if" and node.args[0].args[0] != CHUNK:
            found += [where(node.args[0], value, 0) for value in (1, RANK, PP)]
        elif node.op in ("min", "max", *DIVISIONS) and model.warmup is None:
            found.append(node)
    return list(dict.fromkeys(found))[:_MOST_MODEL_FEATURES]


class _Learner:
    def __init__(self, template: _Template, events: Mapping[str, Event]) -> None:
        self._template = template
        self._context = z3.Context()
        self._solver = z3.SimpleSolver(ctx=self._context)
        self._terms = {family: self._levels(family, event) for family, event in events.items()}
        unknowns = {n: f for levels in self._terms.values() for terms in levels for n, f in terms}
        self._solver.from_string("".join(f"(declare-const {name} Int)" for name in unknowns))
        bounds = {n: template.bound * (4 if f == _ONE else 1) for n, f in unknowns.items()}
        self._require([f"(<= (- {bound}) {name} {bound})" for name, bound in bounds.items()])
        self._learned = 0

    def _levels(self, family: str, event: Event) -> list[list[tuple[str, Expr]]]:
        """For each level, its features with the names of their coefficients."""
        template, levels = self._template, []
        for level, features in enumerate(template.levels):
            extra = template.for_transfers if event.peer and level == 0 else ()
            terms = [(f"|{family} {level} {n}|", f) for n, f in enumerate((*features, *extra))]
            shared = template.shared if level == 0 else ()
            levels.append([*((f"|shared {n}|", f) for n, f in enumerate(shared)), *terms])
        return levels

    def _require(self, facts: Sequence[str]) -> None:
        self._solver.from_string("".join(f"(assert {fact})" for fact in facts))

    def _learn(self, examples: Sequence[Example]) -> None:
        facts = []
        for edge, values in examples[self._learned :]:
            first, then = (self._position(event, values) for event in (edge.first, edge.then))
            fact = "false"
            for low, high in reversed(list(zip(first, then, strict=True))):
                fact = f"(and (<= {low} {high}) (or (< {low} {high}) {fact}))"
            facts.append(fact)
        self._require(facts)
        self._learned = len(examples)

    def _position(self, event: Event, values: Values) -> list[str]:
        named = meanings(event)

        def value(feature: Expr) -> str:
            result = evaluate(substitute(feature, named), values)
            return str(result) if result >= 0 else f"(- {-result})"

        sums = [
            f"(+ 0 {' '.join(f'(* {value(feature)} {name})' for name, feature in terms)})"
            for terms in self._terms[event.family]
        ]
        return [*map(value, self._template.kept), *sums]

    def guess(self, examples: Sequence[Example], deadline: Deadline) -> Ranking | None:
        """A ranking that grows on all the examples, if one is found in this template's time."""
        self._learn(examples)
        try:
            if not is_satisfiable(self._solver, deadline):
                return None
        except Undecided:
            return None
        model = self._solver.model()

        def level(terms: Sequence[tuple[str, Expr]]) -> Expr:
            factors: dict[Expr, int] = {}
            for name, feature in terms:
                found = model.eval(z3.Int(name.strip("|"), self._context), model_completion=True)
                factors[feature] = factors.get(feature, 0) + found.as_long()
            return linear_formula(factors)

        return {
            family: (*self._template.kept, *map(level, levels))
            for family, levels in self._terms.items()
        }


def linear_formula(factors: Mapping[Expr, int]) -> Expr:
    """The sum, written as a person would: what is added first, and the constant last."""
    total = number(0)
    for feature, factor in sorted(factors.items(), key=lambda term: (term[0] == _ONE, term[1] < 0)):
        if factor:
            total = total + factor * feature if factor > 0 else total - (-factor) * feature
    return total


@dataclass(frozen=True)
class Found:
    ranking: Ranking
    fails_at: Size | None = None  # the schedule itself does, so the ranking only reaches up to here


def synthesize(
    model: Model,
    edges: Sequence[Edge],
    sizes: Sizes,
    solver: Solver,
    fails: Callable[[Size], bool] = lambda _: False,
) -> Found | None:
    """None if no template has a ranking.

    A guess that is right at all small sizes may be wrong at a large one because the schedule is. So
    the smallest such size goes to `fails` before anything is learned from it.
    """
    events = {event.family: event for edge in edges for event in (edge.first, edge.then)}
    queue = list(edges)
    examples: list[Example] = []
    templates = list(_templates(model))
    for left, template in zip(range(len(templates), 0, -1), templates, strict=True):
        learner = _Learner(template, events)
        deadline = solver.deadline.share(min(1, 2 / left))
        while ranking := learner.guess(examples, deadline):
            found = _counterexamples(queue, ranking, sizes, sizes.small_condition, solver)
            if not found:
                size = solver.smallest_violation(growths(queue, ranking), sizes)
                if size is None or fails(size):
                    return Found(ranking, size)
                found = _counterexamples(queue, ranking, Sizes.only(size), TRUE, solver)
            examples += found
        solver.deadline.require_time()
    return None


def _counterexamples(
    queue: list[Edge], ranking: Ranking, sizes: Sizes, also: Expr, solver: Solver
) -> list[Example]:
    """Edges that failed move to the front of the queue, since they tend to fail again."""
    found: list[Example] = []
    for edge in list(queue):
        values = solver.ask(growth(edge, ranking), sizes, also).counterexample
        if values is not None:
            found.append((edge, values))
            queue.remove(edge)
            queue.insert(0, edge)
            if len(found) == _EXAMPLES_IN_A_ROUND:
                break
    return found
