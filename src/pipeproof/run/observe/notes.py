"""What the observers write down, and where. One file holds one call of one optimizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

# A module's parameter is known by the module's number in order of construction, and its attribute.
# A tensor that an optimizer updates is known by its number in order of first update. Both stay the
# same from one launch of a command to the next.
WeightKey = tuple[int, str]
Holder = WeightKey | int
Where = slice | Tensor  # positions in a flattened tensor
Clipping = Literal["unseen", "by hand", "torch"]


@dataclass(frozen=True)
class Shard:
    """The place of a rank's part of a DTensor, or of a parameter that FSDP1 has cut."""

    shape: tuple[int, ...]
    where: Where
    mesh: tuple[int, ...]


@dataclass(frozen=True)
class Weight:
    """A parameter of a module."""

    names: tuple[str, ...]  # those in the largest module that holds it come first
    root: str  # that module's class
    chunk: int  # that module's number on the rank
    shard: Shard | None
    called: bool  # its own module was
    learns: bool  # a forward pass that is differentiated used it


@dataclass(frozen=True)
class Slot:
    """A tensor that an optimizer updates: a Weight, a master copy of one, or a flat buffer."""

    first: Tensor
    shard: Shard | None
    # The Weights that share its memory, each with its offset from the start of this tensor.
    shares: Mapping[WeightKey, int]
    master_of: WeightKey | None = None  # the Weight that names it `main_param`, as Megatron's do


@dataclass(frozen=True)
class Update:
    gradient: Tensor | None  # as the optimizer got it
    unclipped: Tensor | None
    clipping: Clipping
    rate: float | None
    settings: Mapping[str, str]  # the optimizer's others
    weights: Tensor | None = None  # afterwards
    # Of a DTensor whose gradient is still to be summed: over which ranks, and times what.
    summed_over: tuple[tuple[int, ...], float] | None = None


@dataclass
class Feed:
    """What the outermost modules were called with since the last step."""

    rows: dict[str, set[int]] = field(default_factory=dict)  # checksums, by type and shape
    calls: list[tuple[int, tuple[int, ...]]] = field(default_factory=list)  # module, input shape
    tokens: list[int] = field(default_factory=list)  # of each call that was given integers
    epsilon: float = 0.0  # of the coarsest type that any module computed in
    draw: str = ""  # the first operator that drew random numbers, and its line
    trials: list[int] = field(default_factory=list)  # the modules of calls that only found shapes


@dataclass
class Note:
    updates: dict[int, Update] = field(default_factory=dict)
    slots: dict[int, Slot] = field(default_factory=dict)  # those that are new
    # These three are only in a step's first note, and `weights` only in the first step's.
    weights: dict[WeightKey, Weight] = field(default_factory=dict)
    start: dict[WeightKey, Tensor] = field(default_factory=dict)
    feed: Feed | None = None


@dataclass(frozen=True)
class Lead:
    """What one rank of a reference takes over from the run in one step."""

    start: Mapping[Holder, Tensor]  # only in the first step
    gradients: Mapping[int, Tensor]
    weights: Mapping[int, Tensor]


@dataclass(frozen=True)
class Notebook:
    """The folder of one launch. Its files are written and read by pipeproof alone."""

    folder: Path
    _read: dict[tuple[int, int], Note] = field(default_factory=dict, init=False, compare=False)

    def write(self, rank: int, step: int, call: int, note: Note) -> None:
        self._save(f"{rank}-{step}-{call:06}.note", note)

    def steps(self, rank: int) -> int:
        return len({path.name.split("-")[1] for path in self.folder.glob(f"{rank}-*.note")})

    def read(self, rank: int, step: int) -> Note:
        """All the calls of one step together. The tensors stay on disk until they are used."""
        if (rank, step) in self._read:
            return self._read[rank, step]
        whole = self._read[rank, step] = Note()
        for path in sorted(self.folder.glob(f"{rank}-{step}-*.note")):
            note: Note = _load(path)
            whole.updates |= note.updates
            whole.slots |= note.slots
            whole.weights |= note.weights
            whole.start |= note.start
            whole.feed = whole.feed or note.feed
        return whole

    def write_lead(self, rank: int, step: int, lead: Lead) -> None:
        self._save(f"{rank}-{step}.lead", lead)

    def lead(self, rank: int, step: int) -> Lead:
        path = self.folder / f"{rank}-{step}.lead"
        return _load(path) if path.exists() else Lead({}, {}, {})

    def remark(self, rank: int, topic: Literal["trouble", "wrapper", "done"], text: str) -> None:
        with (self.folder / f"{rank}.{topic}").open("a", encoding="utf-8") as file:
            print(" ".join(text.split()), file=file)

    def remarks(self, topic: Literal["trouble", "wrapper", "done"]) -> Sequence[str]:
        paths = sorted(self.folder.glob(f"*.{topic}"))
        return [line for path in paths for line in path.read_text("utf-8").splitlines()]

    def is_done(self, rank: int) -> bool:
        return (self.folder / f"{rank}.done").exists()

    def _save(self, name: str, content: object) -> None:
        # A rank may be stopped at any time, and must leave no half of a file.
        unfinished = self.folder / f"{name}.part"
        torch.save(content, unfinished)
        unfinished.rename(self.folder / name)


def _load(path: Path) -> Any:
    return torch.load(path, mmap=True, weights_only=False)
