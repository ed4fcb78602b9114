"""What a command is about. Commands ask a Subject, and never look at its name or its class."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipeproof.core.calls import Calls
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Size
from pipeproof.core.limits import require_size_within_limits
from pipeproof.core.machines import machine_named
from pipeproof.core.plan import Plan
from pipeproof.core.program import Program
from pipeproof.core.settings import Settings
from pipeproof.formulas.expr import Expr
from pipeproof.formulas.model import Model

if TYPE_CHECKING:
    from pipeproof.formulas.families import Families

Built = Plan | Calls | Program


@dataclass(frozen=True)
class Outline:
    """What a subject says of itself before it is given a size."""

    size: Size | None = None  # of one that is written for a single size
    chunks: int = 1
    any_chunks: bool = False  # else `chunks` is the only number that it takes
    comms: str | None = None  # None where it places its own transfers, or may
    machine: str | None = None
    release: str | None = None  # of the framework whose code it is
    warms_up: bool = False  # its runtime first sends each way between neighbouring stages
    keeps_receive_buffers: bool = False  # one for each micro-batch, for the whole step


@dataclass(frozen=True)
class SubjectKind:
    """A row of `sources.subjects.KINDS`. What `load` gives is the `source` of the others."""

    noun: str  # for --help
    recognises: Callable[[str], bool]
    load: Callable[[str], Any]
    at: Callable[[Any, Size, Settings], Built] = lambda source, _size, _settings: source
    outline: Callable[[Any], Outline] = lambda _source: Outline()
    file: Callable[[str], str | None] = lambda name: name  # the user's, as it stands in the name
    needs_size: bool = False
    size: Callable[[Any, Settings], Size] | None = None  # if it can do without a part of one
    runs_ranks: bool = False  # it is a team's own code, run with a process for each rank
    is_program: bool = False  # it carries its own ranks and streams
    takes_options: bool = False
    has_numbers: bool = False  # arithmetic of its own, which a replay of its order leaves out
    trains_itself: bool = False  # it has its own model, data and optimizer
    # Its name within PyTorch, if PyTorch's own runtime can train under it.
    runtime: Callable[[str], str | None] = lambda _name: None
    for_all_sizes: Callable[[Any], Model] | None = None
    # Its source as formulas, for the sizes at which a condition holds.
    lifts: Callable[[str, Settings, Expr], "Families"] | None = None
    is_plain: bool = True  # its source is data, which can be handed to another process
    # With `packages`, of all that a verdict on it depends on. None where that is not known.
    digest: Callable[["Subject"], str] | None = None
    # The extra of pipeproof's that installs its needs.
    extra: Callable[[str], str | None] = lambda _name: None
    # The installed packages whose code it is: for each name in an import, that on PyPI.
    packages: Callable[[str], Mapping[str, str]] = lambda _name: {}
    has_footprint: bool = False  # what else it depends on is noted while it runs

    @property
    def is_provable(self) -> bool:
        return bool(self.for_all_sizes or self.lifts)


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    kind: SubjectKind

    @cached_property
    def source(self) -> Any:
        """Loaded once, when it is first needed."""
        return self.kind.load(self.name)

    @property
    def file(self) -> str | None:
        """The user's file or folder that it is read from."""
        return self.kind.file(self.name)

    @cached_property
    def digest(self) -> str | None:
        """As it was when this was first asked for."""
        return self.kind.digest(self) if self.kind.digest else None

    @cached_property
    def outline(self) -> Outline:
        return self.kind.outline(self.source)

    @property
    def model(self) -> Model | None:
        return self.source if isinstance(self.source, Model) else None

    def named_from(self, folder: str | os.PathLike[str]) -> str:
        """Its name for a command that is started in another folder."""
        return self.with_file(os.path.relpath(self.file, folder)) if self.file else self.name

    def with_file(self, path: str) -> str:
        """Its name, with another path for its file."""
        assert self.file
        prefix, colon, rest = self.name.partition(":")
        if self.name == self.file:
            return path
        return prefix + colon + rest.replace(self.file, path, 1)

    def size(self, settings: Settings) -> Size | None:
        """None for a program."""
        if not self.kind.needs_size:
            return self.outline.size
        chunks = self.outline.chunks if settings.chunks is None else settings.chunks
        if self.kind.size:
            size = self.kind.size(self.source, settings)
        elif settings.pp is None or settings.microbatches is None:
            raise InputError(f"{self.name} needs a size: give --pp and --microbatches")
        else:
            size = Size(settings.pp, settings.microbatches, chunks)
        require_size_within_limits(size)
        return size

    def machine(self, settings: Settings) -> str | None:
        """None for a program."""
        if self.kind.is_program:
            return None
        return machine_named(settings.machine or self.outline.machine).name

    def at(self, settings: Settings) -> Built:
        """Raises Refused where the subject does not accept the size."""
        self._require_applicable(settings)
        return self.kind.at(self.source, self.size(settings) or Size(1, 1), settings)

    def for_all_sizes(self) -> Model | None:
        return self.kind.for_all_sizes(self.source) if self.kind.for_all_sizes else None

    def lifted(self, settings: Settings, sizes: Expr) -> "Families":
        assert self.kind.lifts
        self._require_applicable(settings)
        return self.kind.lifts(self.name, settings, sizes)

    def _require_applicable(self, settings: Settings) -> None:
        name, own_size = self.name, self.outline.size
        if settings.options and not self.kind.takes_options:
            raise InputError(
                f"--option sets a framework's switches, and {name} is not a framework's"
            )
        for flag in () if self.kind.runs_ranks else settings.running.flags_given:
            raise InputError(f"{flag} is for `script:` and `record:`, and {name} is neither")
        if self.kind.is_program:
            for flag in ("machine", "comms", "pp", "microbatches", "chunks"):
                if getattr(settings, flag) is not None:
                    raise InputError(
                        f"{name} is a program, which carries its own ranks and streams, "
                        f"so --{flag} cannot apply"
                    )
        elif settings.order not in (None, "listed"):
            raise InputError(
                f"--order {settings.order} is for graph programs; {name} is a schedule, "
                "whose ranks launch in listed order"
            )
        for flag, own in vars(own_size).items() if own_size else ():
            if (given := getattr(settings, flag)) not in (None, own):
                raise InputError(f"{name} has {flag}={own}, so --{flag} {given} cannot apply")

    def __reduce__(self) -> tuple[Any, ...]:
        """What is loaded travels along, so that every process judges the same bytes."""
        from pipeproof.sources.subjects import subject_of

        loaded = {key: vars(self)[key] for key in ["source"] if key in vars(self)}
        return subject_of, (self.name,), loaded if self.kind.is_plain else {}
