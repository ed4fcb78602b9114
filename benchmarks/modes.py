"""What one more mode costs once workers are up, and the memory of the 8-rank run."""

import threading
import time
from contextlib import suppress

import psutil

from benchmarks.measuring import report
from pipeproof.commands.run import open_workers, run
from pipeproof.core.modes import Modes
from pipeproof.core.settings import Settings
from pipeproof.run.workers import Workers

SECONDS, GIB = 3, 6

# Each list runs on one number of ranks. Its first entry only starts the workers.
TWO_RANKS = [Modes(), Modes(recompute=True), Modes(amp="bf16"), Modes(amp="fp16", lazy_init=True)]
FOUR_RANKS = [
    Modes(dp=2),
    Modes(dp=2, sharding=1, grad_reduce="avg"),
    Modes(dp=2, sharding=2, amp="fp16"),
    Modes(dp=2, sharding=3),
    Modes(tp=2),
    Modes(tp=2, sequence_parallel=True, amp="bf16"),
]
EIGHT_RANKS = [
    Modes(dp=2, tp=2),
    Modes(dp=2, tp=2, sequence_parallel=True, amp="bf16", lazy_init=True),
]


def seconds_of(modes: Modes, workers: Workers) -> float:
    began = time.perf_counter()
    microbatches = 4 // modes.dp  # the same global batch in every mode
    result = run(["1f1b"], Settings(pp=2, microbatches=microbatches, modes=modes), workers=workers)
    if result.verdict != "ok":
        raise SystemExit(f"{modes}: {result.verdict}")
    return time.perf_counter() - began


def memory_gib() -> float:
    """Of this process and all below it. A page that several share counts once."""
    total, root = 0, psutil.Process()
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total / 2**30


def peak_gib(modes: Modes) -> float:
    readings, finished = [], threading.Event()

    def watch() -> None:
        while not finished.wait(0.2):
            readings.append(memory_gib())

    with open_workers() as workers:
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            seconds_of(modes, workers)
        finally:
            finished.set()
            watcher.join()
        return max([*readings, memory_gib()])


def main() -> None:
    for first, *others in (TWO_RANKS, FOUR_RANKS, EIGHT_RANKS):
        with open_workers() as workers:
            seconds_of(first, workers)
            for modes in others:
                seconds = seconds_of(modes, workers)
                work = f"run 1f1b, pp=2, {modes}"
                report(work, f"{seconds:.2f} s", f"under {SECONDS} s", seconds < SECONDS)
    gib = peak_gib(EIGHT_RANKS[-1])
    report("memory of the 8-rank run", f"{gib:.2f} GiB", f"under {GIB} GiB", gib < GIB)


if __name__ == "__main__":
    main()
