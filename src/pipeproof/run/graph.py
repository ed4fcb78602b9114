"""Runs program files with real tensors, in the launch orders that they allow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipeproof.core.errors import InputError
from pipeproof.core.findings import Fault
from pipeproof.core.limits import require_at_most
from pipeproof.core.program import Program
from pipeproof.races.launches import Launch, is_allowed, listed_launch, random_launch, relaunch
from pipeproof.run.engine.pool import Pool
from pipeproof.run.graph_result import GraphRun

if TYPE_CHECKING:
    from pipeproof.run.engine.rank import Rank

MAX_ORDERS = 10_000
SHOWN_VALUES = 4


@dataclass(frozen=True)
class Outcome:
    """One pass through a program in its listed order."""

    faults: tuple[Fault, ...]
    values: tuple[dict[str, list[int]], ...]  # by rank


def run_graph(
    pool: Pool,
    program: Program,
    *,
    launches: Sequence[Launch] = (),
    orders: int = 8,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> GraphRun:
    """Executes `launches`, the listed order and `orders` random ones, up to the first fault."""
    if orders < 0:
        raise InputError(f"the number of launch orders must be at least 0, not {orders}")
    require_at_most(orders, MAX_ORDERS, "the number of launch orders")
    first: tuple[str, Outcome] | None = None
    executed = 0
    for executed, (name, launch) in enumerate(_launches(program, launches, orders, seed), 1):
        if progress:
            progress(f"running {name}")
        [outcome] = execute_listed(pool, [relaunch(program, launch)])
        first = first or (name, outcome)
        faults = outcome.faults or _differences(first, (name, outcome))
        if faults:
            if program.order != "listed":
                faults = tuple(_as_launched(fault, name, launch) for fault in faults)
            return GraphRun("fault", faults, executed, pool.platform.basis)
    note = "Every operation finished, and every message and collective gave the right value."
    notes: tuple[str, ...] = (note,)
    if program.order != "listed":
        notes += (
            f"Different launch orders executed, all with the same values: {executed}. "
            "That is a sample; `check` decides for every order.",
        )
    return GraphRun("ok", (), executed, pool.platform.basis, notes)


def execute_listed(pool: Pool, programs: Sequence[Program]) -> list[Outcome]:
    """Each program once, as listed. The pool must have as many ranks as the largest."""
    by_rank = pool.run(_execute_on_rank, programs)
    outcomes = []
    for program, parts in zip(programs, zip(*by_rank, strict=True), strict=True):
        faults = parts[0][0]
        wrong = [sentence for _, _, sentences in parts for sentence in sentences]
        values = tuple(values for _, values, _ in parts[: program.ranks])
        outcomes.append(Outcome(_with_wrong_values(faults, wrong[:SHOWN_VALUES]), values))
    return outcomes


def _execute_on_rank(
    rank: "Rank", programs: Sequence[Program]
) -> list[tuple[tuple[Fault, ...], dict[str, list[int]], list[str]]]:
    from pipeproof.run.graph_workload import GraphWorkload  # only the workers need torch

    parts: list[tuple[tuple[Fault, ...], dict[str, list[int]], list[str]]] = []
    for program in programs:
        spare = rank.index >= program.ranks
        workload = None if spare else GraphWorkload(program, rank.index, rank.device)
        execution = rank.execute(program, workload)
        # What aborted NCCL kernels leave behind means nothing.
        if workload is None or (execution.deadlocked and rank.platform.backend == "nccl"):
            parts.append((execution.faults, {}, []))
        else:
            parts.append((execution.faults, workload.values(), workload.wrong_arrivals()))
    return parts


def _launches(
    program: Program, given: Sequence[Launch], orders: int, seed: int
) -> Iterator[tuple[str, Launch]]:
    if not all(is_allowed(program, launch) for launch in given):
        raise InputError(f"a launch order was given that order {program.order!r} does not allow")

    def named() -> Iterator[tuple[str, Launch]]:
        for launch in given:
            yield "the witness's launch order", tuple(map(tuple, launch))
        yield "the listed order", listed_launch(program)
        for number in range(seed, seed + orders * (program.order != "listed")):
            yield f"the random launch order of seed {number}", random_launch(program, number)

    seen = set()
    for name, launch in named():
        if launch not in seen:
            seen.add(launch)
            yield name, launch


def _with_wrong_values(faults: tuple[Fault, ...], wrong: Sequence[str]) -> tuple[Fault, ...]:
    for number, fault in enumerate(faults):
        if fault.kind == "mispaired":
            told = replace(fault, notes=(*fault.notes, *wrong))
            return (*faults[:number], told, *faults[number + 1 :])
    if wrong:
        message = "partners that agree gave a wrong value"
        return (*faults, Fault("numerics", message, notes=tuple(wrong)))
    return faults


def _differences(first: tuple[str, Outcome], other: tuple[str, Outcome]) -> tuple[Fault, ...]:
    for rank, (ours, theirs) in enumerate(zip(first[1].values, other[1].values, strict=True)):
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                message = f"on rank {rank}, {name} has another value than in {first[0]}"
                return (Fault("numerics", message, ranks=(rank,)),)
    return ()


def _as_launched(fault: Fault, name: str, launch: Launch) -> Fault:
    """With positions that count in the program's own listing."""
    steps = tuple(
        step if step.position is None else replace(step, position=launch[step.rank][step.position])
        for step in fault.steps
    )
    return replace(fault, steps=steps, launch=launch, notes=(f"Seen in {name}.", *fault.notes))
