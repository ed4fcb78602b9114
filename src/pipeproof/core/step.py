"""A training step for any number of parameters, as a few families of operations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

from pipeproof.core.op_lists import OpList, PaddleOp

Setting = Mapping[str, object]


@dataclass(frozen=True)
class Var:
    """A variable: the only one of its name, or one for each parameter."""

    name: str
    shift: int | None = None  # its number, less that of the operation's parameter
    of: Literal["end", "owned"] | None = None  # the one past the last parameter, or all owned ones

    def names(self, parameter: int, parameters: int, owned: Sequence[int]) -> list[str]:
        if self.of is not None:
            numbers = owned if self.of == "owned" else [parameters]
            return [f"{self.name}{number}" for number in numbers]
        return [self.name if self.shift is None else f"{self.name}{parameter + self.shift}"]


@dataclass(frozen=True)
class Family:
    """One operation of a phase, repeated for each parameter if the phase is."""

    name: str
    type: str
    inputs: Mapping[str, Var]
    outputs: Mapping[str, Var]
    scope: str = ""
    ring: int | None = None
    rooted: bool = False  # at the parameter's owner
    owner_only: bool = False
    when: Mapping[str, Sequence[object]] = field(default_factory=dict)  # switch -> its values

    def is_in(self, setting: Setting) -> bool:
        return all(setting[switch] in values for switch, values in self.when.items())


@dataclass(frozen=True)
class Phase:
    families: Sequence[Family]
    parameters: Literal["once", "ascending", "descending"] = "once"


@dataclass(frozen=True)
class Step:
    switches: Mapping[str, Sequence[object]]
    phases: Sequence[Phase]

    def settings(self) -> Iterator[Setting]:
        for values in product(*self.switches.values()):
            yield dict(zip(self.switches, values, strict=True))

    def instances(
        self, setting: Setting, owners: Sequence[int], rank: int
    ) -> Iterator[tuple[Family, int]]:
        """A rank's operations in listed order, each as its family and its parameter."""
        for phase in self.phases:
            numbers = range(1 if phase.parameters == "once" else len(owners))
            for parameter in reversed(numbers) if phase.parameters == "descending" else numbers:
                for family in phase.families:
                    if family.is_in(setting) and (
                        not family.owner_only or owners[parameter] == rank
                    ):
                        yield family, parameter

    def op_list(self, setting: Setting, owners: Sequence[int], rank: int, ranks: int) -> OpList:
        """`owners` holds the rank that owns each parameter."""
        owned = [parameter for parameter, owner in enumerate(owners) if owner == rank]

        def slots(variables: Mapping[str, Var], parameter: int) -> dict[str, list[str]]:
            return {s: var.names(parameter, len(owners), owned) for s, var in variables.items()}

        ops = tuple(
            PaddleOp(
                family.type,
                slots(family.inputs, parameter),
                slots(family.outputs, parameter),
                scope=family.scope,
                ring=family.ring,
                root=owners[parameter] if family.rooted else None,
                rank=rank,
            )
            for family, parameter in self.instances(setting, owners, rank)
        )
        rings = {op.ring: tuple(range(ranks)) for op in ops if op.ring is not None}
        return OpList(rank, ops, rings)
