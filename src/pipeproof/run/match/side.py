"""One launch's parameters, each with the parts of the ranks' tensors that hold it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from math import prod

import torch
from torch import Tensor

from pipeproof.run.match.flat import Stretch, is_constant, stretches
from pipeproof.run.match.parts import Part, copies_from, layers_of, moved, span
from pipeproof.run.observe.notes import Holder, Note, Notebook, Shard, Slot, Weight, WeightKey


@dataclass(eq=False)
class Parameter:
    """What one rank has as one tensor, or one mesh as a DTensor. It may be a hand-cut shard."""

    names: tuple[str, ...]  # none for a tensor that only an optimizer has
    root: str
    chunk: int
    shape: tuple[int, ...]
    parts: list[Part] = field(default_factory=list)
    first: Tensor = field(default_factory=lambda: torch.empty(0))  # flattened
    gradient: Tensor = field(default_factory=lambda: torch.empty(0))  # in the first step
    is_guess: bool = False  # where a flat buffer or master copy holds it
    learns: bool = True

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def rank(self) -> int:
        return min(part.rank for part in self.parts)

    @property
    def is_trained(self) -> bool:
        return any(part.is_trained for part in self.parts)

    @property
    def label(self) -> str:
        name = self.names[0] if self.names else f"tensor {self.parts[0].holder} of the optimizer"
        return f"{name} {list(self.shape)} on rank {self.rank}"


@dataclass(frozen=True)
class Side:
    notebook: Notebook
    opening: Sequence[Note]  # each rank's first step
    parameters: Sequence[Parameter]  # rank after rank, in the order of their modules
    dtypes: frozenset[torch.dtype]


def side_of(notebook: Notebook, ranks: int) -> Side:
    notes = [notebook.read(rank, 0) for rank in range(ranks)]
    found: dict[object, Parameter] = {}
    for rank, note in enumerate(notes):
        _Rank(rank, note, found).gather(_idle(notebook, rank, note))
    parameters = [parameter for parameter in found.values() if parameter.parts and parameter.numel]
    for parameter in parameters:
        held = [part for part in parameter.parts if not part.is_trained] or parameter.parts
        trained = [part for part in parameter.parts if part.is_trained]
        parameter.first = _first_copy(held, parameter, lambda p: first_of(notes[p.rank], p.holder))
        parameter.gradient = _first_copy(trained, parameter, lambda p: gradient_of(notes, p))
    tensors = [t for n in notes for t in (*n.start.values(), *(s.first for s in n.slots.values()))]
    return Side(notebook, notes, parameters, frozenset(tensor.dtype for tensor in tensors))


def first_of(note: Note, holder: Holder) -> Tensor:
    return note.slots[holder].first if isinstance(holder, int) else note.start[holder]


def gradient_of(notes: Sequence[Note], part: Part, unclipped: bool = False) -> Tensor | None:
    def on(rank: int) -> Tensor | None:
        update = notes[rank].updates.get(part.holder)  # type: ignore[arg-type]
        if update is None:
            return None
        return update.unclipped if unclipped and update.unclipped is not None else update.gradient

    update = notes[part.rank].updates.get(part.holder)  # type: ignore[arg-type]
    if update is None or update.summed_over is None:
        return on(part.rank)
    ranks, share = update.summed_over
    terms = [term for rank in ranks if (term := on(rank)) is not None]
    return torch.stack(terms).to(torch.promote_types(terms[0].dtype, torch.float32)).sum(0) * share


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)


def digest(values: Tensor, dtype: torch.dtype) -> bytes:
    rounded = values.to(dtype).contiguous().flatten() + 0  # which makes -0 a 0
    return blake2b(rounded.view(torch.uint8).numpy().data, digest_size=16).digest()


def _first_copy(
    parts: Sequence[Part], parameter: Parameter, read: Callable[[Part], Tensor | None]
) -> Tensor:
    copies = copies_from(layers_of(parts, parameter.numel)[:1], parameter.numel, read)
    return copies[0].tensor if copies else torch.zeros(parameter.numel)


def _idle(notebook: Notebook, rank: int, first: Note) -> set[Holder]:
    """A rank may give the whole model to its optimizer, and run only its own stage."""
    notes = [first, *(notebook.read(rank, step) for step in range(1, notebook.steps(rank)))]
    moving = {slot for n in notes for slot, u in n.updates.items() if u.gradient is not None}
    busy = {key for slot in moving & first.slots.keys() for key in first.slots[slot].shares}
    idle: set[Holder] = {
        key for key, w in first.weights.items() if not (w.called or w.learns or key in busy)
    }
    return idle | {
        number
        for number, slot in first.slots.items()
        if number not in moving and idle.issuperset(slot.shares)
    }


class _Rank:
    def __init__(self, rank: int, note: Note, found: dict[object, Parameter]) -> None:
        self._rank, self._note, self._found = rank, note, found
        self._seen: Counter[object] = Counter()
        self._held: dict[WeightKey, tuple[Parameter, Part]] = {}
        self._claimed: set[WeightKey] = set()
        self._last = -1  # among the weights, the last that a master copy was found of

    def gather(self, idle: set[Holder]) -> None:
        note = self._note
        for key, weight in note.weights.items():
            if key not in idle:
                self._held[key] = self._add(key, weight, weight.shard, note.start[key])
        slots = {number: slot for number, slot in note.slots.items() if number not in idle}
        self._claimed = {key for slot in slots.values() for key in slot.shares}
        last_group = None
        for number, slot in slots.items():
            update = note.updates[number]
            if (group := (update.rate, update.settings)) != last_group:
                last_group, self._last = group, -1  # each group goes through the network anew
            links = self._shared(slot) or self._master(slot) or self._flat(number, slot)
            if not links:
                self._add(number, None, slot.shard, slot.first)
            for key, stretch in links.items():
                parameter, held = self._held[key]
                part = moved(
                    Part(self._rank, number, stretch.own, stretch.within), held.own, held.where
                )
                parameter.parts += [part] if part else []
                parameter.is_guess |= stretch.is_guess

    def _add(
        self, holder: Holder, weight: Weight | None, shard: Shard | None, values: Tensor
    ) -> tuple[Parameter, Part]:
        names = weight.names if weight else ()
        kind = (shard.mesh, names[:1], shard.shape) if shard else self._rank
        self._seen[kind] += 1
        shape = shard.shape if shard else tuple(values.shape)
        blank = Parameter(names, "", 0, shape)
        if weight:
            blank = replace(blank, root=weight.root, chunk=weight.chunk, learns=weight.learns)
        parameter = self._found.setdefault((kind, self._seen[kind]), blank)
        own = span(values.numel())
        parameter.parts.append(Part(self._rank, holder, own, shard.where if shard else own))
        return parameter, parameter.parts[-1]

    def _shared(self, slot: Slot) -> Mapping[WeightKey, Stretch]:
        links = {}
        for key in slot.shares.keys() & self._held.keys():
            offset = slot.shares[key]
            start = max(offset, 0)
            length = min(offset + self._note.start[key].numel(), slot.first.numel()) - start
            links[key] = Stretch(span(length, start), 0, span(length, start - offset), False)
        return links

    def _master(self, slot: Slot) -> Mapping[WeightKey, Stretch]:
        keys, start = list(self._held), self._note.start
        equal = [
            n
            for n, key in enumerate(keys)
            if key not in self._claimed and start[key].numel() == slot.first.numel()
            if self._held[key][0].learns
            and (slot.shard is None) == (self._note.weights[key].shard is None)
            if slot.first.flatten().to(start[key].dtype).equal(start[key].flatten())
        ]
        if not equal:
            return {}
        named = [n for n in equal if keys[n] == slot.master_of]
        chosen = named[0] if named else next((n for n in equal if n > self._last), equal[0])
        is_guess = is_constant(slot.first) and chosen != self._last + 1 and not named
        self._last = chosen
        self._claimed.add(keys[chosen])
        whole = span(slot.first.numel())
        return {keys[chosen]: Stretch(whole, 0, whole, is_guess)}

    def _flat(self, number: int, slot: Slot) -> Mapping[WeightKey, Stretch]:
        keys = [key for key in self._held if key not in self._claimed and self._held[key][0].learns]
        keys = [slot.master_of] if slot.master_of in keys else keys
        if slot.shard or not keys:
            return {}
        values = [self._note.start[key].flatten() for key in keys]
        dtype = coarsest(tensor.dtype for tensor in (slot.first, *values))
        flat, gradient = slot.first.flatten(), self._note.updates[number].gradient
        live = (flat != 0) if gradient is None else (flat != 0) | (gradient.flatten() != 0)
        found = stretches(flat.to(dtype), live, [each.to(dtype) for each in values]) or ()
        whole = [s for s in found if s.within == span(len(values[s.candidate]))]
        self._claimed.update(keys[stretch.candidate] for stretch in whole)
        return {keys[stretch.candidate]: stretch for stretch in found}
