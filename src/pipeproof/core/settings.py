"""What a command is told about its subject. None means that the subject's default applies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import index
from typing import Annotated, Any

from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.core.findings import Size
from pipeproof.core.limits import MAX_BUFFER, SOLVER_SECONDS, require_at_most
from pipeproof.core.machines import COMMS_STYLES, DEFAULT_MACHINE, MACHINES, machine_named
from pipeproof.core.modes import Modes
from pipeproof.core.options import Flag
from pipeproof.core.program import ORDERS, Order
from pipeproof.core.running import Running
from pipeproof.core.units import parse_bytes


def read_switches(pairs: Sequence[str], flag: str) -> dict[str, str]:
    switches: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise InputError(f"{flag} takes name=value, not {quoted(pair)}")
        if switches.setdefault(name, value) != value:
            raise InputError(f"{flag} {name} is given twice, with different values")
    return switches


_OF_SCHEDULES = "check prove run diff compare export"
_OF_PROGRAMS = "check prove run diff repair"


@dataclass(frozen=True)
class Settings:
    pp: Annotated[int | None, Flag("Pipeline ranks.", _OF_SCHEDULES)] = None
    microbatches: Annotated[int | None, Flag("Micro-batches in a step.", _OF_SCHEDULES)] = None
    chunks: Annotated[int | None, Flag("Stages on each rank.", _OF_SCHEDULES)] = None
    comms: Annotated[
        str | None, Flag(f"Where transfers go: {', '.join(COMMS_STYLES)}.", _OF_SCHEDULES)
    ] = None
    machine: Annotated[
        str | None, Flag(f"{', '.join(MACHINES)}. Default: {DEFAULT_MACHINE}.", _OF_SCHEDULES)
    ] = None
    buffer: Annotated[
        int | None, Flag("Messages that a channel holds; 0 is a rendezvous.", _OF_PROGRAMS)
    ] = None
    order: Annotated[
        Order | None, Flag(f"How a rank may launch operations: {', '.join(ORDERS)}.", _OF_PROGRAMS)
    ] = None
    options: Annotated[
        Mapping[str, str],
        Flag(
            "A framework's own switch, as name=value.",
            _OF_SCHEDULES,
            "--option",
            read=read_switches,
            repeated=True,
            in_spec=dict[str, str | bool | int | float],
        ),
    ] = field(default_factory=dict)
    modes: Modes = field(default_factory=Modes)
    solver_seconds: Annotated[float, Flag("Time limit of the solver.", _OF_PROGRAMS)] = (
        SOLVER_SECONDS
    )
    first_step: Annotated[
        bool | None,
        Flag(
            "NCCL has yet to open its communicators and links, which holds the host. "
            "Default: only for code that runs.",
            "check diff",
            "--first-step/--no-first-step",
        ),
    ] = None
    memory_limit: Annotated[
        int | None,
        Flag(
            "The most bytes of tensors that a rank of a script or step may hold, as 80GiB.",
            "check diff",
            read=parse_bytes,
            in_spec=int | str,
        ),
    ] = None
    running: Running = field(default_factory=Running)
    where: Annotated[
        str | None, Flag("Only the sizes for which this holds: 'microbatches >= pp'.", "prove")
    ] = None

    def __post_init__(self) -> None:
        for name in ("pp", "microbatches", "chunks", "buffer", "memory_limit"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(value, f"--{name.replace('_', '-')}"))
        switches = {name: switch_text(value) for name, value in sorted(self.options.items())}
        object.__setattr__(self, "options", switches)
        machine_named(self.machine)
        if self.comms is not None and self.comms not in COMMS_STYLES:
            raise unknown_name("comms style", self.comms, COMMS_STYLES)
        if self.order is not None and self.order not in ORDERS:
            raise unknown_name("order", self.order, ORDERS)
        if self.buffer is not None:
            if self.buffer < 0:
                raise InputError(f"--buffer must be at least 0, not {self.buffer}")
            require_at_most(self.buffer, MAX_BUFFER, "--buffer")
        if not 0 < self.solver_seconds <= 86_400:
            raise InputError("--solver-seconds must be above 0, and at most a day")

    def at(self, size: Size) -> "Settings":
        return replace(self, pp=size.pp, microbatches=size.microbatches, chunks=size.chunks)


def whole_number(value: Any, flag: str) -> int:
    """A plain int, also for one of numpy's."""
    try:
        return index(value)
    except TypeError:
        raise InputError(f"{flag} takes a whole number, not {quoted(repr(value))}") from None


def switch_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
