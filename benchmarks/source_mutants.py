"""Mutates the frameworks' sources: nothing that is proved may fail `check`.

python -m benchmarks.source_mutants [MUTANTS_OF_EACH [SUBJECT...]]
"""

import resource
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeproof.core.errors import InputError
from tests.source_mutants import TARGETS, judged, mutants, planted

_SECONDS = 60
_MOST_BYTES = 4 * 2**30  # an installed framework runs in this process, and a mutant may never end


def outcome_of(subject: str) -> str:
    try:
        result = judged(subject, _SECONDS)
    except MemoryError:
        return "out of memory"
    except InputError:
        return "not understood (exit 2)"
    size = result.faults[0].size if result.faults else None
    return result.verdict + " beyond 40 ranks" * bool(size and size.pp > 40)


def main(count: str = "10", *subjects: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    for subject in subjects or TARGETS:
        outcomes: Counter[str] = Counter()
        for source in mutants(subject, int(count)):
            with TemporaryDirectory() as folder, planted(subject, source, Path(folder, "a.py")):
                outcomes[outcome_of(subject)] += 1
        counts = ", ".join(f"{number} {outcome}" for outcome, number in sorted(outcomes.items()))
        print(f"{subject}: {outcomes.total()} mutants, none wrongly proved: {counts}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
