"""Recording a function of the user's."""

import inspect
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType

from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from pipeproof.core.machines import Machine
from pipeproof.core.program import Program
from pipeproof.sources.recorder.assemble import assemble
from pipeproof.sources.recorder.failures import is_objection, raising_code, refusal, users_error
from pipeproof.sources.recorder.recording import in_torch, record_ranks

SIZE_PARAMETERS = ("rank", "world_size", "pp", "microbatches", "chunks")

_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_PIPEPROOF = str(Path(__file__).parents[2])


def is_users(code: CodeType) -> bool:
    return not (in_torch(code) or code.co_filename.startswith((*_LIBRARIES, _PIPEPROOF, "<frozen")))


def record_step(
    step: Callable[..., object], size: Size, machine: Machine, arguments: Mapping[str, object]
) -> Program:
    name = getattr(step, "__name__", "the step")
    if any(
        is_lazy(step)
        for is_lazy in (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
    ):
        raise InputError(f"{name} must be a plain function; calling it does not run its body")
    recording = record_ranks(_caller_of(step, name, size, arguments), size.pp, machine)
    for rank, error in recording.errors.items():
        if not (is_objection(error) and is_users(raising_code(error))):
            raise users_error(error, is_users, f"on rank {rank}") from error
    if recording.errors:
        raise refusal(name, size, recording.errors, midway=recording.failed_midway)
    if size.pp > 1 and not any(journal.calls for journal in recording.journals):
        raise InputError(f"{name} made no torch.distributed call, so there is nothing to check")
    return assemble(recording.journals, fully_marked=False, about=f"Recorded from {name}.")


def _caller_of(
    step: Callable[..., object], name: str, size: Size, arguments: Mapping[str, object]
) -> Callable[[int], object]:
    """Parameters are filled by name. Under other names, the first two are rank and world size."""
    try:
        signature = inspect.signature(step)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not a Python function") from None
    meanings = {}
    for position, parameter in enumerate(signature.parameters.values()):
        unfilled = parameter.default is parameter.empty and parameter.name not in arguments
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.name in SIZE_PARAMETERS:
            meanings[parameter.name] = parameter.name
        elif unfilled and position < 2 and list(meanings.values()) == ["rank"][:position]:
            meanings[parameter.name] = SIZE_PARAMETERS[position]
        elif unfilled:
            raise InputError(
                f"nothing gives {name} its parameter {parameter.name!r}; pipeproof fills in "
                f"{', '.join(SIZE_PARAMETERS)}, and --option NAME=VALUE gives others"
            )

    def call(rank: int) -> object:
        numbers = (rank, size.pp, size.pp, size.microbatches, size.chunks)
        values = dict(zip(SIZE_PARAMETERS, numbers, strict=True))
        named = {**{own: values[meaning] for own, meaning in meanings.items()}, **arguments}
        leading = [
            named.pop(own, parameter.default)
            for own, parameter in signature.parameters.items()
            if parameter.kind == parameter.POSITIONAL_ONLY
        ]
        return step(*leading, **named)

    return call
