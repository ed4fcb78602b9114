"""Mutates real pipeline loops: each mutant must be caught, or train the same on gloo processes.

picotron and DualPipe take part if PIPEPROOF_PICOTRON and PIPEPROOF_DUALPIPE name their checkouts.
Results are kept as they come, and a later call goes on from them: delete the file to start anew.
"""

import argparse
import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from conformance.loops.catalogue import FRAMEWORKS, LOOPS
from conformance.loops.mutations import KINDS, mutants_of
from conformance.loops.trial import Trial, require_sound, tried

RESULTS = Path(__file__).resolve().parent.parent / "build" / "loop-mutants.jsonl"


def kept() -> dict[str, Trial]:
    rows = map(json.loads, RESULTS.read_text().splitlines()) if RESULTS.exists() else ()
    return {row["name"]: Trial(**row) for row in rows}


def table(trials: list[Trial], column: str, heads: list[str]) -> None:
    counts = Counter((trial.finding, getattr(trial, column).partition(":")[0]) for trial in trials)
    print(f"\n{'':48}{'all':>6}", *(f"{head:>9}" for head in heads))
    for finding in sorted({trial.finding for trial in trials}):
        row = [counts[finding, head] for head in heads]
        print(f"{finding:48}{sum(row):6}", *(f"{count:9}" for count in row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=900, help="how many mutants to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--again", nargs="+", default=[], help="mutants, or outcomes, to try anew")
    arguments = parser.parse_args()

    loops = [loop for loop in LOOPS.values() if FRAMEWORKS[loop.framework].folder]
    mutants = mutants_of(loops, arguments.seed)
    chosen, trials = mutants[: arguments.count], kept()
    RESULTS.parent.mkdir(exist_ok=True)
    for mutant in chosen:
        known = trials.get(mutant.name)
        if not known or {known.name, known.outcome} & set(arguments.again):
            require_sound(mutant.loop)
            trials[mutant.name] = trial = tried(mutant)
            with RESULTS.open("a") as file:
                print(json.dumps(asdict(trial)), file=file)
    done = [trials[mutant.name] for mutant in chosen]
    print(f"{len(done):,} of {len(mutants):,} mutants of {len(loops)} loops")
    table(done, "loop", list(dict.fromkeys(loop.framework for loop in loops)))
    table(done, "kind", list(KINDS))
    for trial in (trial for trial in done if trial.needs_reading):
        print(f"\n{trial}")
    if escapes := sum(trial.escapes for trial in done):
        raise SystemExit(f"{escapes} mutants pass, and train otherwise")


if __name__ == "__main__":
    main()
