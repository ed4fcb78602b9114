"""From obligations to a Theorem's verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import z3

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Fault
from pipeproof.core.theorem import Theorem
from pipeproof.formulas.deadline import Deadline
from pipeproof.prove.arithmetic import example_of, undecided

ALL_SIZES = "all sizes"
STEP_ASSUMPTIONS = (
    "The step is that of models/sharded_step.py: any number of ranks and parameters, any "
    "ownership, sharding stages 1 to 3, and AMP, clipping and averaging on or off.",
    "The pass picks operations by their type, scope and ring, and applies by the setting alone.",
)

# A premise, and what must be impossible under it.
Obligation = tuple[z3.BoolRef, z3.BoolRef]


def is_possible(facts: Sequence[z3.BoolRef], deadline: Deadline) -> bool:
    return example_of(facts, deadline) is not None


def settled(
    theorem: Theorem,
    obligations: Callable[[], Iterable[Obligation]],
    counterexample: Callable[[], Fault | None],
    deadline: Deadline,
) -> Theorem:
    """`ok` if z3 discharges every obligation, and `fault` only with a concrete counterexample."""
    try:
        listed = list(obligations())
        if any(is_possible(obligation, deadline) for obligation in listed):
            raise Undecided("an obligation does not hold, yet no small step breaks the statement")
        if not any(is_possible([premise], deadline) for premise, _ in listed):
            raise Undecided("no step meets the statement's premises")
    except Undecided as why:
        if fault := counterexample():
            return refuted(theorem, fault)
        return undecided(theorem, why)
    return replace(theorem, verdict="ok", obligations=theorem.obligations + len(listed))


def refuted(theorem: Theorem, fault: Fault) -> Theorem:
    return replace(theorem, verdict="fault", faults=(fault,))


def shown(theorem: Theorem, *examples: str) -> Theorem:
    return replace(theorem, evidence=(*theorem.evidence, *examples))
