"""The two claims, for a subject whose source is lifted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeproof.check.activations import peak_activations
from pipeproof.check.schedule import faults_of
from pipeproof.core.actions import TRANSFERS
from pipeproof.core.errors import InputError, Undecided, WorkerError
from pipeproof.core.findings import Fault, Place
from pipeproof.core.machines import machine_named
from pipeproof.core.settings import Settings
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import TRUE, Expr, defined
from pipeproof.formulas.families import Families, Stop
from pipeproof.formulas.model import CHUNKS
from pipeproof.formulas.obligation import Obligation
from pipeproof.formulas.sequences import sites
from pipeproof.lower.lowered import OWN_TRANSFERS, Lowered
from pipeproof.prove.claims import Decided, decided
from pipeproof.prove.peak import Bound, bound_of, departures
from pipeproof.prove.result import DEADLOCK_FREE, PEAK_ACTIVATIONS
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.source.crossing import Crossing
from pipeproof.prove.source.judge import SourceJudge
from pipeproof.prove.source.lifted import Lifted
from pipeproof.prove.source.naming import Naming
from pipeproof.prove.source.peak import highest_moment, never_above, plainest
from pipeproof.prove.theorems import (
    MACHINE_ASSUMPTIONS,
    PEAK_ASSUMPTION,
    TORCH_ASSUMPTION,
    deadlock_statement,
    peak_statement,
)
from pipeproof.sources.subject import Subject


def lifted_from(subject: Subject, settings: Settings) -> Lifted:
    outline = subject.outline
    chunks = None if outline.any_chunks else settings.chunks or outline.chunks
    sizes = Sizes.asked(settings, chunks)
    try:
        families = subject.lifted(settings, sizes.condition)
    except (Undecided, WorkerError) as error:
        families = Families(stops=(Stop(TRUE, f"the code is not lifted, since {error}", None),))
    told = outline.any_chunks or settings.chunks not in (None, 1) or families.waits_for_sends
    return Lifted(
        subject.name, families, sizes, chunks, told, (subject.file and Place(subject.file)) or None
    )


def comms_of(lifted: Lifted, subject: Subject, settings: Settings) -> str:
    parts = (part for site in sites(lifted.families.order) for part in site.value.parts)
    lists_them = lifted.families.waits_for_sends or any(part.kind in TRANSFERS for part in parts)
    own = OWN_TRANSFERS if lists_them else lifted.families.placement
    if own and settings.comms is not None:
        raise InputError(f"{subject.name} places its own transfers, so --comms cannot apply")
    seen = (run.comms for run in lifted.runs.values() if isinstance(run, Lowered))
    return own or next(seen, None) or settings.comms or subject.outline.comms or "torch"


def _assumed(lifted: Lifted) -> tuple[str, ...]:
    names = lifted.families.stand_ins
    return (f"These are not lifted, and stand-ins take their place: {'; '.join(names)}.",) * bool(
        names
    )


class _Hangs(SourceJudge):
    how = "lifting the source, counting its actions, and showing that no two messages cross"

    def own_obligations(self, naming: Naming) -> Iterator[Obligation]:
        comms = comms_of(self.lifted, self.subject, self.settings)
        machine = machine_named(self.subject.machine(self.settings))
        return Crossing(naming, comms, machine).obligations()

    def faults_in(self, lowered: Lowered) -> tuple[Fault, ...]:
        return faults_of(lowered)


def prove_deadlock_free(lifted: Lifted, subject: Subject, settings: Settings) -> Decided:
    judge = _Hangs(lifted, subject, settings, Deadline.after(settings.solver_seconds))
    comms, machine = comms_of(lifted, subject, settings), subject.machine(settings)
    assumptions = MACHINE_ASSUMPTIONS + (TORCH_ASSUMPTION,) * (comms == "torch") + _assumed(lifted)
    result = decided(DEADLOCK_FREE, "", assumptions, judge, lifted.sizes)
    comms = comms_of(lifted, subject, settings)
    statement = deadlock_statement(lifted, comms, str(machine), settings.buffer or 0)
    return replace(result, theorem=replace(result.theorem, statement=statement))


class _Peak(SourceJudge):
    how = "lifting the source, and counting the forwards and the releases before each forward"
    bounds: Sequence[Bound] = ()  # that were asked for
    hint: Expr | None = None
    found: Bound | None = None
    _highest: Expr | None = None

    def own_obligations(self, naming: Naming) -> Iterator[Obligation]:
        lifted, operations = self.lifted, naming.operations
        if self._highest is None and (not self.bounds or any(b.exact for b in self.bounds)):
            self._highest = highest_moment(operations, self.solver, lifted.sizes)
        highest = self._highest
        if highest is not None and not self.bounds and self.found is None:
            formula = self.hint
            if formula is None or not lifted.facts.sure(defined(formula) & formula.equals(highest)):
                sizes = lifted.sizes
                if lifted.facts.sure(CHUNKS.equals(self.example.chunks)):
                    sizes = sizes.within("chunks", self.example.chunks, self.example.chunks)
                formula = plainest(highest, lifted.facts, sizes)
            self.found = bound_of(formula, exact=True)
        for bound in self.bounds or filter(None, [self.found]):
            expr = bound.formula.expr
            yield Obligation("the bound does not divide by zero", TRUE, defined(expr))
            yield never_above(operations, expr)
            if bound.exact and highest is not None:
                yield Obligation("the bound is reached", TRUE, highest >= expr)

    def faults_in(self, lowered: Lowered) -> tuple[Fault, ...]:
        assert lowered.size is not None
        faults = tuple(fault for fault in faults_of(lowered) if fault.kind == "incomplete")
        return faults or departures(peak_activations(lowered.program), self.bounds, lowered.size)


def prove_peak(
    lifted: Lifted,
    subject: Subject,
    settings: Settings,
    bounds: Sequence[Bound] = (),
    hint: Expr | None = None,
) -> Decided:
    """Without bounds, the formula is found. The hint is tried first."""
    judge = _Peak(lifted, subject, settings, Deadline.after(settings.solver_seconds))
    judge.bounds, judge.hint = bounds, hint
    result = decided(
        PEAK_ACTIVATIONS, "", (PEAK_ASSUMPTION, *_assumed(lifted)), judge, lifted.sizes
    )
    is_proved = result.theorem.verdict == "ok"
    if not bounds and is_proved and result.queries and judge.found:
        bounds = [judge.found]
    elif not bounds and is_proved:  # each size was checked, but against no formula
        why = ("No formula was found; give one with --peak.",)
        result = replace(result, theorem=replace(result.theorem, verdict="unknown", evidence=why))
    exact = next((bound.formula.text for bound in bounds if bound.exact and is_proved), None)
    theorem = replace(result.theorem, statement=peak_statement(lifted, bounds))
    return replace(result, theorem=theorem, peak_formula=exact)
