"""Split specs: from layer names to the calls at which each stage begins."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.lower.parallel.layout import even_shares
from pipeproof.run.model.task import Even, Split, SplitPoint
from pipeproof.run.model.trace import Call


@dataclass(frozen=True)
class Cut:
    layer: str
    point: SplitPoint

    def __str__(self) -> str:
        return f"the {self.point.name} of {self.layer}"


def parse_split(words: Sequence[str]) -> Split:
    """Reads the values of `--split`."""
    cuts: dict[str, SplitPoint] = {}
    for word in words:
        name, _, point = word.rpartition(":")
        if point.lower() == "even":
            if len(words) > 1:
                raise InputError(f"--split {word} makes all the cuts, so it must stand alone")
            return Even(name)
        if not name or point.upper() not in SplitPoint.__members__:
            raise InputError(
                f"--split takes LAYER:beginning, LAYER:end or PREFIX:even, not {quoted(word)}"
            )
        if name in cuts:
            raise InputError(f"--split names {quoted(name)} twice; cut at its neighbour instead")
        cuts[name] = SplitPoint[point.upper()]
    return cuts


def within(name: str, layer: str) -> bool:
    """By whole components, so that `attn_norm` is not within `attn`."""
    return name == layer or name.startswith(layer + ".")


def cuts_of(split: Split, model: nn.Module, stages: int) -> list[Cut]:
    layers = dict(model.named_modules())
    if isinstance(split, Even):
        if split.prefix not in layers:
            raise unknown_name("layer in the split:", str(split.prefix), filter(None, layers))
        prefix = f"{split.prefix}." if split.prefix else ""
        children = [prefix + name for name, _ in layers[split.prefix].named_children()]
        if len(children) < stages:
            raise InputError(
                f"{split.prefix or 'the network'} has {len(children)} layers, so one of {stages} "
                "stages would be empty"
            )
        shares = even_shares(len(children), stages)
        return [Cut(children[share[0]], SplitPoint.BEGINNING) for share in shares[1:]]
    if not hasattr(split, "items"):
        raise InputError("a split is Even(prefix), or a dict from layer names to BEGINNING or END")
    for name, point in split.items():
        if not name or name not in layers:
            raise unknown_name("layer in the split:", str(name), filter(None, layers))
        if str(point).upper() not in SplitPoint.__members__:
            raise InputError(f"the split at {name} must be BEGINNING or END, not {point!r}")
    return [Cut(name, SplitPoint[str(point).upper()]) for name, point in split.items()]


def enclosing(layers: Sequence[str]) -> set[str]:
    """The modules that have one of these inside them. The model itself always counts as one."""
    paths = [layer.split(".") for layer in layers]
    return {"", *(".".join(path[:depth]) for path in paths for depth in range(len(path)))}


def stage_starts(cuts: Sequence[Cut], calls: Sequence[Call], stages: int) -> list[int]:
    """For each stage, the number of its first call."""
    layers = [n for n, call in enumerate(calls) if call.function is None]
    placed = sorted(((_position(cut, calls), cut) for cut in cuts), key=lambda pair: pair[0])
    for start, cut in placed:
        if not layers or start <= layers[0]:
            raise InputError(f"no layer runs before {cut}, so the first stage would be empty")
        if start > layers[-1]:
            raise InputError(
                f"{cut.layer} is the last layer, so a cut at its END would leave an empty stage"
            )
    for (start, cut), (end, following) in pairwise(placed):
        if not any(start <= layer < end for layer in layers):
            raise InputError(
                f"no layer runs between {cut} and {following}, so that stage would be empty"
            )
    if len(cuts) + 1 != stages:
        raise InputError(
            f"the schedule has {stages} stages, but the split makes {len(cuts) + 1}; "
            f"give {stages - 1} cut{'s' * (stages != 2)} with --split, or PREFIX:even"
        )
    return [0, *(start for start, _ in placed)]


def _position(cut: Cut, calls: Sequence[Call]) -> int:
    inside = [n for n, call in enumerate(calls) if within(call.scope, cut.layer)]
    if not inside:
        raise InputError(f"the split names {cut.layer}, which the network never calls")
    return inside[0] if cut.point == SplitPoint.BEGINNING else inside[-1] + 1
