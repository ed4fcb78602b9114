"""A seeded campaign of mutated models: `prove` against `check`.

Takes, in this order: the number of mutants, the first seed, and the seconds for each claim.
"""

import sys
from collections import Counter

from benchmarks.measuring import report
from tests.model_mutants import judged, mutant


def main(count: int = 400, first: int = 0, solver_seconds: int = 15) -> None:
    verdicts: Counter[tuple[str, str]] = Counter()
    contradictions = 0
    for seed in range(first, first + count):
        for claim, verdict, wrong in judged(mutant(seed, solver_seconds), 9, 18):
            verdicts[claim, verdict] += 1
            if wrong or verdict == "unknown":
                print(f"seed {seed}, {claim}: {wrong or verdict}", flush=True)
            contradictions += bool(wrong)
    for (claim, verdict), times in sorted(verdicts.items()):
        print(f"{claim}: {times} {verdict}")
    report(f"contradictions in {count} mutants", contradictions, "none", not contradictions)
    sys.exit(contradictions > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
