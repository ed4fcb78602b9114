"""The gate: every claim of some specs, from the cache or judged in parallel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated

from pipeproof.check.wording import counted
from pipeproof.core.errors import InputError, WorkerError
from pipeproof.core.findings import Verdict, worst_verdict
from pipeproof.core.options import Flag
from pipeproof.gate.baseline import (
    FORMAT,
    Baseline,
    baseline_text,
    entry_of,
    following,
    lacks_something,
    locked,
    read_baseline,
)
from pipeproof.gate.cache import DEFAULT_CACHE, Cache
from pipeproof.gate.question import EXECUTED, Claim, Question
from pipeproof.gate.result import ClaimResult, Finding, GateResult, not_checked_by
from pipeproof.gate.suite import Folder, read_suite
from pipeproof.gate.verdict import result_of
from pipeproof.gate.workers import Workers, finding_of
from pipeproof.processes.children import time_limit
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of
from pipeproof.text.files import write_text

CLAIM_SECONDS = 900.0

# A claim that was just decided, how many are, and of how many.
Progress = Callable[[ClaimResult, int, int], None]


@dataclass(frozen=True)
class GateOptions:
    update: Annotated[bool, Flag("Record the baseline, and the reports' measured figures.")] = False
    require_baseline: Annotated[bool, Flag("Fail on a claim that the baseline lacks.")] = False
    runs: Annotated[
        bool,
        Flag("Judge the claims that execute, and write the reports.", spelt="--runs/--no-runs"),
    ] = True
    cache: Annotated[Path | None, Flag("The cache's folder.")] = DEFAULT_CACHE
    jobs: Annotated[
        int | None, Flag("Claims judged at once. Default: the cores.", spelt="--jobs -j")
    ] = None
    claim_seconds: Annotated[float, Flag("After so long, a claim is unknown.")] = CLAIM_SECONDS

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"--jobs must be at least 1, not {self.jobs}")
        if not 0 < self.claim_seconds <= 86_400:
            raise InputError("--claim-seconds must be above 0, and at most a day")


class Session:
    """Workers and a cache, for as many claims as come. Call `close` when done."""

    def __init__(self, options: GateOptions) -> None:
        self._workers = Workers(options.jobs, options.claim_seconds)
        self._seconds = options.claim_seconds
        self._cache = Cache(options.cache) if options.cache else None
        self.cache_trouble: str | None = None

    def close(self) -> None:
        self._workers.close()

    def results(self, claims: Sequence[tuple[Folder, Claim]]) -> Iterator[tuple[int, ClaimResult]]:
        """Each result with the index of its claim, as soon as it is ready."""
        loaded = cache(self._loaded)
        waiting: list[tuple[int, str | None, Question, Subject | None]] = []
        for index, (folder, claim) in enumerate(claims):
            question = following(claim.question, folder.recorded(claim))
            subject = loaded(question.subject) if question.subject else None
            if isinstance(subject, Exception):
                yield index, _result(folder, claim, finding_of(subject))
                continue
            key = self._cache.key_of(question, subject) if self._cache else None
            if finding := self._cache.get(key) if self._cache and key else None:
                yield index, replace(_result(folder, claim, finding), cached=True)
            else:
                waiting.append((index, key, question, subject))
        for answer in self._workers.answers([each[2:] for each in waiting]):
            index, key, question, subject = waiting[answer.number]
            result = _result(*claims[index], answer.found)
            if self._cache and key:
                try:
                    self._cache.put(key, question, result.finding, subject, answer.footprint)
                except InputError as error:
                    self.cache_trouble = (
                        f"The cache in {self._cache.folder} is unused: {error.cause}."
                    )
            yield index, replace(result, seconds=answer.seconds)

    def _loaded(self, name: str) -> Subject | InputError | WorkerError:
        """A model file runs once, so that its key and its claims are about the same formulas."""
        subject = subject_of(name)
        try:
            if subject.file:
                with time_limit(self._seconds):
                    subject.for_all_sizes()
        except (InputError, WorkerError) as error:
            return error
        return subject


def _result(folder: Folder, claim: Claim, answer: Finding | InputError) -> ClaimResult:
    if isinstance(answer, Finding):
        return result_of(claim, answer, folder.recorded(claim))
    if answer.place is None:
        raise InputError(f"{claim.name}: {answer.cause}", claim.place)
    raise InputError(f"{answer.cause} (for the claim at {claim.place})", answer.place)


def gate(
    paths: Sequence[Path] = (),
    options: GateOptions | None = None,
    progress: Progress | None = None,
) -> GateResult:
    """Judge every claim in these spec files and folders; by default, in specs/."""
    options = options or GateOptions()
    folders = read_suite(paths)
    every = [(folder, claim) for folder in folders for claim in folder.claims]
    claims = [(f, c) for f, c in every if options.runs or c.question.property not in EXECUTED]
    decided: dict[int, ClaimResult] = {}
    with closing(Session(options)) as session:
        for index, result in session.results(claims):
            if options.update:  # what moved is told, but only the spec can fail a claim
                alone = result_of(claims[index][1], result.finding, None)
                if alone.verdict == "ok":
                    result = replace(
                        result, verdict="ok", message=alone.message, subject_place=None
                    )
            decided[index] = result
            if progress:
                progress(result, len(decided), len(claims))
    results = tuple(decided[index] for index in range(len(claims)))

    problems, notes = _about_baselines(folders, options)
    if not results:
        problems.append("No claim was checked.")
    if len(claims) < len(every):
        notes.append(f"--no-runs left out {counted(len(every) - len(claims), 'claim')}.")
    notes += filter(None, [session.cache_trouble])
    recorded = (folder.recorded(claim) for folder, claim in claims)
    older = sum(
        lacks_something(old, r.finding) for old, r in zip(recorded, results, strict=True) if old
    )
    if older and not options.update:
        notes.append(
            f"For {counted(older, 'claim')} the baseline has no peak formula or no terms to "
            "compare; `pipeproof gate --update` records them."
        )
    verdict: Verdict = "fault" if problems else worst_verdict(r.verdict for r in results)
    written: list[str] = []
    if options.update and verdict == "ok":
        findings = {(r.place.file, r.name): r.finding for r in results}
        written = [str(f.baseline_path) for f in folders if _record(f, findings)]
    elif options.update:
        notes.append("Nothing was recorded, since a baseline holds only claims that are met.")
    elif any(c.direction == "better" for r in results if r.verdict == "ok" for c in r.changes):
        notes.append("Some figures improved; `pipeproof gate --update` locks that in.")
    faults = (fault for r in results if r.verdict == "fault" for fault in r.finding.faults)
    return GateResult(
        verdict,
        tuple(dict.fromkeys(faults)),
        results,
        tuple(problems),
        tuple(notes),
        tuple(written),
        not_checked_by(results),
    )


def _about_baselines(folders: list[Folder], options: GateOptions) -> tuple[list[str], list[str]]:
    """Problems, and notes."""
    dropped = [sentence for folder in folders for sentence in folder.dropped()]
    if options.update:
        return [], [f"{sentence}." for sentence in dropped]
    problems = [
        f"{sentence}; if that is meant, run `pipeproof gate --update`." for sentence in dropped
    ]
    missing = []
    for folder in folders:
        new = sum(folder.recorded(claim) is None for claim in folder.claims)
        if new:
            lack = "does not exist" if folder.baseline is None else f"lacks {counted(new, 'claim')}"
            missing.append(f"{folder.baseline_path} {lack}; `pipeproof gate --update` records it.")
    return (problems + missing, []) if options.require_baseline else (problems, missing)


def _record(folder: Folder, findings: dict[tuple[str, str], Finding]) -> bool:
    """Whether the baseline changed. Specs and claims that were not judged keep their entries."""
    with locked(folder.path):
        before = read_baseline(folder.baseline_path) or Baseline(FORMAT, {})
        entries = {spec: kept for spec, kept in before.specs.items() if not folder.lacks_spec(spec)}
        for spec, claims in folder.specs.items():
            old = before.specs.get(spec, {})
            entries[spec] = {c.name: old[c.name] for c in claims if c.name in old}
            for claim in claims:
                if finding := findings.get((claim.place.file, claim.name)):
                    entries[spec][claim.name] = entry_of(claim, finding)
        still = (name for name in before.subfolders if not folder.lacks_subfolder(name))
        subfolders = tuple(sorted({*still, *folder.subfolders}))
        changed = Baseline(FORMAT, entries, subfolders) != before
        if changed:
            write_text(folder.baseline_path, baseline_text(entries, subfolders))
        return changed
