"""`init`: a first spec for each schedule or command, holding only claims that were judged."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Annotated

from pipeproof.check.wording import counted
from pipeproof.commands.diff import DEFAULT_MICROBATCHES, DEFAULT_PP
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Verdict
from pipeproof.core.options import Flag
from pipeproof.core.running import Running
from pipeproof.core.settings import Settings
from pipeproof.core.units import parse_bytes
from pipeproof.gate.claims import read_claims
from pipeproof.gate.discovery import find_subjects
from pipeproof.gate.init_script import Launch, script_spec
from pipeproof.gate.needs import Needs, needs_of, not_in_a_clone
from pipeproof.gate.proposals import Proposal, find_proposals
from pipeproof.gate.question import Grid, Question
from pipeproof.gate.result import Finding
from pipeproof.gate.script_claims import RANKS, is_script
from pipeproof.gate.subjects import resolve
from pipeproof.gate.suite import DEFAULT_SPECS, is_spec
from pipeproof.gate.workers import Workers
from pipeproof.gate.workflow import SOURCE_VARIABLE, installed_source, require_url, workflow_text
from pipeproof.sources.subjects import subject_of
from pipeproof.text.files import write_text
from pipeproof.text.git import git_root
from pipeproof.text.inputs import files_read

WORKFLOW = Path(".github/workflows/pipeproof.yml")

_GRID = Grid(tuple(DEFAULT_PP), tuple(DEFAULT_MICROBATCHES))
_GRID_TEXT = (
    f'{{ pp = "{_GRID.pp[0]}..{_GRID.pp[-1]}", '
    f'microbatches = "{_GRID.microbatches[0]}..{_GRID.microbatches[-1]}" }}'
)
_CLAIM_SECONDS = 120.0
_SOLVER_SECONDS = 20.0  # a proof that takes longer than this would be a flaky claim in CI
_KNOWN_FAILURES = ("deadlock", "mispaired", "hazard", "incomplete", "memory")

_MORE = """\
# More that can be claimed. Take the # off, and put in your own figures.
#
# [[claim]]
# holds = "memory"
# at_most = "40GiB"
# costs = {{ activation_bytes = "2GiB" }}
{sizes}#
# [[claim]]
# holds = "bubble-share"
# at_most = "50%"
{sizes}#
# [[claim]]
# holds = "same-losses"
{sizes}"""


@dataclass(frozen=True)
class InitResult:
    verdict: Verdict  # `ok`: it did what it could. That says nothing of the schedules.
    written: tuple[str, ...]
    warnings: tuple[str, ...]  # faults that were written down as known, and subjects left out
    notes: tuple[str, ...]
    proposals: tuple[Proposal, ...] = ()  # found, and not run


def init(
    subjects: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    source: str | None = None,
    workflow: bool = True,
    running: Running | None = None,
    reference: Annotated[
        str | None, Flag("Hold a script's numbers against this 'script:...' on one rank.")
    ] = None,
    memory_limit: Annotated[
        int | None, Flag("Claim that no rank of a script holds more, as 80GiB.", read=parse_bytes)
    ] = None,
) -> InitResult:
    """Sets up the working directory. It overwrites nothing, and starts only named commands."""
    if source is not None:
        require_url(source)
    on_machines = [Settings(machine=name) for name in dict.fromkeys(machines)] or [Settings()]
    limit = None if memory_limit is None else parse_bytes(str(memory_limit), "--memory-limit")
    launch = Launch(running or Running(), tuple(dict.fromkeys(machines)), reference, limit)
    if replace(launch, machines=()) != Launch(Running()) and not any(map(is_script, subjects)):
        raise InputError("those options are for a command, as in `pipeproof init -- torchrun ...`")
    found = [n if is_script(n) else resolve(n, Path()) for n in subjects or find_subjects()]
    covered = _covered()
    known = {f"pipeproof init {name}" for name in (*found, *covered)}
    proposals = () if subjects else tuple(p for p in find_proposals() if p.command not in known)
    if not (found or covered or proposals):
        raise InputError(
            "found no torchrun command, model file, schedule CSV, program file or use of a "
            "framework's schedule here; name one, as in `pipeproof init torch:GPipe` or "
            "`pipeproof init -- torchrun --nproc-per-node 2 train.py`"
        )
    tried = {name: name.replace(RANKS, str(launch.running.ranks)) for name in found}
    new = [name for name in tried if tried[name] not in covered]
    notes = [f"{name} is in {covered[name]} already." for name in tried.values() if name in covered]
    warnings: list[str] = []
    with files_read() as read:
        texts = {name: script_spec(name, launch, warnings) for name in filter(is_script, new)}
        for subject, answers in _probe([n for n in new if n not in texts], on_machines).items():
            if text := _spec_text(subject, answers, warnings):
                texts[subject] = text
    if not (texts or covered or proposals):
        raise InputError("no spec could be written. " + " ".join(warnings))
    written = []
    for subject, text in texts.items():
        path = _free_path(tried[subject])
        write_text(path, text)
        written.append(str(path))
    root = git_root() or Path.cwd()
    if ignored := not_in_a_clone(read, root):
        more = f" and {counted(len(ignored) - 1, 'more file')}" * (len(ignored) > 1)
        warnings.append(
            f"git ignores {ignored[0]}{more} that the command opened; CI may need the same."
        )
    if workflow and (texts or covered):
        names = list(filter(None, [*covered, *map(tried.get, texts)]))
        needs = needs_of(names, read, launch.running.stand_ins, root)
        written += _write_workflow(source or installed_source(), needs, root, notes)
    return InitResult("ok", tuple(written), tuple(warnings), tuple(notes), proposals)


def _covered() -> dict[str, str]:
    """The subjects that specs name already, each with its spec."""
    specs = [path for path in sorted(DEFAULT_SPECS.rglob("*")) if is_spec(path.name)]
    covered: dict[str, str] = {}
    for path in specs:
        with suppress(InputError):  # the gate will say what is wrong with it
            asked = (claim.question for claim in read_claims(path))
            covered |= {q.subject: str(path) for q in asked if q.directory in (None, os.curdir)}
    return covered


def _probe(
    subjects: list[str], on_machines: list[Settings]
) -> dict[str, list[tuple[Question, Finding | InputError]]]:
    questions: list[Question] = []
    for subject in subjects:
        kind = subject_of(subject).kind
        sized, provable = kind.needs_size, kind.is_provable
        for chosen in [Settings()] if kind.is_program else on_machines:
            settings = replace(chosen, solver_seconds=_SOLVER_SECONDS)
            questions.append(Question("deadlock-free", subject, settings, _GRID if sized else None))
            if provable:
                questions.append(Question("deadlock-free", subject, settings, "all"))
        if provable:
            questions.append(Question("peak-activations", subject, settings, "all"))
    with closing(Workers(None, _CLAIM_SECONDS)) as workers:
        answers = {a.number: a.found for a in workers.answers([(q, None) for q in questions])}
    return {
        subject: [(q, answers[n]) for n, q in enumerate(questions) if q.subject == subject]
        for subject in subjects
    }


def _spec_text(
    subject: str, answers: list[tuple[Question, Finding | InputError]], warnings: list[str]
) -> str | None:
    claims, parsed = [], subject_of(subject)
    for question, answer in answers:
        if isinstance(answer, Finding) and answer.outcome in ("ok", *_KNOWN_FAILURES):
            claims.append(_claim_text(question, answer))
            on = f" on {answer.machine}" if answer.machine else ""
            if answer.outcome != "ok" and not any(
                w.startswith(f"{subject}{on} ") for w in warnings
            ):
                warnings.append(
                    f"{subject}{on} {answer.message}. Its spec lists that as a known failure, so "
                    "the gate passes; fix the schedule, then change `fails` to `holds`."
                )
            continue
        why = (
            str(answer)
            if isinstance(answer, InputError)
            else "it " + answer.message.removeprefix("it ")
        )
        if question.sizes != "all" and not (
            isinstance(answer, Finding) and parsed.kind.is_provable
        ):
            warnings.append(f"{subject} is left out: {why}.")
            return None
        sizes = "all sizes" if question.sizes == "all" else "small sizes"
        warnings.append(f"{subject}: {question.property} is not claimed for {sizes}: {why}.")
    if not claims:
        return None
    written = parsed.named_from(os.path.realpath(DEFAULT_SPECS))
    one_size = "# sizes = { pp = 4, microbatches = 8 }\n" if answers[0][0].sizes else ""
    findings = (answer for _, answer in answers if isinstance(answer, Finding))
    is_schedule = any(point.bubble_share is not None for f in findings for point in f.points)
    blocks = [f"subject = {json.dumps(written, ensure_ascii=False)}\n", *claims]
    return "\n".join([*blocks, _MORE.format(sizes=one_size)] if is_schedule else blocks)


def _claim_text(question: Question, finding: Finding) -> str:
    holds = finding.outcome == "ok"
    lines = ["[[claim]]", f'{"holds" if holds else "fails"} = "{question.property}"']
    if not holds:
        lines.append(f'fault = "{finding.outcome}"')
    if finding.machine and question.property == "deadlock-free":
        lines.append(f'machines = ["{finding.machine}"]')
    if question.sizes == "all":
        lines.append('sizes = "all"')
    elif question.sizes:
        lines.append(f"sizes = {_GRID_TEXT}")
        lines.insert(1, 'name = "small sizes"')
        lines.insert(0, f"# The baseline follows {_followed(finding)} at these sizes.")
    return "\n".join(lines) + "\n"


def _followed(finding: Finding) -> str:
    held = {
        "the verdict": True,
        "the peaks": any(point.peak_activations for point in finding.points),
        "the bubble share": any(point.bubble_share is not None for point in finding.points),
    }
    *others, last = filter(held.get, held)
    return f"{', '.join(others)} and {last}" if others else last


def _free_path(subject: str) -> Path:
    name = Path(subject).resolve().stem if subject_of(subject).file == subject else subject
    if is_script(subject):
        name = Path(subject_of(subject).source.target).name.removesuffix(".py")
    stem = re.sub(r"[^\w-]+", "-", name).strip("-") or "schedule"
    paths = (DEFAULT_SPECS / f"{stem}{f'-{n}' * (n > 1)}.toml" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path) and is_spec(path.name))


def _write_workflow(source: str | None, needs: Needs, root: Path, notes: list[str]) -> list[str]:
    path = Path(os.path.relpath(root / WORKFLOW))
    if os.path.lexists(path):
        wanted = [*filter(None, [needs.torch]), *needs.packages]
        advice = f" See that it installs {', '.join(wanted)}." * bool(wanted)
        notes.append(f"{path} exists, and was left as it is.{advice}")
        return []
    write_text(path, workflow_text(source, needs, os.path.relpath(".", root)))
    if source is None:
        notes.append(
            f"CI must be told where to get pipeproof: set the repository variable "
            f"{SOURCE_VARIABLE} to its git+https URL, or put that URL into {path}."
        )
    return [str(path)]
