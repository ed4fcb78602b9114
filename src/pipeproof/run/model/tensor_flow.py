"""Follows a tensor-parallel plan through a trace: which tensors are cut, and what that asks for.

A rank holds a part of a tensor's features from a Colwise layer to its Rowwise one, and a part of
its sequence between the plan's two ends. Whatever is whole and meets such a part gets only a part
of its gradient on each rank. That is summed once in a step for a parameter that meets only parts,
and else in each backward, where the two meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pipeproof.core.errors import InputError
from pipeproof.lower.parallel.layout import ParallelLayer, Role
from pipeproof.run.model.functions import SEQUENCE_DIM
from pipeproof.run.model.randomness import draws_unsliced
from pipeproof.run.model.task import Colwise, Rowwise
from pipeproof.run.model.tensor_plan import TensorPlan
from pipeproof.run.model.trace import Call, Event, Operand, Site, Trace

_TAKE_SIZES = ("view", "reshape", "expand", "unflatten", "split", "narrow")


@dataclass(frozen=True)
class Part:
    """What a rank holds of a tensor."""

    features: str = ""  # the Colwise layer that cut them
    sequence: bool = False  # cut; with `features`, it was so before that layer gathered it
    sources: frozenset[str] = frozenset()  # of a whole one: the parameters and layers it is from

    @property
    def cut(self) -> bool:
        return bool(self.features) or self.sequence

    @property
    def cut_sequence(self) -> bool:
        return self.sequence and not self.features


@dataclass
class TensorTraffic:
    """What the plan means for one trace."""

    layers: list[list[ParallelLayer]] = field(default_factory=list)  # by call
    meetings: list[dict[Site, list[int]]] = field(default_factory=list)  # as each Call has them
    parts: dict[int, Part] = field(default_factory=dict)  # by Value
    partial: set[str] = field(default_factory=set)  # parameters that meet only parts
    whole: set[str] = field(default_factory=set)  # those that get their whole gradient
    roles: set[tuple[str, tuple[tuple[Role, bool], ...]]] = field(default_factory=set)  # by module
    doubts: list[str] = field(default_factory=list)  # what may come out wrong through no fault


class _NeedsWholeSequence(Exception):
    """Of the module that is named."""


def traffic_of(plan: TensorPlan, traced: Trace) -> TensorTraffic:
    if plan.ranks == 1:
        return TensorTraffic([[] for _ in traced.calls], [{} for _ in traced.calls])
    gathering: set[str] = set()
    mixed: set[str] = set()
    while True:
        try:
            traffic = _Walk(plan, gathering, mixed).through(traced)
        except _NeedsWholeSequence as needs:
            gathering.add(needs.args[0])
            continue
        if traffic.partial & traffic.whole <= mixed:
            return traffic
        mixed |= traffic.partial & traffic.whole


def require_one_treatment(traffics: Sequence[TensorTraffic]) -> None:
    """A rank sums a parameter's gradient or does not, and treats every call of a module alike."""
    partial = {name for traffic in traffics for name in traffic.partial}
    if both := partial & {name for traffic in traffics for name in traffic.whole}:
        raise InputError(
            f"with --tp, what comes from {min(both)} is whole on every rank, but also meets a "
            "tensor that is cut, so its gradient is neither whole nor a part; let the two meet "
            "inside a module, and not in place, or leave those layers out of the plan"
        )
    modules = sorted(name for name, _ in {role for traffic in traffics for role in traffic.roles})
    for name, following in pairwise(modules):
        if name == following:
            raise InputError(
                f"with --sequence-parallel, {name} gets a cut sequence in one call and a whole "
                "one in another; use two modules, or move the plan's `sequence`"
            )


@dataclass
class _Entered:
    name: str
    roles: list[tuple[Role, bool]] = field(default_factory=list)
    first: Part = Part()  # of its first tensor
    gathered: int | None = None  # the identity of that tensor, if it is whole only in here


