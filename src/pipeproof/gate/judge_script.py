"""Claims on a team's own command, which is started in its directory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from pipeproof.check.result import Peak
from pipeproof.commands.changes import DOES
from pipeproof.commands.check import check
from pipeproof.commands.points import Point, outcome_of, point_of_script
from pipeproof.commands.script_terms import terms_of_check, terms_of_recording
from pipeproof.commands.terms import Terms
from pipeproof.core.calls import Call
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Fault, Place, Size
from pipeproof.core.running import DEFAULT_STEPS
from pipeproof.gate.judge_sizes import peak_misses
from pipeproof.gate.question import Question
from pipeproof.gate.result import Finding
from pipeproof.gate.subjects import is_own_file, places_in
from pipeproof.run.training import Training
from pipeproof.sources.recorder.job import Recording
from pipeproof.sources.recorder.launch import recordings
from pipeproof.sources.subject import Subject


def judge_script(question: Question, subject: Subject) -> Finding:
    directory = Path(question.directory or "")
    is_run = question.property == "same-losses"
    try:
        with chdir(directory), recordings() as made:
            finding = (_numbers if is_run else _checked)(question, subject)
            places = [*places_in(finding.faults), *_optimizer_steps(made[0])]
            place = _first_own(places) or (Place(subject.file) if subject.file else None)
    except InputError as error:
        raise InputError(error.cause, _from_outside(error.place, directory)) from None
    return replace(
        finding,
        terms=_terms(question, finding, made[0]),
        place=_from_outside(place, directory),
        peak_places=tuple(_from_outside(each, directory) for each in finding.peak_places),
    )


def _checked(question: Question, subject: Subject) -> Finding:
    settings = question.settings
    if question.property == "memory":
        limits = (int(question.at_most or 0), settings.memory_limit)
        settings = replace(settings, memory_limit=min(n for n in limits if n is not None))
    result = check(subject, settings, details=False)
    point, faults = point_of_script(result), result.faults
    if question.property == "peak-activations" and point.outcome == "ok":
        if point.peak_activations is None:
            return Finding("unknown", "is undecided, since it ran no backward pass")
        sized = replace(point, size=Size(len(point.peak_activations), 1))
        if misses := peak_misses(question, sized):
            peak = (result.memory or ())[min(misses)]
            faults = (Fault("memory", misses[min(misses)], (), _holder(peak), None, (*misses,)),)
            point = replace(point, outcome="memory")
    reason = f": {faults[0].message}" if point.outcome == "memory" else ""
    return Finding(
        point.outcome,
        DOES[point.outcome] + reason,
        result.basis,
        faults,
        machine=result.machine,
        points=(point,),
        notes=result.notes if point.outcome == "unknown" else (),
        not_checked=result.not_checked,
        peak_places=tuple(map(_holder, result.memory or ())),
    )


def _numbers(question: Question, subject: Subject) -> Finding:
    from pipeproof.commands.run import run

    training = Training(steps=question.settings.running.steps or DEFAULT_STEPS)
    result = run([subject], question.settings, training, baseline=question.held_against)
    outcome, (only,) = outcome_of(result.verdict, result.faults), result.runs
    return Finding(
        outcome,
        DOES[outcome],
        result.basis,
        result.faults,
        machine=only.machine,
        points=(Point(None, outcome),),
        runs=(result,),
        notes=only.notes if outcome == "unknown" else (),
        not_checked=result.not_checked,
    )


def _terms(question: Question, finding: Finding, recording: Recording) -> Terms:
    if finding.outcome == "unknown":
        return {}
    terms: dict[str, str | int | bool] = {}
    if finding.faults:
        terms["failure"] = _failure(finding)
    if finding.outcome not in ("ok", "memory", "numerics"):
        return terms  # it did not run as it would
    terms |= terms_of_recording(recording, question.settings.running.steps)
    if finding.machine and question.settings.machine is None:
        terms["machine"] = finding.machine
    if not finding.runs:
        return terms | terms_of_check(finding.not_checked)
    if finding.outcome == "ok":
        terms["steps"] = finding.runs[0].runs[0].steps
        terms |= {word: word not in finding.not_checked for word in ("numbers", "initialisation")}
    return terms


def _failure(finding: Finding) -> str:
    """Enough of it that a known failure does not cover for a new one, and no measured figure."""
    words = " and ".join(sorted({fault.kind for fault in finding.faults}))
    if diagnosis := finding.runs[0].runs[0].diagnosis if finding.runs else None:
        patterns = "".join(f", {pattern.kind}" for pattern in diagnosis.patterns)
        factor = f" ({diagnosis.factor:.2g})" if diagnosis.factor else ""
        words += f" in the {diagnosis.quantity} of step {diagnosis.step}{patterns}{factor}"
    return words


def _optimizer_steps(recording: Recording) -> Iterator[Place | None]:
    """Where the gradients were read, since a wrong number has no line of its own."""
    for own in recording.calls.ranks:
        if "optimizer" in own.names:
            is_step = own.rows.text == own.names.index("optimizer")
            for place in own.rows.place[is_step & (own.rows.call == Call.COMPUTE)][:1]:
                yield own.places[place]


def _holder(peak: Peak) -> Place | None:
    return _first_own([*(line.place for line in peak.lines), peak.reached_at])


def _first_own(places: Iterable[Place | None]) -> Place | None:
    return next((place for place in places if place and is_own_file(place.file)), None)


def _from_outside(place: Place | None, directory: Path) -> Place | None:
    if place is None or not os.path.isfile(directory / place.file):  # noqa: PTH113
        return place
    return replace(place, file=os.path.relpath(directory / place.file))
