"""Runs a step once for each rank, one rank after the other, in this process."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType

import torch

from pipeproof.core.actions import Action
from pipeproof.core.errors import InputError, Refused
from pipeproof.core.machines import Machine
from pipeproof.sources.recorder.as_rank import as_rank
from pipeproof.sources.recorder.backend import Address, Tape, buffer_of
from pipeproof.sources.recorder.journal import Journal
from pipeproof.sources.recorder.places import Passed, caller

MAX_ROUNDS = 256

_TORCH = f"{torch.__path__[0]}{os.sep}"
_running: list[Tape] = []


@dataclass(frozen=True)
class Recording:
    journals: list[Journal]
    errors: dict[int, BaseException]  # by rank

    @property
    def failed_midway(self) -> bool:
        return any(self.journals[rank].calls for rank in self.errors)


def in_torch(code: CodeType) -> bool:
    return code.co_filename.startswith(_TORCH)


def record_ranks(
    step: Callable[[int], object], ranks: int, machine: Machine, passed: Passed = in_torch
) -> Recording:
    """A rank runs again whenever integers that it received turn out to have been otherwise."""
    mail: dict[Address, bytes] = {}
    tapes: dict[int, Tape] = {}
    errors: dict[int, BaseException] = {}

    def is_stale(rank: int) -> bool:
        return rank not in tapes or any(mail.get(a) != got for a, got in tapes[rank].read.items())

    for _ in range(MAX_ROUNDS):
        for rank in filter(is_stale, range(ranks)):
            tape = Tape(Journal(rank, machine), passed, mail)
            errors.pop(rank, None)
            if error := _run(step, tape, ranks):
                errors[rank] = error
            for address in tapes[rank].sent if rank in tapes else ():
                del mail[address]
            mail.update(tape.sent)
            tapes[rank] = tape
        if not any(map(is_stale, range(ranks))):
            break
    else:
        raise InputError(
            f"the integers that the ranks exchange still change after {MAX_ROUNDS} rounds; "
            "a recorded step must send the same ones whenever it receives the same ones"
        )
    # A rank that tripped over a message which never came would have hung there. `check` shows it.
    own = {rank: error for rank, error in errors.items() if not tapes[rank].lacks_a_message}
    for error in own.values():
        if isinstance(error, InputError | Refused):
            raise error
    return Recording([tapes[rank].journal for rank in range(ranks)], own)


def _run(step: Callable[[int], object], tape: Tape, ranks: int) -> BaseException | None:
    with as_rank(tape, ranks):
        _running.append(tape)
        try:
            step(tape.journal.rank)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            return tape.journal.objection or error
        finally:
            _running.pop()
    return tape.journal.objection


def mark_compute(what: Action | str, reads: object = None, writes: object = None) -> None:
    for tape in _running:
        tape.journal.compute(what, _buffers(reads), _buffers(writes), caller(tape.passed))


def mark_label(tensor: torch.Tensor, text: str) -> None:
    for tape in _running:
        tape.journal.label(buffer_of(tensor), text)


def _buffers(tensors: object) -> Iterator[Hashable]:
    if isinstance(tensors, torch.Tensor):
        yield buffer_of(tensors)
    elif isinstance(tensors, dict | list | tuple):
        values: Iterable[object] = tensors.values() if isinstance(tensors, dict) else tensors
        for value in values:
            yield from _buffers(value)