class _Walk:
    """`gathering` names the modules that mix positions, and so gather the sequence themselves.

    `mixed` names the sources that meet parts, and also need their whole gradient.
    """

    def __init__(self, plan: TensorPlan, gathering: set[str], mixed: set[str]) -> None:
        self.plan, self.gathering, self.mixed = plan, gathering, mixed
        self.traffic = TensorTraffic()
        self.parts: dict[int, Part] = {}  # by identity
        self.entered: list[_Entered] = []
        self.ends: list[str] = []
        self.length = 0  # of the sequence

    def through(self, traced: Trace) -> TensorTraffic:
        for call in traced.calls:
            self.traffic.layers.append([])
            self.traffic.meetings.append({})
            for event in call.events:
                if event.what == "enter":
                    self._enter(event)
                elif event.what == "leave":
                    self._leave(event)
                elif not any(module.name in self.plan.styles for module in self.entered):
                    self._apply(event, call)
            self.traffic.parts |= {v.number: self.parts.get(v.identity, Part()) for v in call.made}
        if self.plan.sequence and self.ends != ["scatter", "gather"]:
            first, last = self.plan.sequence
            raise InputError(
                f"for --sequence-parallel, {first} and then {last} must each run once, "
                "with no stage ending inside either, and the second on what the first returns"
            )
        loss = self.traffic.parts[traced.loss.number]
        if loss.features:
            raise InputError(f"no Rowwise layer follows {loss.features}, so its output stays cut")
        self.traffic.whole |= loss.sources
        return self.traffic

    def _part(self, operand: Operand) -> Part:
        if operand.weight and operand.needs_gradient:
            return Part(sources=frozenset([operand.weight]))
        return self.parts.get(operand.identity, Part())

    def _enter(self, event: Event) -> None:
        name, plan = event.name, self.plan
        module = _Entered(name, first=self._part(event.given[0]) if event.given else Part())
        self.entered.append(module)
        last = plan.sequence is not None and name == plan.sequence[1]
        if module.first.cut_sequence and (last or name in self.gathering):
            self._exchange("gather", True, event.given[0])
            module.gathered = event.given[0].identity
            module.first = self.parts[module.gathered] = self._exchanged(name, event.given[0])
            self.ends += ["gather"] * last
        style = plan.styles.get(name)
        if isinstance(style, Colwise):
            if module.first.features:
                raise InputError(
                    f"no Rowwise layer comes between {module.first.features} and {name}, "
                    "so its input is cut already"
                )
            self.traffic.whole |= module.first.sources
            self._exchange("colwise", module.first.sequence, event.given[0])
        elif isinstance(style, Rowwise) and not module.first.features:
            raise InputError(f"no Colwise layer comes before {name}, so its input is not cut")

    def _leave(self, event: Event) -> None:
        name, plan, module = event.name, self.plan, self.entered[-1]
        style, result = plan.styles.get(name), next(iter(event.made), None)
        if module.gathered is not None:
            self.parts[module.gathered] = Part(sequence=True)
        if result and isinstance(style, Colwise):
            self.parts[result.identity] = Part(name, module.first.sequence)
        elif result and isinstance(style, Rowwise):
            cut = module.first.sequence and self._spans_sequence(result)
            self._exchange("rowwise", cut, result)
            whole = self._exchanged(name, result)
            self.parts[result.identity] = Part(sequence=True) if cut else whole
        if plan.sequence and name == plan.sequence[0]:
            self.length = self._length_of(name, result)
            self.ends.append("scatter")
            self._scatter(result)
        elif name in self.gathering and module.gathered is not None:
            if result and result.identity == module.gathered:
                self.parts[result.identity] = module.first
            self._scatter(result)
        if style or name in self.gathering:
            self.traffic.roles.add((name, tuple(module.roles)))
        self.entered.pop()

    def _apply(self, event: Event, call: Call) -> None:
        given = [(operand, self._part(operand)) for operand in event.given]
        cut = [part for _, part in given if part.cut]
        for operand in event.given:
            if operand.weight in self.plan.slicings and event.made:
                raise InputError(
                    f"{operand.weight} is also used outside its layer, so it cannot be cut; "
                    "leave that layer out of the tensor-parallel plan"
                )
        if any(part.cut_sequence for part in cut) and not self._stays_cut(event, given):
            raise self._mixes_positions(event, call)
        flows = any(operand.needs_gradient for operand in event.made)
        sources = [p.sources if flows and x.needs_gradient else frozenset() for x, p in given]
        part = Part(sources=frozenset().union(*sources))
        if cut:
            for number, own in enumerate(sources):
                self._meet(event, number, own)
            part = Part(cut[0].features, any(each.sequence for each in cut))
        if part.features and self._differs_on_a_part(event):
            where = self.entered[-1].name if self.entered else call.scope or "the network"
            self.traffic.doubts.append(
                f"{where} applies {event.name} to the cut output of {part.features}, which "
                "pipeproof cannot do on a part as it is done on the whole"
            )
        self.parts |= dict.fromkeys((operand.identity for operand in event.made), part)

    def _meet(self, event: Event, number: int, sources: frozenset[str]) -> None:
        written = event.given[number].identity in (operand.identity for operand in event.made)
        if event.site is None or written or self.mixed.isdisjoint(sources):
            self.traffic.partial |= sources
            return
        self.traffic.whole |= sources
        self.traffic.meetings[-1].setdefault(event.site, []).append(number)
        # As into a Colwise layer: nothing is exchanged on the way in, and a sum on the way back.
        name = f"{event.site.module}.{event.name}"
        self.traffic.layers[-1].append(ParallelLayer(name, "colwise", cut_sequence=False))

    def _differs_on_a_part(self, event: Event) -> bool:
        """Recorded code keeps the sizes that it read from the whole tensor."""
        fixes_sizes = not self.entered and event.name in _TAKE_SIZES
        return fixes_sizes or event.name == "register_hook" or draws_unsliced(event.name)

    def _stays_cut(self, event: Event, given: Sequence[tuple[Operand, Part]]) -> bool:
        if not event.by_position or not self._spans_sequence(event.made[0]):
            return False
        dimensions = len(event.made[0].shape)
        if event.name in ("linear", "layer_norm", "rms_norm"):
            return not any(part.cut for _, part in given[1:])
        for operand, part in given:
            at = SEQUENCE_DIM - dimensions + len(operand.shape)  # where broadcasting puts it
            if part.features or (at != SEQUENCE_DIM if part.cut else _varies(operand, at)):
                return False
        return True

    def _mixes_positions(self, event: Event, call: Call) -> Exception:
        for module in reversed(self.entered):
            if module.name not in self.gathering:
                return _NeedsWholeSequence(module.name)
        where = self.entered[0].name if self.entered else call.scope or "the network or its loss"
        return InputError(
            f"with --sequence-parallel, the code of {where} applies {event.name} to a cut "
            "sequence, and may need all of it; move that into a module that takes the sequence "
            "first, or choose a `sequence` that leaves it out"
        )

    def _scatter(self, result: Operand | None) -> None:
        if result and not self._part(result).cut and self._spans_sequence(result):
            self.traffic.whole |= self._part(result).sources
            self._exchange("scatter", True, result)
            self.parts[result.identity] = Part(sequence=True)

    def _exchange(self, role: Role, cut_sequence: bool, operand: Operand) -> None:
        module = self.entered[-1]
        module.roles.append((role, cut_sequence))
        layer = ParallelLayer(module.name, role, cut_sequence, operand.needs_gradient)
        self.traffic.layers[-1].append(layer)

    def _exchanged(self, layer: str, operand: Operand) -> Part:
        """The backward of a collective takes its result's gradient to be whole."""
        sources = frozenset([layer] * operand.needs_gradient)
        self.traffic.whole |= sources
        return Part(sources=sources)

    def _spans_sequence(self, operand: Operand) -> bool:
        return operand.shape[SEQUENCE_DIM : SEQUENCE_DIM + 1] == (self.length,)

    def _length_of(self, name: str, result: Operand | None) -> int:
        if result is None or len(result.shape) <= SEQUENCE_DIM:
            raise InputError(
                f"for --sequence-parallel, {name} must return a tensor with the sequence as "
                "dimension 1"
            )
        length = result.shape[SEQUENCE_DIM]
        if length % self.plan.ranks:
            raise InputError(
                f"the sequence length, {length}, is not divisible by --tp {self.plan.ranks}"
            )
        return length


def _varies(operand: Operand, dim: int) -> bool:
    return dim >= 0 and operand.shape[dim] > 1
