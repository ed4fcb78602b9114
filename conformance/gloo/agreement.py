"""Holds `check --machine gloo` of a script against what real processes make of it."""

import queue
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from unittest import mock

from conformance.gloo.meaning import meant_output
from conformance.gloo.real_ranks import HASH_SEED, Delays, RealRanks
from conformance.gloo.scripts import Script, with_everything_shown
from pipeproof.commands.check import check
from pipeproof.core.errors import InputError
from pipeproof.core.running import Running
from pipeproof.core.settings import Settings

GOOD = "good"
FAULTS = ("deadlock", "mispaired", "hazard")
# What `without` can switch off, to show that a wrong `ok` would be seen.
RULES = {
    "hazards": ("pipeproof.lower.calls.routing.touches_of", lambda host, meanings: []),
    "sizes": ("pipeproof.lower.calls.naming._contents", lambda payload: "anything"),
}
_DELAY_SECONDS = 0.008
_TEAMS = 3  # that run side by side, since they mostly sleep


@dataclass(frozen=True)
class Finding:
    what: str
    detail: str = ""


@dataclass(frozen=True)
class Trial:
    script: Script
    checked: Finding  # ok, unknown, error, or the kind of the first fault
    real: Finding  # good, or how the first bad run went: hangs, raises, aborts or wrong data
    runs: int
    # Of a fault whose runs were all good: how they go with the last waits and reads added.
    shown: Finding | None = None

    @property
    def is_wrong_ok(self):
        return self.checked.what == "ok" and self.real.what != GOOD

    @property
    def is_wrong_error(self):
        return self.checked.what == "error" and self.real.what == GOOD

    def __str__(self):
        lines = (self.script.changes, self.checked, self.real, self.shown)
        return "".join(f"# {line}\n" for line in lines) + self.script.source


def without(rule):
    return mock.patch(*RULES[rule])


def checked(source, ranks):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "script.py")).write_text(source)
        settings = Settings(machine="gloo", running=Running(ranks=ranks))
        try:
            result = check(f"script:PYTHONHASHSEED={HASH_SEED} {file}", settings, remedies=False)
        except InputError as error:
            return Finding("error", str(error).splitlines()[0])
    if result.faults:
        return Finding(result.faults[0].kind, result.faults[0].message)
    return Finding(result.verdict, result.notes[0] * (result.verdict != "ok"))


def patterns_of_delay(source, ranks):
    """No delays, then each rank slow by itself, then random ones."""
    lines = source.splitlines()
    starts = [lines.index(f"if rank == {rank}:") + 1 for rank in range(ranks)] + [len(lines)]
    calls = [n for n, line in enumerate(lines, 1) if "dist." in line or "work" in line]
    yield Delays("none", linger=True)
    for rank in range(ranks):
        own = (n for n in calls if starts[rank] < n < starts[rank + 1])
        yield Delays(f"rank {rank} slow", dict.fromkeys(own, _DELAY_SECONDS))
    random = Random(source)
    some = (n for n in range(starts[0], len(lines)) if random.random() < 0.25)
    yield Delays("random", {n: random.uniform(0, _DELAY_SECONDS) for n in some})


def really(team, script):
    """Also returns the number of runs."""
    source, ranks, meant = script.source, len(script.ranks), meant_output(script)
    for runs, delays in enumerate(patterns_of_delay(source, ranks), 1):
        ending = team.run(source, ranks, delays)
        if ending.how != "ends":
            return Finding(ending.how, f"delays: {delays.name}; {ending.detail}"), runs
        for rank, text in enumerate(ending.printed):
            lines = [list(map(float, line.split())) for line in text.splitlines()]
            if lines != meant[rank]:
                detail = f"delays: {delays.name}; rank {rank} read {lines}, not {meant[rank]}"
                return Finding("wrong data", detail), runs
    return Finding(GOOD), runs


def trials(scripts, still_looks=3):
    """A hang is so many looks in a row, a tenth of a second apart, in which nothing has moved."""
    teams = queue.SimpleQueue()

    def run(script, verdict):
        team = teams.get()
        try:
            real, runs = really(team, script)
            if real.what != GOOD or verdict.what not in FAULTS:
                return Trial(script, verdict, real, runs)
            shown, more = really(team, with_everything_shown(script))
            return Trial(script, verdict, real, runs + more, shown)
        finally:
            teams.put(team)

    with ExitStack() as stack:
        for _ in range(_TEAMS):
            teams.put(stack.enter_context(closing(RealRanks(still_looks))))
        pool = stack.enter_context(ThreadPoolExecutor(_TEAMS))
        stack.callback(pool.shutdown, cancel_futures=True)
        running = []
        for script in scripts:
            running.append(pool.submit(run, script, checked(script.source, len(script.ranks))))
            while running and running[0].done():
                yield running.pop(0).result()
        yield from (future.result() for future in running)
