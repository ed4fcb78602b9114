"""`compare`: which schedule, with how many micro-batches and chunks, in this much memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Annotated, get_args

from pipeproof.commands.check import DEFAULT_COSTS
from pipeproof.commands.choices import Choice, choices_of, objection_with_modes, weigh
from pipeproof.commands.ranking import LeftOut, RankBy, Ranked, in_order, within
from pipeproof.core.costs import Costs
from pipeproof.core.coverage import left_by_any, not_checked
from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.core.findings import Basis, Fault, Verdict
from pipeproof.core.modes import Modes
from pipeproof.core.options import Flag
from pipeproof.core.settings import Settings, whole_number
from pipeproof.core.units import parse_bytes
from pipeproof.processes.children import in_child
from pipeproof.sizing.given import given_stages, require_comparable
from pipeproof.sizing.measured import measured_stages, require_unmeasured
from pipeproof.sizing.options import Sizing
from pipeproof.sizing.profile import ModelSummary, Profile, Unmeasurable

Progress = Callable[[int, int], None]  # choices done, choices in all

DEFAULT_SIZING = Sizing()
_PRELOAD = ("pipeproof.sizing.measure.measuring", "torch._dynamo")  # shapes need the second


@dataclass(frozen=True)
class CompareResult:
    """`ok` when at least one choice is safe, and within the limit in all that is counted."""

    verdict: Verdict
    faults: tuple[Fault, ...]  # only when every choice is left out
    pp: int
    microbatches: int  # the fewest, where there are several
    ranked: tuple[Ranked, ...]  # the best first
    left_out: tuple[LeftOut, ...]
    rank_by: RankBy = "time"
    memory_limit: float | None = None  # in bytes where activations have a size, else in shares
    basis: Basis = Basis.CHECKED
    not_checked: tuple[str, ...] = not_checked("numbers", "weights", "first-step")
    microbatch_counts: tuple[int, ...] = ()
    modes: str | None = None
    model: ModelSummary | None = None  # where one was measured
    notes: tuple[str, ...] = ()

    @property
    def has_range(self) -> bool:
        return len(self.microbatch_counts) > 1


def compare(
    subjects: Sequence[str],
    settings: Settings,
    costs: Costs = DEFAULT_COSTS,
    sizing: Sizing = DEFAULT_SIZING,
    *,
    microbatches: Sequence[int] = (),
    chunks: Sequence[int] = (),
    memory_limit: Annotated[
        str | float | None,
        Flag("For each rank: a size with --model or --activation-bytes, else activations."),
    ] = None,
    rank_by: Annotated[str, Flag("What counts first: time or memory.")] = "time",
    progress: Progress | None = None,
) -> CompareResult:
    """`costs` are for one rank's share of the model. No subjects means the built-in models."""
    pp, modes = settings.pp, settings.modes
    counts = _numbers(microbatches, settings.microbatches, "--microbatches")
    if pp is None or not counts:
        raise InputError("compare needs --pp and --microbatches")
    if rank_by not in get_args(RankBy):
        raise unknown_name("ranking", rank_by, get_args(RankBy))
    by: RankBy = "memory" if rank_by == "memory" else "time"
    in_bytes = bool(sizing.model or costs.activation_bytes)
    limit = _limit(memory_limit, in_bytes=in_bytes)
    choices = choices_of(
        subjects, settings, pp, counts, _numbers(chunks, settings.chunks, "--chunks")
    )
    require_comparable(costs, sizing, pp)
    counted = bool(sizing.model or sizing.static_bytes)
    result = CompareResult(
        "unknown",
        (),
        pp,
        counts[0],
        (),
        (),
        by,
        limit,
        not_checked=not_checked("numbers", "overheads" if counted else "weights"),
        microbatch_counts=counts,
        modes=str(modes) or None,
    )

    doubts: tuple[str, ...] = ()
    if sizing.model is None:
        cut = partial(given_stages, costs, sizing, pp)
        notes = tuple(_notes_on_given(sizing, modes, in_bytes, choices))
    else:
        require_unmeasured(costs)
        profile = _measured(sizing, modes, counts[-1] * modes.dp)
        if isinstance(profile, Unmeasurable):
            advice = "`check --shapes-only` of your script, or a run, gives sizes to compare with."
            return replace(result, notes=(f"The network cannot be measured: {profile}.", advice))
        cut, doubts = partial(measured_stages, profile, costs, modes, pp), profile.doubts
        notes = (*doubts, *profile.notes, *_notes_on_measured(sizing, modes))
        result = replace(result, model=profile.summary)

    stages_for = cache(cut)
    judged: list[Ranked | LeftOut] = []
    as_pytorch = sizing.model is not None and sizing.runtime != "lean"
    for choice in choices:
        judged.append(within(weigh(choice, stages_for, as_pytorch=as_pytorch), limit))
        if progress:
            progress(len(judged), len(choices))
    if not modes.plain:
        judged = _with_modes(choices, judged, by)
        notes += tuple(_notes_on_collectives(modes, result.has_range))
    ranked = in_order((e for e in judged if isinstance(e, Ranked)), by, sized=result.has_range)
    others = tuple(entry for entry in judged if isinstance(entry, LeftOut))
    faults = () if ranked else tuple(fault for entry in others for fault in entry.faults)
    verdict: Verdict = "unknown"
    if ranked and not doubts:
        verdict = "ok"
    elif not ranked and all(entry.faults for entry in others):
        verdict = "fault"
    return replace(
        result,
        verdict=verdict,
        faults=faults,
        ranked=ranked,
        left_out=others,
        notes=notes,
        not_checked=left_by_any([result.not_checked, *(entry.not_checked for entry in ranked)]),
    )


