"""`check` over ranges of sizes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, product
from typing import Literal

from pipeproof.check.result import CheckResult
from pipeproof.commands.check import check
from pipeproof.commands.points import point_of
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Basis, Fault, FaultKind, Size, Verdict
from pipeproof.core.limits import MAX_MICROBATCHES, require_at_most, require_size_within_limits
from pipeproof.core.ranges import parse_range as parse_range  # released under this module
from pipeproof.core.settings import Settings, whole_number
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of

Outcome = Literal["safe", "refused", "faulty", "unknown"]
Progress = Callable[[int, int], None]  # sizes done, sizes in all
Values = Sequence[int] | None  # None leaves the number to the settings, or to the subject

MAX_SIZES = 100_000


@dataclass(frozen=True)
class SweepPoint:
    """`refused` is a clean refusal. A crash, or one that strands ranks, is `faulty`."""

    size: Size
    outcome: Outcome
    kinds: tuple[FaultKind, ...] = ()
    message: str = ""  # of its first fault
    peak_activations: tuple[int, ...] | None = None


@dataclass(frozen=True)
class SweepResult:
    verdict: Verdict
    faults: tuple[Fault, ...]  # the smallest of each kind, smallest first, each with its size
    subject: str
    points: tuple[SweepPoint, ...]  # in order of size
    exhaustive: bool = True  # False when a search tried only some sizes of the ranges
    basis: Basis = Basis.CHECKED
    release: str | None = None
    comms: str | None = None
    machine: str | None = None
    buffer: int = 0
    options: Mapping[str, str] = field(default_factory=dict)
    modes: str | None = None
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    first_step: bool = False

    def count(self, outcome: Outcome) -> int:
        return sum(point.outcome == outcome for point in self.points)


def sweep(
    subject: str | Subject,
    settings: Settings,
    pp: Values,
    microbatches: Values,
    chunks: Values,
    progress: Progress | None = None,
    *,
    jobs: int | None = None,
) -> SweepResult:
    """Check every size. Refused sizes are no fault, unless no other size is left."""
    subject, axes = subject_of(subject), axes_of(settings, pp, microbatches, chunks)
    total = len(axes[0]) * len(axes[1]) * len(axes[2])
    if total > MAX_SIZES:
        raise InputError(
            f"the ranges hold {total:,} sizes, beyond the limit of {MAX_SIZES:,}; "
            "narrow them, or sample them with --search"
        )
    grid = [replace(settings, pp=p, microbatches=m, chunks=v) for p, m, v in product(*axes)]
    # Imported late: `check` of one size loads this module too, and must start fast.
    from pipeproof.commands.sizes import at_each_size

    points = []
    for point in at_each_size(partial(judge, subject), grid, jobs):
        points.append(point)
        if progress:
            progress(len(points), total)
    return summarise(subject, settings, points)


def axes_of(
    settings: Settings, pp: Values, microbatches: Values, chunks: Values
) -> list[Sequence[int | None]]:
    """The values of pp, micro-batches and chunks, each in ascending order."""
    ranges = {"pp": pp, "microbatches": microbatches, "chunks": chunks}
    axes: list[Sequence[int | None]] = []
    for name, values in ranges.items():
        if values is None:
            axes.append([getattr(settings, name)])
            continue
        listed = [whole_number(n, f"--{name}") for n in islice(values, MAX_MICROBATCHES + 1)]
        if not listed:
            raise InputError(f"the range of --{name} is empty")
        require_at_most(len(listed), MAX_MICROBATCHES, f"the number of values of --{name}")
        axes.append(sorted(set(listed)))
    require_size_within_limits(Size(*(axis[-1] or 1 for axis in axes)))
    return axes


def judge(subject: Subject, settings: Settings) -> SweepPoint:
    result = check(subject, settings, details=False, remedies=False)
    asked = Size(settings.pp or 1, settings.microbatches or 1, settings.chunks or 1)
    return SweepPoint(
        result.size or asked,
        _outcome(result),
        tuple(dict.fromkeys(fault.kind for fault in result.faults)),
        result.faults[0].message if result.faults else "",
        result.peak_activations,
    )


def _outcome(result: CheckResult) -> Outcome:
    point = point_of(result)
    if point.fails:
        return "faulty"
    return "safe" if point.outcome == "ok" else "refused" if result.faults else "unknown"


def summarise(
    subject: Subject, settings: Settings, judged: Iterable[SweepPoint], *, exhaustive: bool = True
) -> SweepResult:
    points = tuple(sorted(judged, key=lambda point: point.size))
    accepted = [point for point in points if point.outcome != "refused"]
    witnesses = [point for point in accepted if point.outcome == "faulty"]
    notes = []
    if not accepted and exhaustive:
        witnesses = [points[0]]
        notes.append("Every size in the ranges is refused, so nothing was checked.")
    smallest: dict[FaultKind, Size] = {}
    for point in witnesses:
        for kind in point.kinds:
            smallest.setdefault(kind, point.size)
    # Checked once more, now with remedies. Only a size that was built names comms and machine.
    built = next((point for point in points if "refused" not in point.kinds), points[0])
    replays = {
        size: check(subject, settings.at(size), details=False)
        for size in dict.fromkeys([*smallest.values(), built.size])
    }
    faults = tuple(
        replace(next(_of_kind(replays[size], kind)), size=size) for kind, size in smallest.items()
    )
    settled = exhaustive and all(point.outcome != "unknown" for point in points)
    if not exhaustive and not faults:
        notes.append(f"The search tried {len(points):,} sizes; it says nothing of the others.")
    sample = max(replays.values(), key=lambda result: result.operations)
    return SweepResult(
        "fault" if faults else "ok" if settled else "unknown",
        faults,
        subject.name,
        points,
        exhaustive,
        release=sample.release,
        comms=sample.comms,
        machine=sample.machine,
        buffer=sample.buffer,
        options=dict(settings.options),
        modes=sample.modes,
        notes=tuple(notes),
        not_checked=sample.not_checked,
        first_step=sample.first_step or bool(settings.first_step),
    )


def _of_kind(result: CheckResult, kind: FaultKind) -> Iterator[Fault]:
    yield from (fault for fault in result.faults if fault.kind == kind)
    raise InputError(
        f"{result.subject} gave two different programs at {result.size}; "
        "it must depend on nothing but its size and options"
    )
