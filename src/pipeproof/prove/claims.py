"""Proves the claims about one model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeproof.core.errors import InputError, Refused, Undecided
from pipeproof.core.findings import Basis, Fault, Size
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.core.settings import Settings
from pipeproof.core.theorem import Theorem
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.model import Model
from pipeproof.prove.certificate import Certificate
from pipeproof.prove.deadlock import DeadlockJudge
from pipeproof.prove.deciding import Failure, Judge, Open, Schedule, decide
from pipeproof.prove.peak import Bound, PeakJudge, bound_of, likely_bounds
from pipeproof.prove.result import DEADLOCK_FREE, PEAK_ACTIVATIONS
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Query, Solver
from pipeproof.prove.theorems import (
    MACHINE_ASSUMPTIONS,
    PEAK_ASSUMPTION,
    TORCH_ASSUMPTION,
    concluded,
    deadlock_statement,
    peak_statement,
    scope_of,
)


@dataclass(frozen=True)
class Decided:
    theorem: Theorem
    queries: tuple[Query, ...] = ()
    checked: tuple[Size, ...] = ()  # the sizes at which the checker found no fault
    peak_formula: str | None = None


def prove_deadlock_free(
    model: Model, settings: Settings, certificate: Certificate | None = None
) -> Decided:
    """Rankings are taken from the certificate, and those that were used are put into it."""
    deadline = Deadline.after(settings.solver_seconds)
    judge = DeadlockJudge(model, settings, deadline, certificate or Certificate())
    statement = deadlock_statement(model, judge.comms, judge.machine.name, judge.buffer)
    assumptions = MACHINE_ASSUMPTIONS + (TORCH_ASSUMPTION,) * (judge.comms == "torch")
    return decided(
        DEADLOCK_FREE, statement, assumptions, judge, Sizes.asked(settings, model.chunks)
    )


def prove_peak(model: Model, settings: Settings, bounds: Sequence[Bound] = ()) -> Decided:
    """Without bounds, the claim is the model's declared peak, or else one that is found."""
    deadline = Deadline.after(settings.solver_seconds)
    if bounds or model.peak is not None:
        declared = [] if model.peak is None else [bound_of(model.peak, exact=True)]
        return _within(model, settings, bounds or declared, deadline)
    for bound in likely_bounds(model, settings):
        result = _within(model, settings, [bound], deadline.share(0.5))
        theorem = result.theorem
        if any(fault.kind == "memory" for fault in theorem.faults):
            continue  # a wrong guess is no fault of the model's
        if theorem.verdict == "ok" and not bound.exact:
            evidence = (*theorem.evidence, "No formula for the exact peak was proved.")
            return replace(result, theorem=replace(theorem, evidence=evidence))
        if theorem.verdict != "unknown":
            return result
    return _no_formula(model)


def _within(
    model: Model, settings: Settings, bounds: Sequence[Bound], deadline: Deadline
) -> Decided:
    judge = PeakJudge(model, bounds, deadline)
    statement = peak_statement(model, bounds)
    sizes = Sizes.asked(settings, model.chunks)
    result = decided(PEAK_ACTIVATIONS, statement, (PEAK_ASSUMPTION,), judge, sizes)
    exact = [bound.formula.text for bound in bounds if bound.exact]
    proved = exact and result.theorem.verdict == "ok"
    return replace(result, peak_formula=exact[0]) if proved else result


def _no_formula(model: Model) -> Decided:
    statement = f"The peak of activations on each rank of {model.name} has a formula."
    evidence = "The model declares no peak, and none was found; give one as `peak`, or with --peak."
    return Decided(
        Theorem(
            PEAK_ACTIVATIONS, statement, "unknown", "no size", (), Basis.CHECKED, 0, (evidence,)
        )
    )


def decided(
    name: str, statement: str, assumptions: tuple[str, ...], judge: Judge, sizes: Sizes
) -> Decided:
    model = judge.schedule
    rules = tuple(f"The size is accepted: {model.name} needs {rule.needs}." for rule in model.rules)
    theorem = Theorem(name, statement, "unknown", scope_of(model, sizes), (*rules, *assumptions))
    least = Size(*(low for low, _ in sizes.spans.values()))
    try:
        example = _example(model, sizes, judge.solver)
    except Undecided as error:
        return Decided(concluded(theorem, Open(str(error)), judge, least))
    if example is None:
        faults = _refusal(judge, sizes)
        return Decided(replace(theorem, verdict="fault", basis=Basis.CHECKED, faults=faults))
    outcome = decide(judge, sizes, example)
    theorem = concluded(theorem, outcome, judge, example)
    if example.pp == 1 and "pp" not in sizes.fixed and not isinstance(outcome, Failure):
        theorem = replace(theorem, evidence=(*theorem.evidence, "Only pp=1 is accepted."))
    checked = tuple(sorted(size for size, faults in judge.checked.items() if not faults))
    return Decided(theorem, () if isinstance(outcome, Open) else outcome.queries, checked)


def _example(model: Schedule, sizes: Sizes, solver: Solver) -> Size | None:
    """An accepted size, if possible one that is large enough to show the schedule's shape."""
    if model.chunks not in (None, sizes.chunks[0]):
        return None
    roomy = sizes
    for name, least in (("pp", 3), ("microbatches", 7), ("chunks", 2)):
        if name not in sizes.fixed:
            roomy = roomy.within(name, least, None)
    several = sizes if "pp" in sizes.fixed else sizes.within("pp", 2, None)
    return next(filter(None, map(solver.smallest_accepted, (roomy, several, sizes))), None)


def _refusal(judge: Judge, sizes: Sizes) -> tuple[Fault, ...]:
    model = judge.schedule
    least = Solver((), Deadline.after(SOLVER_SECONDS)).smallest_accepted(sizes)
    if least is None:
        raise InputError(f"there is no size with {sizes}")
    try:
        faults = judge.replay(least)
    except Refused as refusal:
        faults = (refusal.fault,)
    if not faults:
        raise InputError(f"the rules of {model.name} cannot be evaluated at {least}", model.place)
    note = f"{model.name} accepts no size that was asked for, so there is nothing to prove."
    notes = () if sizes == Sizes.only(least) else (note,)
    return tuple(replace(fault, size=least, notes=notes) for fault in faults)
