"""A tensor-parallel plan, held against a model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from pipeproof.core.errors import InputError, unknown_name
from pipeproof.core.modes import Modes
from pipeproof.run.model.task import Colwise, Rowwise, TensorParallel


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
    unmatched: Sequence[str] = ()  # patterns that name no layer of this model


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
            f"the network's {plan.heads} attention heads are not divisible by --tp {ranks}"
        )
    modules = dict(model.named_modules())
    # A family's plan names layers that only some of its models have, such as dense MLPs.
    unmatched = [pattern for pattern in plan.layers if not _named_by(pattern, modules)]
    if len(unmatched) == len(plan.layers):
        raise _unknown(unmatched[0], modules)
    styles = {
        name: style
        for pattern, style in plan.layers.items()
        for name in _named_by(pattern, modules)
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
        unmatched,
    )


def _named_by(pattern: str, names: Iterable[str]) -> list[str]:
    shape = re.compile(re.escape(pattern).replace(r"\*", "[^.]*"))
    return [name for name in names if name and shape.fullmatch(name)]


def _unknown(pattern: str, names: Iterable[str]) -> InputError:
    return unknown_name("layer in the tensor-parallel plan:", pattern, filter(None, names))


def _slicings(name: str, module: nn.Module, style: object, ranks: int) -> dict[str, Slicing]:
    if not isinstance(style, Colwise | Rowwise):
        raise InputError(f"the plan for {name} must be Colwise() or Rowwise(), not {style!r}")
    transposed = is_conv1d(module)
    if not transposed and not isinstance(module, nn.Linear):
        raise InputError(f"{name} is a {type(module).__name__}; only linear layers can be cut")
    if others := {key for key, _ in module.named_parameters()} - {"weight", "bias"}:
        raise InputError(f"{name} also has the parameter {min(others)}, so it cannot be cut")
    if transposed and (module._forward_hooks or module._forward_pre_hooks):
        raise InputError(f"{name} is a Conv1D with hooks, which cutting it would lose")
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
    names = _named_by(layers, modules)
    if not names:
        raise _unknown(layers, modules)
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
            raise _unknown(name, modules)
    return plan.sequence
