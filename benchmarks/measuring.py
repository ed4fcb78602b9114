"""Timing a whole process."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mib:,.0f} MiB"


def measure(arguments: Sequence[str | Path], status: int = 0, runs: int = 5) -> Measured:
    """The median wall time of a pipeproof command, and the most memory that it took."""
    seconds, peaks, output = [], [], ""
    for _ in range(runs):
        began = time.perf_counter()
        command = [sys.executable, "-m", "pipeproof", *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            output = process.stdout.read()
            _, ending, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(ending)
        seconds.append(time.perf_counter() - began)
        peaks.append(usage.ru_maxrss / 1024)
        if process.returncode != status:
            raise SystemExit(f"{' '.join(command)} exited with {process.returncode}, not {status}")
    return Measured(statistics.median(seconds), max(peaks), output)


def report(work: str, measured: object, target: str, met: bool) -> None:
    print(f"{work}: {measured} (target: {target}; {'met' if met else 'MISSED'})", flush=True)
