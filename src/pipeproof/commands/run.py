"""`run`: execute subjects, and compare them with one unpipelined process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Annotated

from pipeproof.check.activations import peak_activations
from pipeproof.check.listed import check_listed
from pipeproof.check.schedule import faults_of
from pipeproof.core.coverage import left_by_any, not_checked
from pipeproof.core.errors import InputError, Refused, Unconfirmed
from pipeproof.core.findings import Basis, worst_verdict
from pipeproof.core.options import Flag
from pipeproof.core.program import Program
from pipeproof.core.settings import Settings
from pipeproof.formulas.model import Model
from pipeproof.formulas.unroll import declared_peaks
from pipeproof.lower.lowered import Lowered
from pipeproof.lower.lowering import lower_subject
from pipeproof.lower.parallel.faults import mode_faults
from pipeproof.lower.parallel.schedule import schedule_of
from pipeproof.processes.children import in_child
from pipeproof.run.engine.execution import WorkerError
from pipeproof.run.engine.pool import Pool, require_torch
from pipeproof.run.result import InjectionResult, RunResult, SubjectRun
from pipeproof.run.training import Baseline, Progress, Training
from pipeproof.run.workers import PRELOAD, Workers
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of

if TYPE_CHECKING:
    from pipeproof.run.job import Job

DEFAULT_TRAINING = Training()
DEFAULT_BASELINE = Baseline()
DEFAULT_ORDERS = 8

Tick = Callable[[str], None]


@dataclass(frozen=True)
class _Ready:
    """A subject that has passed every test that needs no worker."""

    run: SubjectRun
    ticks: int = 0
    execute: Callable[[SubjectRun, Pool, Tick], SubjectRun] | None = None
    runs_own_code: bool = False
    by_itself: Callable[[], SubjectRun] | None = None  # a script has processes of its own


def open_workers() -> Workers:
    """Processes for several calls to share, in a `with` block. None starts until it is needed."""
    return Workers()


def run(
    subjects: Sequence[str | Subject],
    settings: Settings,
    training: Training = DEFAULT_TRAINING,
    *,
    workers: Workers | None = None,
    progress: Progress | None = None,
    orders: Annotated[int, Flag("Launch orders to try for a graph program.")] = DEFAULT_ORDERS,
    baseline: Baseline = DEFAULT_BASELINE,
) -> RunResult:
    """A schedule trains a model. A program runs as it is, in up to `orders` launch orders.

    A script trains its own model, and is held against its `baseline`.
    """
    if isinstance(subjects, str) or not subjects:
        raise InputError("run takes a list of one or more subjects")
    if orders < 1:
        raise InputError(f"--orders must be at least 1, not {orders}")
    require_torch()
    ready = [_ready(subject_of(named), settings, training, orders, baseline) for named in subjects]
    total, done = sum(item.ticks for item in ready), count(1)

    def tick(subject: str, what: str) -> None:
        if progress:
            progress(f"{subject}: {what}", min(next(done), total), total)

    if progress and total:
        progress("starting workers", 0, total)
    with _given_or_own(workers) as workers:
        try:
            runs = tuple(_executed(it, workers, partial(tick, it.run.subject)) for it in ready)
        finally:
            # A user's modules stay in the workers, and may be edited by the next run.
            if training.model or any(item.runs_own_code for item in ready):
                workers.close()
    faults = tuple(fault for each in runs for fault in each.faults)
    basis = next((each.basis for each in runs if each.basis != Basis.CHECKED), Basis.CHECKED)
    left = left_by_any(each.not_checked for each in runs)
    return RunResult(worst_verdict(each.verdict for each in runs), faults, runs, basis, left)


def injected_faults(
    *,
    workers: Workers | None = None,
    progress: Progress | None = None,
    names: Sequence[str] | None = None,
    precisions: Sequence[str] = ("fp32", "bf16"),
) -> InjectionResult:
    """Plant known faults in runs of the built-in GPT, to see that the comparison finds them."""
    require_torch()
    from pipeproof.run.injection.suite import run_suite

    with _given_or_own(workers) as workers:
        return run_suite(workers, names, precisions, progress)


@contextmanager
def _given_or_own(workers: Workers | None) -> Iterator[Workers]:
    if workers:
        yield workers
    else:
        with Workers() as own:
            yield own


def _ready(
    subject: Subject, settings: Settings, training: Training, orders: int, baseline: Baseline
) -> _Ready:
    if subject.kind.trains_itself:
        from pipeproof.commands.run_script import script_for

        script = script_for(subject, settings, training, baseline)
        return _Ready(SubjectRun("unknown", (), subject.name), by_itself=script.run)
    for flag in (name for name, given in vars(baseline).items() if given is not None):
        raise InputError(f"--{flag} is for a training command, and {subject.name} is none")
    modes = settings.modes
    blank = SubjectRun("unknown", (), subject.name, Basis.CHECKED, modes=str(modes) or None)
    # The executor opens every link before the step, and does the arithmetic itself.
    blank = replace(
        blank, not_checked=not_checked(subject.kind.has_numbers and "numbers", "first-step")
    )
    try:
        lowered = lower_subject(subject, settings)
    except Refused as refusal:
        fault = refusal.fault
        return _Ready(replace(blank, verdict="fault", faults=(fault,), size=fault.size))
    blank = replace(blank, size=lowered.size, comms=lowered.comms, machine=lowered.machine)
    schedule = schedule_of(lowered)
    if schedule is None or lowered.program.order != "listed":
        if not modes.plain or replace(training, seed=0) != DEFAULT_TRAINING:
            raise InputError(
                f"{subject.name} is a program, which trains no network, so the options for modes "
                "and for training cannot apply"
            )
        execute = partial(_run_program, lowered.program, settings, training.seed, orders)
        ticks = 1 if lowered.program.order == "listed" else orders
        return _Ready(replace(blank, ranks=lowered.program.ranks), ticks, execute)
    from pipeproof.run.preparation import prepare

    if training.model:
        job = in_child(prepare, lowered, schedule, modes, training, preload=PRELOAD)
    else:
        job = prepare(lowered, schedule, modes, training)
    blank = replace(blank, ranks=job.program.ranks, model=training.model or "the built-in GPT")
    replay = partial(_run_schedule, subject.model, lowered, job)
    if name := subject.kind.runtime(subject.name):
        from pipeproof.commands.run_torch import on_runtime

        execute = partial(on_runtime, name, settings.options, lowered, job, replay)
        return _Ready(blank, training.steps, execute, runs_own_code=subject.file is not None)
    return _Ready(blank, training.steps, replay)


def _executed(ready: _Ready, workers: Workers, tick: Tick) -> SubjectRun:
    if ready.by_itself:
        return ready.by_itself()
    if ready.execute is None:
        return ready.run
    try:
        pool = workers.pool(ready.run.ranks)
        begun = replace(ready.run, basis=pool.platform.basis, device=pool.platform.gpu or "cpu")
        left = not_checked(*begun.not_checked, begun.basis == Basis.GLOO and "nccl")
        return ready.execute(replace(begun, not_checked=left), pool, tick)
    except (WorkerError, Unconfirmed) as error:
        return replace(ready.run, notes=(f"Not decided: {error}.",))


def _run_schedule(
    model: Model | None, lowered: Lowered, job: "Job", begun: SubjectRun, pool: Pool, tick: Tick
) -> SubjectRun:
    from pipeproof.run.schedule_run import execute, judged

    checked = faults_of(lowered) or mode_faults(lowered, job.setup.modes)
    checked = checked or check_listed(job.program)
    expected = peak_activations(lowered.program), "the checker"
    if model and lowered.size and (peaks := declared_peaks(model, lowered.size)):
        expected = peaks, "the model's formula"
    return judged(begun, job.setup, execute(pool, job, tick), pool.platform, checked, expected)


def _run_program(
    program: Program,
    settings: Settings,
    seed: int,
    orders: int,
    begun: SubjectRun,
    pool: Pool,
    tick: Tick,
) -> SubjectRun:
    from pipeproof.run.graph import run_graph

    # A few launch orders prove nothing, so the checker names the one to try, and has its say.
    decision = None
    if program.order != "listed":
        from pipeproof.races.decide import decide

        decision = decide(program, settings.solver_seconds)
    checked = decision.faults if decision else check_listed(program)
    launches = [fault.launch for fault in checked if fault.launch]
    ran = run_graph(pool, program, launches=launches, orders=orders, seed=seed, progress=tick)
    faults, notes = ran.faults, ran.notes + (decision.notes if decision else ())
    if checked and not faults:
        faults, notes = checked, (*notes, "The fault is the checker's finding; the run missed it.")
    verdict = worst_verdict(
        [ran.verdict, "fault" if faults else decision.verdict if decision else "ok"]
    )
    return replace(begun, verdict=verdict, faults=faults, notes=notes)
