"""Other settings under which a faulty subject is safe. Each is checked before it is named."""

from dataclasses import replace

from pipeproof.check.listed import check_listed
from pipeproof.check.schedule import faults_of
from pipeproof.core.errors import InputError, Refused
from pipeproof.core.machines import COMMS_STYLES, MACHINES
from pipeproof.core.settings import Settings
from pipeproof.lower.lowered import Lowered
from pipeproof.lower.lowering import lower
from pipeproof.sources.subjects import Source

# Each remedy costs one more check, so a large program goes without.
MOST_OPERATIONS = 20_000
LARGEST_BUFFER = 8  # the chunks that an NCCL channel holds


def remedies_for(source: Source, lowered: Lowered, settings: Settings) -> tuple[str, ...]:
    if len(lowered.program) > MOST_OPERATIONS:
        return ()
    notes = []
    if not lowered.stalled_at and (buffer := _hiding_buffer(lowered)):
        notes.append(f"Small messages can hide this: it does not hang with --buffer {buffer}.")
    others = [
        (f"--comms {comms}", replace(settings, comms=comms))
        for comms in COMMS_STYLES
        if lowered.comms in COMMS_STYLES and comms != lowered.comms
    ] + [
        (f"--machine {machine}", replace(settings, machine=machine))
        for machine in MACHINES
        if lowered.machine not in (None, machine)
    ]
    safe = [flag for flag, other in others if _is_safe(source, lowered.subject, other)]
    if safe:
        choices = f"{', '.join(safe[:-1])}, or {safe[-1]}" if len(safe) > 1 else safe[0]
        notes.append(f"Safe with: {choices}.")
    return tuple(notes)


def _hiding_buffer(lowered: Lowered) -> int | None:
    def is_safe(buffer: int) -> bool:
        return not check_listed(replace(lowered.program, buffer=buffer))

    # More buffering never adds a deadlock, so the largest tells whether any helps.
    if lowered.program.buffer >= LARGEST_BUFFER or not is_safe(LARGEST_BUFFER):
        return None
    return next(filter(is_safe, range(lowered.program.buffer + 1, LARGEST_BUFFER + 1)))


def _is_safe(source: Source, name: str, settings: Settings) -> bool:
    try:
        return not faults_of(lower(source, name, settings))
    except (InputError, Refused):
        return False
