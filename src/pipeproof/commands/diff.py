"""`diff`: what changes from one subject to another, told as the gate tells it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Annotated

from pipeproof.check.result import CheckResult
from pipeproof.commands.changes import changes_between, loses_its_bytes
from pipeproof.commands.check import check
from pipeproof.commands.points import Change, Point, point_of, point_of_script
from pipeproof.commands.revisions import at_revision, parse_revisions
from pipeproof.commands.script_terms import terms_of_check, terms_of_recording
from pipeproof.commands.sizes import at_each_size
from pipeproof.commands.sweep import MAX_SIZES, Values, axes_of
from pipeproof.commands.terms import Terms, changes_of_terms, terms_of_program
from pipeproof.core.costs import Costs
from pipeproof.core.coverage import left_by_any
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Basis, Fault, Verdict
from pipeproof.core.limits import require_at_most
from pipeproof.core.options import Flag
from pipeproof.core.settings import Settings, read_switches
from pipeproof.sources.recorder.launch import recordings
from pipeproof.sources.subjects import subject_of

DEFAULT_PP = range(2, 5)
DEFAULT_MICROBATCHES = range(2, 9)

_Size = tuple[int | None, int | None]  # ranks and micro-batches


@dataclass(frozen=True)
class Side:
    subject: str
    comms: str | None
    machine: str | None
    points: tuple[Point, ...]
    revision: str | None = None


@dataclass(frozen=True)
class DiffResult:
    """`ok` when `after` is safe at every size that it accepts, and nowhere worse than `before`."""

    verdict: Verdict
    faults: tuple[Fault, ...]  # of `after`, at the smallest size that fails
    before: Side
    after: Side
    changes: tuple[Change, ...]
    basis: Basis = Basis.CHECKED
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()


def diff(
    before: str,
    after: str | None,
    settings: Settings,
    pp: Values = None,
    microbatches: Values = None,
    costs: Costs | None = None,
    *,
    after_comms: Annotated[str | None, Flag("--comms for the second subject alone.")] = None,
    after_machine: Annotated[str | None, Flag("--machine for the second subject alone.")] = None,
    after_options: Annotated[
        Mapping[str, str] | None,
        Flag("--option for it alone.", spelt="--after-option", read=read_switches, repeated=True),
    ] = None,
    revisions: Annotated[
        str | None, Flag("Git revisions, as A..B, or as A alone to compare with today's files.")
    ] = None,
) -> DiffResult:
    """Without sizes, a file's own size is used, or else a small grid."""
    costs = costs or Costs()
    settings_after = replace(
        settings,
        comms=after_comms or settings.comms,
        machine=after_machine or settings.machine,
        options={**settings.options, **(after_options or {})},
    )
    if after is None and revisions is None:
        raise InputError("name a second subject, or give --revisions")
    then, later = parse_revisions(revisions) if revisions is not None else (None, None)
    sides = (
        _Asked(before, settings, costs, then),
        _Asked(after or before, settings_after, costs, later),
    )
    fixed = [side.fixed() for side in sides]
    sizes = _sizes(settings, pp, microbatches, [result for result in fixed if result])
    old, new = (
        [result] if result else side.at_each(sizes)
        for side, result in zip(sides, fixed, strict=True)
    )
    for side in sides if after is None else ():
        if side.revision and not side.read_then:
            raise InputError(
                f"{before} reads no file that git has at {side.revision}, so it would be compared "
                "with itself"
            )
    was, now = sides[0].side(old), sides[1].side(new)
    changes = changes_between(_without_chunks(was.points), _without_chunks(now.points))
    if was.points[0].outcome == now.points[0].outcome == "ok" and all(s.terms for s in sides):
        changes += tuple(changes_of_terms(sides[0].terms, sides[1].terms))

    notes = []
    if any(
        a.size and b.size and a.size.chunks != b.size.chunks for a, b in zip(old, new, strict=True)
    ):
        notes.append("Their chunks differ, and peaks, times and sizes are those of one stage.")
    outcomes = [(a.outcome, b.outcome) for a, b in zip(was.points, now.points, strict=True)]
    compared = any("refused" not in pair for pair in outcomes)
    if not compared:
        notes.append("There is no size that both accept, so nothing was compared.")
    is_unmeasured = any(map(loses_its_bytes, was.points, now.points))
    failing = [n for n, point in enumerate(now.points) if point.fails]
    faults: tuple[Fault, ...] = ()
    if failing:
        first = fixed[1] or sides[1].explained(sizes[failing[0]])
        faults = tuple(replace(fault, size=first.size) for fault in first.faults)
    verdict: Verdict = "ok"
    if failing or any(change.direction == "worse" for change in changes):
        verdict = "unknown" if not failing and ("ok", "unknown") in outcomes else "fault"
    elif not compared or is_unmeasured or any("unknown" in pair for pair in outcomes):
        verdict = "unknown"
    left = left_by_any(result.not_checked for result in new)
    return DiffResult(verdict, faults, was, now, changes, notes=tuple(notes), not_checked=left)


