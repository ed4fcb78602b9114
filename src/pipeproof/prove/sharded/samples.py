"""Small concrete steps, on which examples are found and counterexamples confirmed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from pipeproof.core.op_lists import NOP, OpList
from pipeproof.core.passes import Pass
from pipeproof.core.program import Program
from pipeproof.core.step import Family, Setting, Step
from pipeproof.races.graph import RankGraph, rank_graphs
from pipeproof.repair.rules import apply_pass
from pipeproof.sources.paddle_ops import program_of

RANKS = 2  # a rank sees only whether it owns a parameter, so rank 0 of two shows every case
MOST_PARAMETERS = 3
NO_PASS = Pass("none", ())


@dataclass(frozen=True, eq=False)
class Sample:
    step: Step
    setting: Setting
    owners: Sequence[int]
    model: Pass

    def __str__(self) -> str:
        switches = ", ".join(f"{switch}={value}" for switch, value in self.setting.items())
        return f"{switches}, parameters owned by ranks {list(self.owners)}"

    @cached_property
    def before(self) -> list[OpList]:
        return [self.step.op_list(self.setting, self.owners, r, RANKS) for r in range(RANKS)]

    @cached_property
    def after(self) -> list[OpList]:
        return [apply_pass(self.model, op_list) for op_list in self.before]

    @cached_property
    def program(self) -> Program:
        return program_of(self.after)

    @cached_property
    def graph(self) -> RankGraph:
        """Of rank 0, under `any`."""
        return rank_graphs(self.program, "any")[0]

    @cached_property
    def operations(self) -> dict[int, tuple[Family, int]]:
        """Rank 0's own operations, by their position after the pass."""
        positions = (n for n, op in enumerate(self.after[0].ops) if op.type != NOP)
        instances = self.step.instances(self.setting, self.owners, 0)
        return dict(zip(positions, instances, strict=True))

    def name_of(self, position: int) -> str:
        family, parameter = self.operations[position]
        repeated = any(family in p.families and p.parameters != "once" for p in self.step.phases)
        return f"the {family.name}" + f" of parameter {parameter}" * repeated


def samples(step: Step, model: Pass, most: int = MOST_PARAMETERS) -> Iterator[Sample]:
    """Smallest first."""
    for parameters in range(1, most + 1):
        for setting, owners in product(step.settings(), product(range(RANKS), repeat=parameters)):
            yield Sample(step, setting, owners, model)
