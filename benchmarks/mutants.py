"""The mutation campaign: `check` against brute force, real execution and PyTorch's checkers."""

import argparse
import contextlib
import io
from collections import Counter
from typing import Any

from pipeproof.check.listed import check_listed
from pipeproof.core.actions import Action
from pipeproof.run.engine.pool import open_pool
from pipeproof.run.graph import execute_listed
from tests.mutants import SIZES, Mutant, judged, mutants


def pytorch_accepts(mutant: Mutant) -> tuple[bool, bool]:
    """Whether `_validate_schedule` accepts it, and whether the simulator then does too."""
    from torch.distributed.pipelining import schedules

    def theirs(action: Action) -> Any:
        return schedules._Action.from_str(str(action))

    def order_of(plan: Any) -> dict[int, list[Any]]:
        bounds = plan.rank_start.tolist()
        rows = (map(plan.action, range(*bounds[rank : rank + 2])) for rank in range(plan.ranks))
        return {
            rank: [theirs(action) for action in row if action.microbatch >= 0]
            for rank, row in enumerate(rows)
        }

    plan, validated = mutant.plan, False
    # The simulator can raise IndexError while it prints a schedule that it has rejected.
    rejections = (AssertionError, ValueError, IndexError)
    with contextlib.suppress(*rejections), contextlib.redirect_stdout(io.StringIO()):
        schedules._validate_schedule(order_of(plan), plan.ranks, plan.stages, plan.microbatches)
        validated = True
        placed = order_of(mutant.lowered.placed)
        schedules._simulate_comms_compute(placed, plan.owners.tolist().__getitem__, plan.stages)
        return True, True
    return validated, False


def disagreements_with_execution(sample: list[Mutant]) -> int:
    programs = [mutant.lowered.program for mutant in sample]
    with open_pool(max(pp for pp, _ in SIZES)) as pool:
        outcomes = execute_listed(pool, programs)
    wrong = 0
    for program, outcome in zip(programs, outcomes, strict=True):
        checked, ran = (
            {f.kind for f in faults} for faults in (check_listed(program), outcome.faults)
        )
        # A run does not get as far as a mispairing that lies behind a hang.
        wrong += (bool(checked), "deadlock" in checked) != (bool(ran), "deadlock" in ran)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="that reach the search")
    parser.add_argument("--by-pytorch", type=int, default=5_000)
    parser.add_argument("--executed", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    searched: Counter[str] = Counter()
    others: Counter[str] = Counter()
    by_pytorch: Counter[tuple[str, str]] = Counter()
    sample: list[Mutant] = []
    wrong = 0
    for mutant in mutants(arguments.seed):
        kinds = mutant.checked()
        if kinds != judged(mutant):
            wrong += 1
            print(f"check finds {kinds}, and brute force {judged(mutant)}: {mutant}", flush=True)
        verdict = min(kinds, default="ok")
        (searched if mutant.is_searched else others)[verdict] += 1
        if not mutant.is_searched:
            continue
        if len(sample) < arguments.executed:
            sample.append(mutant)
        has_batches = mutant.lowered.placed.batched.any()  # which PyTorch's lists cannot hold
        if searched.total() <= arguments.by_pytorch and not has_batches:
            validated, simulated = pytorch_accepts(mutant)
            by_pytorch.update({(verdict, "all"): 1, (verdict, "valid"): validated})
            by_pytorch[verdict, "both"] += simulated
        if searched.total() == arguments.count:
            break
    print(f"{searched.total():,} mutants were searched: {dict(searched)}")
    print(f"{others.total():,} more were judged without the search: {dict(others)}")
    print(f"{wrong} disagreements")
    for verdict in sorted(searched):
        total, validated, simulated = (by_pytorch[verdict, n] for n in ("all", "valid", "both"))
        print(
            f"  {verdict}: of {total:,} that PyTorch's checkers judged, _validate_schedule "
            f"accepts {validated:,}, and with _simulate_comms_compute {simulated:,}",
            flush=True,
        )
    wrong_when_run = disagreements_with_execution(sample)
    print(f"{len(sample):,} of them on real processes: {wrong_when_run} disagreements")
    raise SystemExit(bool(wrong or wrong_when_run))


if __name__ == "__main__":
    main()
