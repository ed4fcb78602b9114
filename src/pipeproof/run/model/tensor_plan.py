"""A tensor-parallel plan, held against a model and its trace."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.modes import Modes
from pipeproof.lower.parallel.layout import ParallelLayer
from pipeproof.run.model.task import Colwise, Rowwise, TensorParallel
from pipeproof.run.model.trace import Call, Event

SEQUENCE_DIM = 1


@dataclass(frozen=True)
class Slicing:
    """How a parameter is cut. A rank's slice is laid out as nn.Linear has it."""

    dim: int
    parts: int = 1
    transposed: bool = False  # the whole is stored as (inputs, outputs), as in GPT-2's Conv1D

    def slice(self, whole: Tensor, rank: int, ranks: int) -> Tensor:
        parts = (whole.T if self.transposed else whole).chunk(self.parts, self.dim)
        return torch.cat([part.chunk(ranks, self.dim)[rank] for part in parts], self.dim)

    def join(self, slices: Sequence[Tensor]) -> Tensor:
        parts = zip(*(piece.chunk(self.parts, self.dim) for piece in slices), strict=True)
        whole = torch.cat([piece for part in parts for piece in part], self.dim)
        return whole.T.contiguous() if self.transposed else whole


@dataclass(frozen=True)
class TensorPlan:
    """The plan with its patterns resolved. It is empty without tensor parallelism."""

    ranks: int = 1
    styles: Mapping[str, Colwise | Rowwise] = field(default_factory=dict)
    slicings: Mapping[str, Slicing] = field(default_factory=dict)
    divided: Sequence[tuple[str, str]] = ()  # a module and its attribute
    sequence: tuple[str, str] | None = None


@dataclass
class TensorTraffic:
    """What the plan means for one trace."""

    layers: list[list[ParallelLayer]] = field(default_factory=list)  # by call
    unfinished: list[str | None] = field(default_factory=list)  # a colwise layer open after it
    cut_values: set[int] = field(default_factory=set)  # hold only a part of the sequence
    partial: set[str] = field(default_factory=set)  # parameters that see only such parts


def is_conv1d(module: nn.Module) -> bool:
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def resolve(plan: TensorParallel | None, model: nn.Module, modes: Modes) -> TensorPlan:
    ranks = modes.tp
    if ranks == 1:
        return TensorPlan()
    if not isinstance(plan, TensorParallel) or not plan.layers:
        raise InputError("--tp needs a plan: give the task `tensor_parallel=TensorParallel(...)`")
    if plan.heads is not None and plan.heads % ranks:
        raise InputError(
            f"the model's {plan.heads} attention heads are not divisible by --tp {ranks}"
        )
    modules = dict(model.named_modules())
    styles = {
        name: style
        for pattern, style in plan.layers.items()
        for name in _matching(pattern, modules)
    }
    slicings = {
        f"{name}.{parameter}": slicing
        for name, style in styles.items()
        for parameter, slicing in _slicings(name, modules[name], style, ranks).items()
    }
    _require_untied(model, styles)
    return TensorPlan(
        ranks,
        styles,
        slicings,
        [pair for pattern in plan.divide for pair in _divided(pattern, modules, ranks)],
        _sequence(plan, modules) if modes.sequence_parallel else None,
    )


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    shape = re.compile(re.escape(pattern).replace(r"\*", "[^.]*"))
    found = [name for name in names if name and shape.fullmatch(name)]
    if not found:
        raise unknown_name("layer in the tensor-parallel plan:", pattern, filter(None, names))
    return found


def _slicings(name: str, module: nn.Module, style: object, ranks: int) -> dict[str, Slicing]:
    if not isinstance(style, Colwise | Rowwise):
        raise InputError(f"the plan for {name} must be Colwise() or Rowwise(), not {style!r}")
    transposed = is_conv1d(module)
    if not transposed and not isinstance(module, nn.Linear):
        raise InputError(f"{name} is a {type(module).__name__}; only linear layers can be cut")
    outputs, inputs = module.get_parameter("weight").shape[:: -1 if transposed else 1]
    colwise = isinstance(style, Colwise)
    length, parts = (outputs, style.parts) if isinstance(style, Colwise) else (inputs, 1)
    if parts < 1 or length % (parts * ranks):
        share = f" in {parts} parts" if parts != 1 else ""
        raise InputError(
            f"the {length} {'outputs' if colwise else 'inputs'} of {name}{share} are not "
            f"divisible by --tp {ranks}"
        )
    if not colwise:
        return {"weight": Slicing(1, 1, transposed)}
    return {"weight": Slicing(0, parts, transposed), "bias": Slicing(0, parts)}


