"""What `compare` is told about the model, beyond its costs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.limits import MAX_STAGES, require_at_most
from pipeproof.core.options import Flag
from pipeproof.core.settings import whole_number
from pipeproof.core.units import parse_byte_list

Runtime = Literal["pytorch", "lean"]

MAX_TOKENS = 2**24  # in a micro-batch, whose tokens are real


@dataclass(frozen=True)
class Sizing:
    static_bytes: Annotated[
        tuple[int, ...] | None,
        Flag("A share's weights, gradients and optimizer state, as 25GiB.", read=parse_byte_list),
    ] = None
    layers: Annotated[
        int | None,
        Flag("Of the whole network, so that stages get whole layers. --model has its own."),
    ] = None
    model: Annotated[
        str | None,
        Flag("Measure this network: a Hugging Face config.json, or a task as file.py:factory."),
    ] = None
    split: Annotated[
        tuple[str, ...],
        Flag("LAYER:beginning or LAYER:end, once for each cut; or PREFIX:even.", repeated=True),
    ] = ()
    sequence_length: Annotated[int | None, Flag("Tokens in a sequence, for a config.json.")] = None
    microbatch_size: Annotated[
        int | None, Flag("Sequences in a micro-batch, for a config.json. Default: 1.")
    ] = None
    trust_remote_code: Annotated[
        bool, Flag("Run the Python files that a config.json names, from its own folder.")
    ] = False
    runtime: Annotated[
        Runtime | None,
        Flag("With --model: pytorch keeps messages for the whole step (default); lean frees them."),
    ] = None

    def __post_init__(self) -> None:
        for name in ("layers", "sequence_length", "microbatch_size"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(given, flag_of(name)))
                if given < 1:
                    raise InputError(f"{flag_of(name)} must be at least 1, not {given}")
        require_at_most(self.layers or 1, MAX_STAGES, "--layers")
        tokens = (self.sequence_length or 1) * (self.microbatch_size or 1)
        require_at_most(tokens, MAX_TOKENS, "--sequence-length x --microbatch-size")
        if self.runtime is not None and self.runtime not in get_args(Runtime):
            raise unknown_name("runtime", self.runtime, get_args(Runtime))
        if self.static_bytes is not None:
            object.__setattr__(self, "static_bytes", _sizes(self.static_bytes))
        if isinstance(self.split, str):
            object.__setattr__(self, "split", (self.split,))
        self._require_together()

    @property
    def is_config(self) -> bool:
        """A task's name ends in `:factory`; anything else is a config.json, or its folder."""
        _, colon, last = (self.model or "").rpartition(":")
        is_task = (colon and last.isidentifier()) or last.endswith(".py")
        return self.model is not None and not is_task

    def _require_together(self) -> None:
        if self.model is None:
            self._refuse("needs --model", "split", "runtime")
        else:
            object.__setattr__(self, "model", str(self.model))
            self._refuse("cannot apply, since --model is measured", "static_bytes", "layers")
        if not self.is_config:
            names = ("sequence_length", "microbatch_size", "trust_remote_code")
            self._refuse("is for --model with a Hugging Face config.json", *names)

    def _refuse(self, why: str, *names: str) -> None:
        for name in names:
            if getattr(self, name):
                raise InputError(f"{flag_of(name)} {why}")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _sizes(given: Iterable[float] | float) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not (sizes and all(0 <= size < 2**53 for size in sizes)):
        raise InputError("--static-bytes takes finite numbers that are not negative")
    return tuple(map(int, sizes))
