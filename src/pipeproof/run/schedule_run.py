"""One schedule's run, from its Job to its verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pipeproof.core.findings import Fault, Verdict
from pipeproof.run.compare.evidence import numerics_fault
from pipeproof.run.control import excused, train_in_turn
from pipeproof.run.engine.execution import Platform
from pipeproof.run.engine.pool import Pool
from pipeproof.run.job import Job, Outcome, can_average, train
from pipeproof.run.result import Activations, SubjectRun
from pipeproof.run.setup import Setup


def execute(pool: Pool, job: Job, progress: Callable[[str], None] | None = None) -> Outcome:
    outcome = pool.run(train, job, progress=progress)[0]
    assert outcome is not None
    setup = job.setup
    if outcome.departures and setup.training.model and min(setup.owners) >= 0:
        control = pool.run(train_in_turn, job, outcome.departures[0].step + 1)[0]
        assert control is not None
        return excused(outcome, control)
    return outcome


def judged(
    run: SubjectRun,
    setup: Setup,
    outcome: Outcome,
    platform: Platform,
    checked: Sequence[Fault],
    expected: tuple[tuple[int, ...], str] | None,
) -> SubjectRun:
    """`checked` is what the checker found: a lucky run does not make a schedule ok."""
    faults = [numerics_fault(outcome.departures, outcome.diagnosis)] if outcome.departures else []
    faults += outcome.faults
    seen = {fault.kind for fault in faults}
    faults += [_from_checker(fault) for fault in checked if fault.kind not in seen]
    activations = _activations(setup, outcome, *expected) if expected and outcome.losses else None
    if activations and not checked:
        faults += _memory_faults(activations)
    undecided = outcome.undecided
    if not faults and len(outcome.skipped) == setup.training.steps:
        undecided = "every step overflowed, so no gradient was compared; lower --loss-scale"
    if not faults and len(outcome.reference_losses) < setup.training.steps:
        undecided = undecided or "the run ended before every step was compared"
    verdict: Verdict = "fault" if faults else "unknown" if undecided else "ok"
    notes = [f"Not decided: {undecided}."] if undecided else []
    if not faults:
        notes += _notes(setup, outcome, platform)
    return replace(
        run,
        verdict=verdict,
        faults=tuple(faults),
        steps=len(outcome.losses),
        losses=outcome.losses,
        reference_losses=outcome.reference_losses,
        skipped_steps=outcome.skipped,
        comparisons=outcome.comparisons,
        activations=activations,
        notes=tuple(notes),
        diagnosis=outcome.diagnosis if outcome.departures else None,
    )


def _from_checker(fault: Fault) -> Fault:
    return replace(fault, notes=(*fault.notes, "This is the checker's finding."))


def _activations(
    setup: Setup, outcome: Outcome, expected: tuple[int, ...], source: str
) -> Activations:
    by_rank: list[list[tuple[int, int]]] = [[] for _ in range(setup.pp)]
    for rank, peak in enumerate(outcome.peaks):
        by_rank[setup.mesh.position(rank).pp].append(peak)
    counts = tuple(max(count for count, _ in peaks) for peaks in by_rank)
    sizes = tuple(max(size for _, size in peaks) for peaks in by_rank)
    return Activations(counts, sizes, expected, source)


def _memory_faults(activations: Activations) -> list[Fault]:
    pairs = zip(activations.measured, activations.expected, strict=True)
    wrong = [(rank, held, peak) for rank, (held, peak) in enumerate(pairs) if held != peak]
    if not wrong:
        return []
    rank, held, peak = wrong[0]
    message = (
        f"rank {rank} held {held} activation{'s' * (held != 1)} at once, where "
        f"{activations.expected_from} gives a peak of {peak}"
    )
    return [Fault("memory", message, ranks=tuple(rank for rank, _, _ in wrong))]


def _notes(setup: Setup, outcome: Outcome, platform: Platform) -> Iterator[str]:
    if setup.modes.grad_reduce == "avg" and setup.modes.dp > 1 and not can_average(platform):
        version = ".".join(map(str, platform.nccl_version or ()))
        yield f"NCCL {version} cannot average (2.10 can), so gradients were summed and then scaled."
    if outcome.unmatched:
        names = ", ".join(outcome.unmatched)
        yield f"The tensor-parallel plan also names {names}, which this network does not have."
    for step in outcome.skipped:
        cause = "one rank's gradient was made" if step == setup.overflow_step else "a gradient was"
        yield f"In step {step} {cause} infinite; every rank skipped the step and halved its scale."
    if outcome.drift is not None:
        yield (
            "One process that trains all by itself ends with weights that differ from the run's by "
            f"{outcome.drift:.2g} of the distance that they moved."
        )
