"""What a command is told about its subject. None means that the subject's default applies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import index
from typing import Any

from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.core.findings import Size
from pipeproof.core.limits import MAX_BUFFER, SOLVER_SECONDS, require_at_most
from pipeproof.core.machines import COMMS_STYLES, machine_named
from pipeproof.core.modes import Modes
from pipeproof.core.program import ORDERS, Order


@dataclass(frozen=True)
class Settings:
    pp: int | None = None
    microbatches: int | None = None
    chunks: int | None = None
    comms: str | None = None
    machine: str | None = None
    buffer: int | None = None
    order: Order | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # a framework's own switches
    modes: Modes = field(default_factory=Modes)
    solver_seconds: float = SOLVER_SECONDS

    def __post_init__(self) -> None:
        for name in ("pp", "microbatches", "chunks", "buffer"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(value, f"--{name}"))
        switches = {name: switch_text(value) for name, value in self.options.items()}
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