def _sizes(
    settings: Settings, pp: Values, microbatches: Values, fixed: list[CheckResult]
) -> list[_Size]:
    own = list(dict.fromkeys((r.size.pp, r.size.microbatches) for r in fixed if r.size))
    if len(own) > 1:
        one, other = (f"{result.subject} has {result.size}" for result in fixed)
        raise InputError(f"{one} and {other}; only schedules of one size can be compared")
    if own and (pp or microbatches):
        if (list(pp or own[0][:1]), list(microbatches or own[0][1:])) != ([own[0][0]], [own[0][1]]):
            raise InputError("a file has one size, at which both are compared; leave the sizes out")
    elif not own:
        pp = pp or (None if settings.pp else DEFAULT_PP)
        microbatches = microbatches or (None if settings.microbatches else DEFAULT_MICROBATCHES)
        ranks, counts, _ = axes_of(settings, pp, microbatches, None)
        require_at_most(len(ranks) * len(counts), MAX_SIZES, "the number of sizes")
        if len(fixed) == 1 and len(ranks) * len(counts) > 1:
            raise InputError("to compare with a program, give one --pp and one --microbatches")
        return list(product(ranks, counts))
    return [own[0]]


@dataclass
class _Asked:
    """One side, which is loaded anew within its revision."""

    name: str
    settings: Settings
    costs: Costs
    revision: str | None
    terms: Terms = field(default_factory=dict)  # of a script or a program
    is_script: bool = False
    read_then: set[str] = field(default_factory=set)  # the revision's own files that it read

    def fixed(self) -> CheckResult | None:
        """The result of a subject that has only one size."""
        with at_revision(self.revision, self.read_then), recordings() as made:
            subject = subject_of(self.name)
            if subject.kind.needs_size:
                return None
            result = check(subject, self.settings, self.costs)
        self.is_script = subject.kind.trains_itself
        if subject.kind.is_program:
            self.terms = terms_of_program(subject.source, self.settings)
        elif self.is_script:
            steps = self.settings.running.steps
            self.terms = terms_of_recording(made[0], steps) | terms_of_check(result.not_checked)
        return result

    def at_each(self, sizes: Sequence[_Size]) -> list[CheckResult]:
        with at_revision(self.revision, self.read_then):
            judge = partial(check, subject_of(self.name), costs=self.costs, remedies=False)
            return list(
                at_each_size(judge, [_at(self.settings, size) for size in sizes], jobs=None)
            )

    def explained(self, size: _Size) -> CheckResult:
        with at_revision(self.revision):
            return check(self.name, _at(self.settings, size), self.costs)

    def side(self, results: list[CheckResult]) -> Side:
        sample = max(results, key=lambda result: result.operations)
        points = tuple(map(point_of_script if self.is_script else point_of, results))
        return Side(self.name, sample.comms, sample.machine, points, self.revision)


def _at(settings: Settings, size: _Size) -> Settings:
    return replace(settings, pp=size[0], microbatches=size[1])


def _without_chunks(points: Sequence[Point]) -> list[Point]:
    return [replace(p, size=p.size and replace(p.size, chunks=1)) for p in points]
