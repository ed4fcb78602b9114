"""What pipeproof says of a mutant, by the path that `pipeproof run -- torchrun ...` takes."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest import mock

from conformance.loops import oracle, train
from conformance.loops.catalogue import FRAMEWORKS, Loop
from pipeproof.commands.run import run
from pipeproof.core.errors import InputError
from pipeproof.core.running import Running
from pipeproof.core.settings import Settings
from pipeproof.run.training import Training
from pipeproof.sources.recorder import team

STEPS = train.STEPS - 1  # the oracle takes one more
_LIMITS = {"time_limit": 120, "ram_limit": 4 * 2**30}


@dataclass(frozen=True)
class Verdict:
    outcome: str  # "ok", "unknown", "crashed", or the kind of the first fault
    detail: str = ""


def judged(loop: Loop, changed: bytes) -> Verdict:
    """`run` reports what `check` finds first, so "numerics" is a fault that only `run` sees."""
    variables = [f"PYTHONHASHSEED={oracle.HASH_SEED}"]
    if checkout := FRAMEWORKS[loop.framework].checkout:
        variables.append(f"PYTHONPATH={checkout}")
    settings = Settings(running=Running(ranks=loop.ranks, **_LIMITS))
    with NamedTemporaryFile() as file, mock.patch.object(team, "PRELOAD", oracle.PRELOAD):
        Path(file.name).write_bytes(changed)
        command = shlex.join([*variables, train.__file__, loop.name, file.name])
        try:
            (result,) = run([f"script:{command}"], settings, Training(steps=STEPS)).runs
        except InputError as error:
            return Verdict("crashed", str(error).partition("\n")[0])
    if result.faults:
        return Verdict(result.faults[0].kind, result.faults[0].message)
    return Verdict(result.verdict, result.notes[0] if result.verdict == "unknown" else "")
