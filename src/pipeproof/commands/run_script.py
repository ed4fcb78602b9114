"""`run` of a team's own command: its numbers against a reference's, and all that `check` finds."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from pipeproof.commands.check import check
from pipeproof.core.coverage import not_checked
from pipeproof.core.errors import InputError, Undecided, quoted, unknown_name
from pipeproof.core.findings import Basis, Place, Verdict
from pipeproof.core.running import DEFAULT_SECONDS
from pipeproof.core.settings import Settings
from pipeproof.run.engine.execution import WorkerError
from pipeproof.run.engine.pool import under_torchrun
from pipeproof.run.observe.observer import Observer
from pipeproof.run.result import SubjectRun
from pipeproof.run.script.comparison import Launcher, Numbers, compare, notebook_in
from pipeproof.run.script.nodes import Launch, on_all_nodes
from pipeproof.run.script.real import RealLaunch
from pipeproof.run.training import Baseline, Training
from pipeproof.sources.recorder import scripts
from pipeproof.sources.recorder.capture import unwatched
from pipeproof.sources.recorder.job import Command, Recording
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of
from pipeproof.text.inputs import note_read

DEVICES = ("cuda", "cpu")


@dataclass(frozen=True)
class Script:
    """A command and its reference, which have passed every test that needs no launch."""

    subject: Subject
    settings: Settings
    steps: int
    ranks: int
    reference: Command
    reference_ranks: int
    baseline: Baseline

    def run(self) -> SubjectRun:
        device, baseline = self.baseline.device, self.baseline
        against = baseline.reference or baseline.against or "the same command"
        ranks = f"{self.reference_ranks} rank{'s' * (self.reference_ranks != 1)}"
        blank = SubjectRun(
            "unknown",
            (),
            self.subject.name,
            Basis.FRAMEWORK,
            ranks=self.ranks,
            reference=f"{against} on {ranks}",
        )
        if device is None:
            return self._emulated(replace(blank, device="emulated CUDA"))
        blank = replace(blank, not_checked=("hangs", "pairing", "hazards", "other-paths"))
        if not under_torchrun():
            return self._real(blank, RealLaunch.on_this_node)
        try:
            return on_all_nodes(self.ranks, partial(self._real, blank))
        except WorkerError as error:
            return _with_numbers(blank, "ok", Numbers(undecided=(str(error),)))

    def _emulated(self, blank: SubjectRun) -> SubjectRun:
        with TemporaryDirectory(prefix="pipeproof-") as folder:
            notebook = notebook_in(Path(folder), "run")
            recording = self._recorded(
                self.subject.source, self.ranks, Observer(notebook, self.steps)
            )
            calls = scripts.require_calls(recording, str(self.subject.source))
            kind = replace(self.subject.kind, at=lambda *_: calls)
            checked = check(replace(self.subject, kind=kind), self.settings, details=False)
            if _gap_in(recording):
                numbers = Numbers(undecided=("the emulated run may not be the real one",))
            else:
                launcher = Launcher(self.reference_ranks, self._record_reference)
                numbers = compare(notebook, self.ranks, launcher, self.steps, Path(folder))
        found = replace(
            blank,
            faults=checked.faults,
            machine=checked.machine,
            notes=checked.notes,
            not_checked=(*(word for word in checked.not_checked if word != "numbers"), "kernels"),
            peak_activations=checked.peak_activations,
            peak_bytes=checked.peak_bytes,
        )
        return _with_numbers(found, checked.verdict, numbers)

    def _recorded(self, command: Command, ranks: int, observer: Observer) -> Recording:
        settings = replace(
            self.settings, running=replace(self.settings.running, steps=observer.steps)
        )
        return scripts.record_script(
            command, settings, replace(observer, unwatched=unwatched), ranks
        )

    def _record_reference(self, observer: Observer) -> None:
        try:
            recording = self._recorded(self.reference, self.reference_ranks, observer)
        except InputError as error:
            raise self._no_reference(str(error).partition("\n")[0]) from None
        if gap := _gap_in(recording):
            raise self._no_reference(gap)

    def _real(self, blank: SubjectRun, launch: Launch) -> SubjectRun:
        device = self.baseline.device or ""
        seconds = self.settings.running.time_limit or DEFAULT_SECONDS

        def launch_reference(observer: Observer) -> None:
            try:
                launch(RealLaunch(self.reference, self.reference_ranks, device, seconds), observer)
            except Undecided as why:
                raise self._no_reference(str(why)) from None

        with TemporaryDirectory(prefix="pipeproof-") as folder:
            notebook = notebook_in(Path(folder), "run")
            launcher = Launcher(self.reference_ranks, launch_reference)
            try:
                own = RealLaunch(self.subject.source, self.ranks, device, seconds)
                launch(own, Observer(notebook, self.steps))
                numbers = compare(notebook, self.ranks, launcher, self.steps, Path(folder))
            except Undecided as why:
                numbers = Numbers(undecided=(str(why),))
        name = torch.cuda.get_device_name() if device == "cuda" else device
        left = not_checked(*blank.not_checked, device == "cpu" and "kernels")
        return _with_numbers(replace(blank, device=name, not_checked=left), "ok", numbers)

    def _no_reference(self, why: str) -> Undecided:
        is_default = not (self.baseline.reference or self.baseline.against)
        hint = "; name a command that trains on one rank with --reference" * is_default
        return Undecided(f"the reference fails ({why}){hint}")


def script_for(
    subject: Subject, settings: Settings, training: Training, baseline: Baseline
) -> Script:
    if not settings.modes.plain or training != Training(steps=training.steps):
        raise InputError(
            f"{subject.name} has its own network, data and modes, so of the options for training "
            "only --steps applies"
        )
    if settings.running.shapes_only:
        raise InputError("--shapes-only computes no numbers, so `run` has nothing to compare")
    command: Command = subject.source
    if under_torchrun() and not (settings.running.ranks or command.ranks):
        running = replace(settings.running, ranks=int(os.environ["WORLD_SIZE"]))
        settings = replace(settings, running=running)
    ranks = scripts.ranks_of(command, settings)
    _require_device(baseline.device, command, ranks, settings)
    flag = "--against" if baseline.against else "--reference"
    reference, reference_ranks = command, ranks if baseline.against else 1
    if named := baseline.against or baseline.reference:
        if not named.startswith(scripts.PREFIX):
            raise InputError(
                f"{flag} takes a command, as 'script:train.py ARGS', not {quoted(named)}"
            )
        reference = subject_of(named).source
        if reference.ranks not in (None, reference_ranks):
            raise InputError(f"{flag} runs on {reference_ranks}, not {reference.ranks} ranks")
    elif ranks == 1:
        raise InputError(
            "on one rank, the command would be compared with itself; give --reference or more ranks"
        )
    for each in (each for each in (command, reference) if not each.is_module):
        if not Path(each.target).is_file():
            raise InputError("there is no such script", Place(each.target))
        note_read(each.target)
    return Script(subject, settings, training.steps, ranks, reference, reference_ranks, baseline)


def _require_device(device: str | None, command: Command, ranks: int, settings: Settings) -> None:
    if device is None:
        if under_torchrun():
            raise InputError("under torchrun, a script runs for real; give --device cuda")
        return
    if device not in DEVICES:
        raise unknown_name("device", device, DEVICES)
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no GPU here; without --device, CUDA is emulated")
    running = replace(settings.running, ranks=None, time_limit=None)
    if running.flags_given or replace(settings, running=Settings().running) != Settings():
        raise InputError(
            f"--device {device} checks nothing but the numbers, so of the options for checking "
            "only --ranks and --time-limit apply"
        )
    if under_torchrun() and ranks != int(os.environ["WORLD_SIZE"]):
        raise InputError(
            f"this run needs {ranks} ranks, and torchrun started {os.environ['WORLD_SIZE']}"
        )
    if not under_torchrun() and (command.ranks_per_node or ranks) < ranks:
        raise InputError(
            "for several nodes, start pipeproof itself on each: "
            f"torchrun FLAGS -m pipeproof run --device {device} 'script:train.py ARGS'"
        )


def _gap_in(recording: Recording) -> str | None:
    return next((gap.what for rank in recording.calls.ranks for gap in rank.gaps), None)


def _with_numbers(run: SubjectRun, checked: Verdict, numbers: Numbers) -> SubjectRun:
    faults = (*run.faults, *numbers.faults)
    is_open = checked != "ok" or numbers.undecided or not numbers.comparisons
    lead = "Not decided" if numbers.steps else "The numbers were not compared"
    has_gradients = any(c.quantity.endswith("gradients") for c in numbers.comparisons)
    left = "losses", "reference", not has_gradients and "numbers"
    return replace(
        run,
        verdict="fault" if faults else "unknown" if is_open else "ok",
        faults=faults,
        steps=numbers.steps,
        comparisons=numbers.comparisons,
        diagnosis=numbers.diagnosis,
        unmatched=numbers.unmatched,
        gradient_norms=numbers.norms,
        reference_gradient_norms=numbers.reference_norms,
        notes=(*(f"{lead}: {why}." for why in numbers.undecided), *numbers.notes, *run.notes),
        not_checked=not_checked(*run.not_checked, *numbers.not_checked, *left),
    )
