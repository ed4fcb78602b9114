"""Random scripts of torch.distributed calls: `check --machine gloo` against real gloo processes."""

import argparse
import contextlib
import time
from collections import Counter
from pathlib import Path

import psutil

from conformance.gloo.agreement import FAULTS, GOOD, RULES, Trial, trials, without
from conformance.gloo.perturbing import drawn

_REAL = (GOOD, "hangs", "raises", "aborts", "wrong data")
_CHECKED = ("ok", *FAULTS, "error", "unknown")


def _cpu_seconds() -> float:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def _print_table(done: list[Trial]) -> None:
    counts = Counter((trial.checked.what, trial.real.what) for trial in done)
    shown = Counter(t.checked.what for t in done if t.shown and t.shown.what != GOOD)
    print(f"{'check':<10}{'all':>6}" + "".join(f"{real:>12}" for real in _REAL))
    for verdict in dict.fromkeys((*_CHECKED, *(verdict for verdict, _ in counts))):
        row = [counts[verdict, real] for real in _REAL]
        more = f"  ({shown[verdict]} of the good go bad with last waits and reads)"
        cells = "".join(f"{count:>12}" for count in row)
        print(f"{verdict:<10}{sum(row):>6}{cells}{more * (verdict in FAULTS)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=RULES, help="switch a rule of the checker off")
    parser.add_argument("--keep", type=Path, help="a folder for every script and its findings")
    arguments = parser.parse_args()

    done, began = [], time.monotonic()
    with without(arguments.without) if arguments.without else contextlib.nullcontext():
        for number, trial in enumerate(trials(drawn(arguments.count, arguments.seed))):
            done.append(trial)
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                (arguments.keep / f"{number}.py").write_text(str(trial))
            if trial.is_wrong_ok or trial.is_wrong_error:
                print(f"# Script {number} disagrees.\n{trial}", flush=True)
    ranks = sorted(Counter(len(trial.script.ranks) for trial in done).items())
    print(
        f"{len(done):,} scripts ({', '.join(f'{n} on {size} ranks' for size, n in ranks)}), "
        f"{sum(trial.runs for trial in done):,} real runs, {_cpu_seconds():.0f} CPU s, "
        f"{time.monotonic() - began:.0f} s"
    )
    _print_table(done)
    wrong_oks = sum(trial.is_wrong_ok for trial in done)
    wrong_errors = sum(trial.is_wrong_error for trial in done)
    print(f"{wrong_oks} wrong `ok`; {wrong_errors} errors for a script that runs well")
    raise SystemExit(bool(wrong_oks or wrong_errors))


if __name__ == "__main__":
    main()
