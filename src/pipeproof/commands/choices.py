"""The schedules and sizes that `compare` tries, and the figures of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeproof.check.activations import peak_activations
from pipeproof.check.result import CheckResult
from pipeproof.commands.check import check
from pipeproof.commands.ranking import LeftOut, Ranked, left_out
from pipeproof.core.actions import Kind
from pipeproof.core.costs import Costs
from pipeproof.core.errors import InputError, Refused
from pipeproof.core.findings import Fault, Size
from pipeproof.core.limits import require_at_most, require_size_within_limits
from pipeproof.core.modes import Modes
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower_subject
from pipeproof.sizing.memory import Messages, rank_peaks
from pipeproof.sizing.stages import Stages
from pipeproof.sources.model_file import BUILT_IN
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of

MAX_CHOICES = 20_000
_REDONE_FOR_EACH_WEIGHT = (
    "unknown: in a split backward, PyTorch redoes a checkpoint for each weight and keeps much of "
    "it, which can double the peak. Use `check --shapes-only` of your script, or --runtime lean."
)


@dataclass(frozen=True)
class Choice:
    subject: Subject
    size: Size
    settings: Settings  # those that apply to it


def choices_of(
    names: Sequence[str], settings: Settings, pp: int, counts: Sequence[int], chunks: Sequence[int]
) -> list[Choice]:
    """The numbers ascend. A schedule that is made for one number of chunks keeps it."""
    for end in (0, -1):
        require_size_within_limits(Size(pp, counts[end], (chunks or [1])[end]))
    subjects = [subject_of(name) for name in dict.fromkeys(names or BUILT_IN)]
    if settings.options and not any(subject.kind.takes_options for subject in subjects):
        raise InputError("--option sets a framework's switches, and no subject is a framework's")
    for subject in subjects:
        if subject.kind.is_program or not (subject.kind.needs_size or subject.outline.size):
            raise InputError(
                f"{subject.name} is a program, not a schedule, so it has no step to compare"
            )
    forms = [
        (subject, count)
        for subject in subjects
        for count in (subject.outline.any_chunks and chunks) or [subject.outline.chunks]
    ]
    require_at_most(len(forms) * len(counts), MAX_CHOICES, "schedules x chunks x micro-batches")
    return [
        _choice(subject, Size(pp, m, count), settings) for subject, count in forms for m in counts
    ]


def _choice(subject: Subject, size: Size, settings: Settings) -> Choice:
    settings = settings.at(size)
    if not subject.kind.takes_options:
        settings = replace(settings, options={})
    if subject.outline.size:
        settings = replace(settings, comms=subject.outline.comms and settings.comms)
    return Choice(subject, size, settings)


def weigh(choice: Choice, cut: Callable[[int], Stages], *, as_pytorch: bool) -> Ranked | LeftOut:
    """Judges the pipeline alone. `as_pytorch` holds messages as long as PyTorch's runtime does."""
    subject, size = choice.subject, choice.size
    if (own := subject.outline.size) and own != size:
        return left_out(subject.name, size, Fault("refused", f"it is written for {own}"))
    count = subject.source.stages if own else size.pp * size.chunks
    try:
        stages = cut(count)
    except Refused as refusal:
        return left_out(subject.name, size, refusal.fault)
    costs = _with_forward_redone(stages.costs) if choice.settings.modes.recompute else stages.costs
    settings = replace(choice.settings, modes=Modes())
    result = check(subject, settings, costs, details=True, remedies=False)
    if result.verdict != "ok" or not (result.timing and result.peak_activations):
        return _rejected(choice, result)
    entry = Ranked(
        subject.name,
        size,
        result.comms,
        result.machine,
        _rounded(result.timing.step_time),
        _rounded(result.timing.bubble_share),
        _rounded(max(result.peak_activations) * size.pp / count),
        None,
        sample_time=_rounded(result.timing.step_time / size.microbatches),
        layers=stages.layers,
        not_checked=tuple(word for word in result.not_checked if word != "weights"),
    )
    if not (stages.layers or stages.bytes):
        return entry
    program = lower_subject(subject, settings).program
    if stages.layers:
        layers = max(peak_activations(program, np.array(stages.layers)))
        entry = replace(entry, peak_shares=_rounded(layers * size.pp / sum(stages.layers)))
    if stages.bytes is None:
        return entry
    if as_pytorch and stages.checkpoints and program.actions.are(Kind.W).any():
        return LeftOut(subject.name, size, _REDONE_FOR_EACH_WEIGHT)
    # Only Schedule1F1B, whose transfers are fused, lets go of its sends within the step.
    messages = Messages(result.buffers, as_pytorch, as_pytorch and result.comms != "fused")
    peaks = rank_peaks(program, stages.bytes, size.microbatches, messages)
    totals = tuple(sum(peak.values()) for peak in peaks)
    highest = peaks[totals.index(max(totals))]
    return replace(entry, peak_bytes=max(totals), rank_bytes=totals, parts=highest)


def objection_with_modes(choice: Choice) -> LeftOut | None:
    """Judges the step with the collectives of its modes, which takes ten times as long."""
    result = check(choice.subject, choice.settings, details=False, remedies=False)
    return None if result.verdict == "ok" else _rejected(choice, result)


def _rejected(choice: Choice, result: CheckResult) -> LeftOut:
    if result.faults:
        return left_out(choice.subject.name, choice.size, *result.faults)
    reason = " ".join(("unknown: it could not be judged.", *result.notes))
    return LeftOut(choice.subject.name, choice.size, reason)


def _with_forward_redone(costs: Costs) -> Costs:
    stages = len(costs.forward_time)
    longer = costs.by_stage("backward_time", stages) + costs.by_stage("forward_time", stages)
    weight = costs.by_stage("weight_time", stages)
    return replace(costs, backward_time=tuple(longer), weight_time=tuple(weight))


def _rounded(value: float) -> float:
    """Thirds do not add up exactly, and the last digit must not decide a ranking."""
    return float(f"{value:.10g}")
