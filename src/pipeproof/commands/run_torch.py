"""`run torch:...`: the numbers come from PyTorch's own runtime."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pipeproof.check.activations import peak_activations
from pipeproof.check.listed import check_listed
from pipeproof.check.schedule import faults_of
from pipeproof.core.errors import WorkerError
from pipeproof.core.findings import Basis, worst_verdict
from pipeproof.core.modes import Modes
from pipeproof.lower.lowered import Lowered
from pipeproof.lower.parallel.schedule import schedule_of
from pipeproof.run.engine.pool import Pool
from pipeproof.run.job import Job
from pipeproof.run.preparation import prepare
from pipeproof.run.result import SubjectRun
from pipeproof.run.runtime.traced import TracedOnRuntime
from pipeproof.run.schedule_run import judged
from pipeproof.run.torch_runtime import Runtime, train_on_runtime

Tick = Callable[[str], None]

_ONLY_ON_THE_RUNTIME = (
    "The same order trains this network rightly in the reference executor, so the cause is in the "
    "schedule's class or in PyTorch's runtime."
)


def on_runtime(
    name: str,
    options: Mapping[str, str],
    lowered: Lowered,
    job: Job,
    replay: Callable[[SubjectRun, Pool, Tick], SubjectRun],
    begun: SubjectRun,
    pool: Pool,
    tick: Tick,
) -> SubjectRun:
    """First the built-in GPT on one replica, which alone takes its data through the schedule.

    What more is asked for is replayed before the runtime trains it, so that a fault of the split
    is not laid on the runtime.
    """
    schedule = schedule_of(lowered)
    if schedule is None or faults_of(lowered) or check_listed(job.program):
        return replay(begun, pool, tick)  # the real runtime might hang
    runtime, asked = Runtime(name, options), job.setup
    modes = Modes(amp=asked.modes.amp)
    training = replace(asked.training, model=None, split=(), tie_embeddings=False)
    is_all = (modes, training) == (asked.modes, asked.training)
    plain = job if is_all else prepare(lowered, schedule, modes, training)
    outcome = pool.run(train_on_runtime, plain, runtime, progress=tick)[0]
    assert outcome is not None
    own = replace(
        _as_own(begun),
        modes=str(modes) or None,
        ranks=plain.program.ranks,
        model="the built-in GPT",
    )
    expected = peak_activations(lowered.program), "the checker"
    own = judged(own, plain.setup, outcome, pool.platform, (), expected)
    if is_all or own.faults:
        return own
    replayed = replay(begun, pool, tick)
    if own.verdict != "ok" or replayed.verdict != "ok" or job.runtime_obstacle:
        return _only_replayed(replayed, own, job.runtime_obstacle)
    try:
        outcome = pool.run(train_on_runtime, job, runtime, TracedOnRuntime, progress=tick)[0]
    except WorkerError as error:
        note = f"Not decided: on PyTorch's runtime, {error}."
        return _only_replayed(replace(replayed, verdict="unknown", notes=(note,)), own, None)
    assert outcome is not None
    if outcome.undecided and not outcome.departures:
        return _only_replayed(replayed, own, f"its sums are not bitwise, and {outcome.undecided}")
    result = judged(_as_own(begun), asked, outcome, pool.platform, (), None)
    faults = (replace(f, notes=(*f.notes, _ONLY_ON_THE_RUNTIME)) for f in result.faults)
    return replace(result, faults=tuple(faults), activations=replayed.activations)


def _as_own(begun: SubjectRun) -> SubjectRun:
    left = tuple(word for word in begun.not_checked if word != "numbers")
    return replace(begun, basis=Basis.FRAMEWORK, not_checked=left)


def _only_replayed(replayed: SubjectRun, gpt: SubjectRun, obstacle: str | None) -> SubjectRun:
    note = (
        "These figures are of a replay of the schedule's order. PyTorch's own runtime trained only "
        f"the built-in GPT on one replica, with the verdict {gpt.verdict}"
        + (f", since {obstacle}." if obstacle else ".")
    )
    notes = (*replayed.notes, note, *gpt.notes * (gpt.verdict != "ok"))
    return replace(replayed, verdict=worst_verdict([gpt.verdict, replayed.verdict]), notes=notes)
