"""Random schedule programs: each summary must equal what Python yields, at small and large sizes.

python -m benchmarks.lifter [PROGRAMS [SEED]]
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, seed, settings

from pipeproof.core.errors import Undecided
from tests.lifting import is_followed, lifted, require_same, written
from tests.random_sources import programs

_SECONDS = 10


def main(count: int = 500, start: int = 0) -> None:
    outcomes: Counter[str] = Counter()
    quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}

    @seed(start)
    @settings(max_examples=count, phases=[Phase.generate], **quick)
    @given(programs())
    def run(source: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            try:
                function, families = lifted(written(Path(folder), source), _SECONDS)
            except Undecided:
                outcomes[f"unknown: not lifted in {_SECONDS} s"] += 1
                return
        if not is_followed(families):
            outcomes["unknown: not followed"] += 1
            return
        require_same(function, families)
        outcomes["equal to Python"] += 1

    begun = time.process_time()
    run()
    print(f"{outcomes.total()} programs, {time.process_time() - begun:.0f} CPU s, none wrong")
    for outcome, number in outcomes.most_common():
        print(f"  {number:5}  {number / outcomes.total():4.0%}  {outcome}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