def _require_untied(model: nn.Module, styled: Iterable[str]) -> None:
    names: dict[nn.Parameter, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    for layer in styled:
        for parameter in model.get_submodule(layer).parameters():
            if len(names[parameter]) > 1:
                raise InputError(
                    f"{' and '.join(names[parameter])} are tied, so {layer} cannot be cut; "
                    "leave it out of the tensor-parallel plan"
                )


def _divided(pattern: str, modules: Mapping[str, nn.Module], ranks: int) -> list[tuple[str, str]]:
    layers, _, attribute = pattern.rpartition(".")
    names = _matching(layers, modules)
    for name in names:
        count = getattr(modules[name], attribute, None)
        if not isinstance(count, int) or count % ranks:
            raise InputError(f"{name}.{attribute} is {count!r}, not divisible by --tp {ranks}")
    return [(name, attribute) for name in names]


def _sequence(plan: TensorParallel, modules: Mapping[str, nn.Module]) -> tuple[str, str]:
    if plan.sequence is None or len(plan.sequence) != 2:
        raise InputError(
            "--sequence-parallel needs `sequence=(first, last)` in the tensor-parallel plan: "
            "the layers between which the sequence is cut"
        )
    for name in plan.sequence:
        if name not in modules:
            raise unknown_name("layer in the tensor-parallel plan:", name, filter(None, modules))
    return plan.sequence


def traffic_of(plan: TensorPlan, calls: Sequence[Call]) -> TensorTraffic:
    walk = _Walk(plan)
    for call in calls:
        walk.through(call)
    if walk.unfinished:
        raise InputError(f"no Rowwise layer follows {walk.unfinished}, so its output stays cut")
    if plan.sequence and walk.ends != ["scatter", "gather"]:
        first, last = plan.sequence
        raise InputError(
            f"for --sequence-parallel, {first} and then {last} must each run once, "
            "with no stage ending inside either"
        )
    return walk.traffic


class _Walk:
    def __init__(self, plan: TensorPlan) -> None:
        self.plan = plan
        self.traffic = TensorTraffic()
        self.unfinished: str | None = None
        self.ends: list[str] = []
        self.length = 0  # of the sequence while it is cut

    def through(self, call: Call) -> None:
        traffic, was_cut = self.traffic, bool(self.length)
        traffic.layers.append([layer for event in call.events if (layer := self._at(event))])
        traffic.unfinished.append(self.unfinished)
        follows = not was_cut or any(value.number in traffic.cut_values for value in call.inputs)
        if self.length and follows:
            traffic.cut_values.update(
                value.number
                for value in call.results
                if value.shape[SEQUENCE_DIM : SEQUENCE_DIM + 1] == (self.length,)
            )

    def _at(self, event: Event) -> ParallelLayer | None:
        plan, name, cut = self.plan, event.name, bool(self.length)
        style = plan.styles.get(name)
        if event.what == "use":
            if (cut or self.unfinished) and name.rpartition(".")[0] not in plan.styles:
                self.traffic.partial.add(name)
        elif event.what == "enter" and isinstance(style, Colwise):
            self.unfinished = name
            return ParallelLayer(name, "colwise", cut, event.needs_gradient)
        elif event.what == "leave" and isinstance(style, Rowwise):
            if not self.unfinished:
                raise InputError(f"no Colwise layer comes before {name}, so its input is not cut")
            self.unfinished = None
            return ParallelLayer(name, "rowwise", cut, event.needs_gradient)
        elif plan.sequence and (event.what, name) == ("leave", plan.sequence[0]):
            self._require_divisible(event)
            self.length = event.shape[SEQUENCE_DIM]
            self.ends.append("scatter")
            return ParallelLayer(name, "scatter", True, event.needs_gradient)
        elif plan.sequence and (event.what, name) == ("enter", plan.sequence[1]):
            self._require_divisible(event)
            self.length = 0
            self.ends.append("gather")
            return ParallelLayer(name, "gather", True, event.needs_gradient)
        return None

    def _require_divisible(self, event: Event) -> None:
        if len(event.shape) <= SEQUENCE_DIM:
            raise InputError(
                f"for --sequence-parallel, {event.name} must take and return one tensor, "
                "with the sequence as dimension 1"
            )
        if event.shape[SEQUENCE_DIM] % self.plan.ranks:
            raise InputError(
                f"the sequence length, {event.shape[SEQUENCE_DIM]}, is not divisible by "
                f"--tp {self.plan.ranks}"
            )
