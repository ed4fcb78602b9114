"""What `run` found, as text."""

from collections.abc import Sequence
from textwrap import wrap

from pipeproof.core.units import format_bytes
from pipeproof.render.diagnosis import HEADER, stage_rows
from pipeproof.render.faults import aligned, fault_text, printable
from pipeproof.run.result import SAME_ARITHMETIC, Comparison, InjectionResult, RunResult, SubjectRun

REPLAYED = "Only its order was replayed. These figures are those of pipeproof's own trainer."
_MOST_STEPS = 10
_MOST_FAULTS = 4
_MOST_UNMATCHED = 12
_WIDTH = 98


def run_text(result: RunResult) -> str:
    return "\n\n".join(map(_subject_text, result.runs))


def injection_text(result: InjectionResult) -> str:
    rows = [("injected fault", "precision", "caught", "located", "last loss alone")]
    rows += [
        (t.name, t.precision, _yes(t.caught), _yes(t.located), _yes(t.last_loss_catches))
        for t in result.trials
    ]
    caught = sum(trial.caught and trial.located for trial in result.trials)
    head = f"{result.verdict}: {caught} of {len(result.trials)} injected faults caught and located"
    faults = [fault_text(fault, "injected faults") for fault in result.faults]
    return "\n\n".join([head, _indented([*aligned(rows), *result.notes]), *faults])


def setting_text(run: SubjectRun) -> str:
    parts = [run.subject, run.size, run.comms and f"comms={run.comms}"]
    parts += [run.machine and f"machine={run.machine}", run.modes]
    return ", ".join(str(part) for part in parts if part)


def _subject_text(run: SubjectRun) -> str:
    setting = setting_text(run)
    heads = [fault_text(fault, setting) for fault in run.faults[:_MOST_FAULTS]]
    if rest := run.faults[_MOST_FAULTS:]:
        kinds = ", ".join(dict.fromkeys(fault.kind for fault in rest))
        heads.append(f"  And {len(rest)} more ({kinds}), which --json lists.")
    replayed = [REPLAYED] * run.is_replay
    blocks = [
        replayed,
        aligned([HEADER, *stage_rows(run.diagnosis)]) if run.diagnosis else [],
        _unmatched(run),
        _comparisons(run.comparisons),
        _losses(run),
        _norms(run),
        _activations(run),
        _remarks(run),
    ]
    heads = heads or [f"{run.verdict}: {printable(setting)}"]
    return "\n\n".join([*heads, *(_indented(block) for block in blocks if block)])


def _comparisons(comparisons: Sequence[Comparison]) -> list[str]:
    rows = [(c.quantity, _finding(c)) for c in comparisons]
    by_reason: dict[str, list[str]] = {}
    for comparison in comparisons:
        if comparison.reason != SAME_ARITHMETIC:
            by_reason.setdefault(comparison.reason, []).append(comparison.quantity)
    sentences = [f"{_listed(names).capitalize()}: {why}." for why, names in by_reason.items()]
    reasons = [line for sentence in sentences for line in wrap(sentence, _WIDTH)]
    return [*aligned(rows), *[""] * bool(reasons), *reasons]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _unmatched(run: SubjectRun) -> list[str]:
    lines = [f"  {name}" for name in run.unmatched[:_MOST_UNMATCHED]]
    rest = len(run.unmatched) - len(lines)
    more = [f"  and {rest} more, which --json lists"] * bool(rest)
    return ["Not matched, and so not compared:", *lines, *more] if lines else []


def _norms(run: SubjectRun) -> list[str]:
    steps = list(enumerate(zip(run.gradient_norms, run.reference_gradient_norms, strict=True)))
    shown = steps[:: -(-len(steps) // _MOST_STEPS) or 1]
    rows = [(str(step), _mean([own]), _mean([reference])) for step, (own, reference) in shown]
    return aligned([("step", "gradient norm", "the reference"), *rows]) if rows else []


def _finding(comparison: Comparison) -> str:
    if comparison.holds and comparison.bitwise:
        return f"bitwise equal ({comparison.compared} compared)"
    error = "" if comparison.error is None else f"error {comparison.error:.2g}, "
    figures = f"{error}tolerance {comparison.tolerance:.2g}"
    if comparison.holds:
        return f"within tolerance: {figures} ({comparison.where})"
    return f"DEPARTS: {figures} ({comparison.where})"


def _losses(run: SubjectRun) -> list[str]:
    steps = list(zip(run.losses, run.reference_losses, strict=False))
    every = -(-len(steps) // _MOST_STEPS)
    rows = [
        (str(step), _mean(own), _mean(reference), "skipped" * (step in run.skipped_steps))
        for step, (own, reference) in enumerate(steps)
        if step % every == 0 or step == len(steps) - 1
    ]
    return aligned([("step", "mean loss", "one process", ""), *rows]) if rows else []


def _mean(losses: Sequence[float | None]) -> str:
    known = [loss for loss in losses if loss is not None]
    return f"{sum(known) / len(known):.7g}" if len(known) == len(losses) else "-"


def _activations(run: SubjectRun) -> list[str]:
    held = run.activations
    if held is None:
        return []
    return aligned(
        [
            ("pipeline rank", *map(str, range(len(held.measured)))),
            ("activations held", *map(str, held.measured)),
            (f"by {held.expected_from}", *map(str, held.expected)),
            ("their size", *map(format_bytes, held.measured_bytes)),
        ]
    )


def _remarks(run: SubjectRun) -> list[str]:
    if not run.ranks:
        return list(run.notes)
    device = "" if run.device == "cpu" else f" on {run.device}"
    trained = f", training {run.model}" if run.model else ""
    trained += f", against {run.reference}" if run.reference else ""
    ranks = f"{run.ranks} rank{'s' * (run.ranks != 1)}"
    ran = run.faults or run.verdict == "ok" or run.losses or run.comparisons
    basis = f"{run.basis[0].upper()}{run.basis[1:]}{device} with {ranks}{trained}."
    return [*run.notes, *[basis] * bool(ran)]


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"  {printable(line)}".rstrip() for line in lines)


def _yes(answer: bool) -> str:
    return "yes" if answer else "no"
