"""Which action of a schedule feeds which."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeproof.core.actions import PEER_OFFSET, Kind
from pipeproof.core.columns import NONE, Actions, Ints, where
from pipeproof.core.plan import Plan

BACKWARD = (Kind.B, Kind.I)

# The stage that a compute action takes its input from, relative to its own.
_INPUT_OFFSET = {Kind.F: -1, Kind.B: 1, Kind.I: 1}


def by_kind(kind: Ints, values: dict[Kind, int], default: int = 0) -> Ints:
    table = np.full(len(Kind) + 1, default, np.int8)  # the last entry serves NONE
    table[list(values)] = list(values.values())
    return table.take(kind)


@dataclass(frozen=True, eq=False)
class Finder:
    """Finds actions by stage and micro-batch."""

    actions: Actions
    stages: int
    microbatches: int

    @classmethod
    def of(cls, actions: Actions) -> Self:
        stages, last = actions.stage.max(initial=0), actions.microbatch.max(initial=0)
        return cls(actions, int(stages) + 1, int(last) + 1)

    def table(self, *kinds: Kind) -> Ints:
        """[stage, micro-batch] holds the first row of these kinds, or NONE."""
        rows = where(self.actions.are(*kinds))[::-1]
        table = np.full(self.stages * self.microbatches, NONE, np.int32)
        table[self.actions.stage[rows] * self.microbatches + self.actions.microbatch[rows]] = rows
        return table.reshape(self.stages, self.microbatches)

    def find(self, kinds: tuple[Kind, ...], stage: Ints, microbatch: Ints) -> Ints:
        """The first row of these kinds for each stage and micro-batch, or NONE."""
        inside = (stage >= 0) & (stage < self.stages) & (microbatch < self.microbatches)
        found = self.table(*kinds).take(stage * self.microbatches + microbatch, mode="clip")
        return np.where(inside, found, NONE)


def producers(plan: Plan) -> Ints:
    """For each F, B and I, the row that makes its input on the neighbouring stage, or NONE."""
    actions, finder = plan.actions, Finder.of(plan.actions)
    rows = np.full(len(actions), NONE, np.int32)
    for kinds in ((Kind.F,), BACKWARD):
        wanted = where(actions.are(*kinds))
        stage = actions.stage[wanted] + _INPUT_OFFSET[kinds[0]]
        rows[wanted] = finder.find(kinds, stage, actions.microbatch[wanted])
    return rows


def input_ranks(plan: Plan) -> Ints:
    """For each F, B and I, the other rank that its input comes from, or NONE."""
    return _other_rank(plan, by_kind(plan.actions.kind, _INPUT_OFFSET))


def output_ranks(plan: Plan) -> Ints:
    """For each F, B and I, the other rank that its output goes to, or NONE."""
    return _other_rank(plan, -by_kind(plan.actions.kind, _INPUT_OFFSET))


def peer_ranks(plan: Plan) -> Ints:
    """For each transfer, the other rank at its far end, or NONE."""
    return _other_rank(plan, by_kind(plan.actions.kind, PEER_OFFSET))


def _other_rank(plan: Plan, offset: Ints) -> Ints:
    owners = np.append(plan.owners, np.int32(NONE))  # serves both the stage -1 and the one too many
    other = owners.take(plan.actions.stage + offset)
    return np.where(other == plan.rank, NONE, other)
