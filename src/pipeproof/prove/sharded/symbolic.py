"""One rank of a step as z3 terms: any number of parameters, any ownership, any setting."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeAlias

import z3

from pipeproof.core.errors import Undecided
from pipeproof.core.op_lists import PaddleOp
from pipeproof.core.passes import Match, Pass, Prior, Rule
from pipeproof.core.step import Family, Step, Var

Term: TypeAlias = z3.BoolRef


@dataclass(frozen=True, eq=False)
class Entry:
    """A family, where the step lists it."""

    family: Family
    phase: int
    offset: int
    parameters: str


@dataclass(frozen=True, eq=False)
class Instance:
    """The operation of an entry for one parameter."""

    entry: Entry
    parameter: z3.ArithRef

    @property
    def family(self) -> Family:
        return self.entry.family


@dataclass(frozen=True, eq=False)
class Choice:
    """One outcome of a rule's search for its prior."""

    condition: Term
    source: Instance | None = None
    variable: Var | None = None


class SymbolicRank:
    """Ranks differ only in `owns`, so one that owns an arbitrary set stands for every rank."""

    def __init__(self, step: Step, name: str = "owns") -> None:
        self.step = step
        self.parameters = z3.Int("parameters")
        self.owns = z3.Function(name, z3.IntSort(), z3.BoolSort())
        self.entries = [
            Entry(family, number, offset, phase.parameters)
            for number, phase in enumerate(step.phases)
            for offset, family in enumerate(phase.families)
        ]
        self._fresh = count()

    @property
    def well_formed(self) -> Term:
        return z3.And(self.parameters >= 1, self.switched(self.step.switches))

    def switched(self, when: Mapping[str, Sequence[object]]) -> Term:
        """That each of these switches has one of the values given for it."""
        return z3.And(
            [
                z3.Or([z3.Int(switch) == self.step.switches[switch].index(v) for v in values])
                for switch, values in when.items()
            ]
        )

    def matching(self, match: Match) -> list[Entry]:
        return [entry for entry in self.entries if _matches(match, entry.family)]

    def some(self, entry: Entry) -> Instance:
        once = entry.parameters == "once"
        return Instance(entry, z3.IntVal(0) if once else z3.Int(f"j{next(self._fresh)}"))

    def present(self, op: Instance) -> Term:
        owned = self.owns(op.parameter) if op.family.owner_only else True
        in_range = z3.And(op.parameter >= 0, op.parameter < self.parameters)
        return z3.And(self.switched(op.family.when), in_range, owned)

    def for_all(self, entries: Sequence[Entry], holds: Callable[[Instance], Term]) -> Term:
        terms = []
        for op in map(self.some, entries):
            body = z3.Implies(self.present(op), holds(op))
            terms.append(body if op.entry.parameters == "once" else z3.ForAll(op.parameter, body))
        return z3.And(terms)

    def nearest(self, entries: Sequence[Entry], within: Callable[[Instance], Term]) -> list[Choice]:
        """The last of these operations that is `within`, or none. In a finite list, one holds."""
        choices = [Choice(self.for_all(entries, lambda op: z3.Not(within(op))))]
        for found in map(self.some, entries):

            def is_no_nearer(other: Instance, found: Instance = found) -> Term:
                return z3.Not(z3.And(within(other), before(found, other)))

            is_last = self.for_all(entries, is_no_nearer)
            choices.append(Choice(z3.And(self.present(found), within(found), is_last), found))
        return choices

    def priors(self, rule: Rule, prior: Prior | None, target: Instance) -> Iterator[Choice]:
        """What `repair.rules` finds for this target, case by case."""
        if prior is None:
            yield Choice(z3.BoolVal(True))
            return
        targets = self.matching(rule.target)
        within: dict[str, Callable[[Instance], Term]] = {
            "previous": lambda op: before(op, target),
            "before-first": lambda op: self.for_all(targets, lambda other: before(op, other)),
            "last": lambda op: z3.BoolVal(True),
            "itself": lambda op: z3.Not(before(target, op)),
        }
        nothing, *found = self.nearest(self.matching(prior.match), within[prior.search])
        for choice in found:
            assert choice.source is not None
            outputs = choice.source.family.outputs
            yield replace(choice, variable=outputs.get(prior.slot or min(outputs, default="")))
        for choice in self.priors(rule, prior.otherwise, target):
            yield replace(choice, condition=z3.And(nothing.condition, choice.condition))

    def writes(self, op: Instance, variable: Var, of: Instance) -> Term:
        """That `op` surely writes what `variable` names in the operation `of`."""
        if variable.of == "owned":  # a list, whose first member is not tracked
            return z3.BoolVal(False)
        number = self._number(variable, of)
        return z3.Or(
            [
                z3.And(number >= 0, number < self.parameters, self.owns(number))
                if output.of == "owned"
                else self._number(output, op) == number
                for output in op.family.outputs.values()
                if output.name == variable.name
            ]
        )

    def _number(self, variable: Var, op: Instance) -> z3.ArithRef:
        if variable.of == "end":
            return self.parameters
        return z3.IntVal(0) if variable.shift is None else op.parameter + variable.shift

    def unlinked(self, model: Pass, first: Instance, target: Instance) -> Term:
        """That no nop of the pass makes `target` wait for `first`, which is listed before it.

        A nop is just before its target and writes an input of it, so the target waits for the nop.
        The nop waits for every earlier writer of its prior variable.
        """
        terms = []
        for rule in model.rules:
            post = target.family.inputs.get(rule.post)
            sure = rule.side == "before" and post is not None and post.of != "owned"
            if sure and _matches(rule.target, target.family):
                misses = [
                    z3.And(
                        choice.condition, z3.Not(self.writes(first, choice.variable, choice.source))
                    )
                    if choice.source and choice.variable
                    else choice.condition
                    for choice in self.priors(rule, rule.prior, target)
                ]
                terms.append(z3.Or(misses))
        return z3.Or(z3.Not(self.applied(model)), z3.And(terms))

    def applied(self, model: Pass) -> Term:
        """The settings in which the pass applies, as asked on a small step of each."""
        samples = ((s, self.step.op_list(s, (0, 1), 0, 2)) for s in self.step.settings())
        skipped = [setting for setting, op_list in samples if not model.applies(op_list)]
        return z3.Not(z3.Or([self.switched({k: [v] for k, v in s.items()}) for s in skipped]))


def before(a: Instance, b: Instance) -> Term:
    """That a is listed before b."""
    if a.entry.phase != b.entry.phase:
        return z3.BoolVal(a.entry.phase < b.entry.phase)
    descending = a.entry.parameters == "descending"
    earlier = a.parameter > b.parameter if descending else a.parameter < b.parameter
    return z3.Or(earlier, z3.And(a.parameter == b.parameter, a.entry.offset < b.entry.offset))


def _matches(match: Match, family: Family) -> bool:
    op = PaddleOp(family.type, scope=family.scope, ring=family.ring)
    answers = {
        bool(match(replace(op, root=root))) for root in ((0, 1) if family.rooted else [None])
    }
    if len(answers) > 1:
        raise Undecided(
            "a rule looks at the root of a collective, which these proofs do not follow"
        )
    return answers.pop()