def _numbers(several: Sequence[int], one: int | None, flag: str) -> tuple[int, ...]:
    given = list(several) or ([] if one is None else [one])
    return tuple(sorted({whole_number(number, flag) for number in given}))


def _limit(given: str | float | None, *, in_bytes: bool) -> float | None:
    if isinstance(given, str) and in_bytes:
        return parse_bytes(given, "--memory-limit")
    try:
        limit = float(given) if isinstance(given, str) else given
    except ValueError:
        raise InputError(
            f"--memory-limit takes a count of activations, not {quoted(str(given))}; "
            "for a limit in bytes, give --activation-bytes too, or --model"
        ) from None
    if limit is not None and not 0 <= limit < math.inf:
        raise InputError(f"--memory-limit must be finite and not negative, not {limit}")
    return limit


def _measured(sizing: Sizing, modes: Modes, microbatches: int) -> Profile | Unmeasurable:
    if not find_spec("torch"):
        raise InputError("--model needs PyTorch: pip install 'pipeproof[run]'")
    return in_child(_measure, sizing, modes, microbatches, preload=_PRELOAD)


def _measure(sizing: Sizing, modes: Modes, microbatches: int) -> Profile | Unmeasurable:
    from pipeproof.sizing.measure.measuring import measure

    return measure(sizing, modes, microbatches)


def _with_modes(
    choices: Sequence[Choice], judged: Sequence[Ranked | LeftOut], by: RankBy
) -> list[Ranked | LeftOut]:
    """Each schedule's best choice must also hold with the collectives, or yields to the next."""
    entries, held = list(judged), set()
    ranked = {n: entry for n, entry in enumerate(judged) if isinstance(entry, Ranked)}
    for n in sorted(ranked, key=lambda n: ranked[n].figures(by)):
        if ranked[n].name not in held:
            entries[n] = objection_with_modes(choices[n]) or ranked[n]
            if entries[n] is ranked[n]:
                held.add(ranked[n].name)
    return entries


def _notes_on_given(
    sizing: Sizing, modes: Modes, in_bytes: bool, choices: Sequence[Choice]
) -> Iterator[str]:
    if sizing.layers is None and any(choice.size.chunks > 1 for choice in choices):
        yield "Chunks are taken to be equal; with --layers, stages get whole layers."
    if sizing.static_bytes:
        yield "Memory is the sizes given, with nothing added for what a backward needs as it runs."
    if in_bytes and not modes.plain:
        yield f"The sizes given are taken to be those under {modes}."


def _notes_on_measured(sizing: Sizing, modes: Modes) -> Iterator[str]:
    if sizing.runtime != "lean":
        yield "Messages are held for the whole step, as PyTorch's runtime does (--runtime)."
    if modes.dp > 1 and modes.sharding < 2:
        yield "Gradients are reduced in place; DDP needs gradient_as_bucket_view for that."
    if modes.sharding > 1:
        yield "Gradients and weights are whole between a stage's first and last micro-batch."


def _notes_on_collectives(modes: Modes, has_range: bool) -> Iterator[str]:
    if modes.dp * modes.tp > 1:
        yield "The collectives of --dp and --tp take no time here."
    if has_range:
        yield "Only each schedule's best choice was checked together with the step's collectives."
