"""A schedule at one size: the order of actions on each rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeproof.core.actions import TRANSFERS, Action
from pipeproof.core.columns import NONE, Actions, Flags, Ints, Places, run_of_rows, starts_of
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Place, Size
from pipeproof.core.limits import MAX_ACTIVATIONS, MAX_RANKS, require_at_most

# A tuple of compute actions is an OVERLAP_F_B cell; a tuple of transfers is one batch.
Cell = Action | tuple[Action, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """Rows run rank by rank. The optimizer is not listed: lowering ends every rank with it."""

    rank_start: Ints
    actions: Actions
    joined: Flags  # the row shares a cell with the row before it
    batched: Flags  # the row is a transfer in a batch, perhaps a batch of one
    owners: Ints  # the rank of each stage; NONE for a stage that nobody runs
    microbatches: int
    places: Places | None = None

    @classmethod
    def from_columns(
        cls,
        rank_start: Ints,
        actions: Actions,
        *,
        joined: Flags | None = None,
        batched: Flags | None = None,
        places: Places | None = None,
        size: Size | None = None,
    ) -> "Plan":
        """Infer the stages' owners and, beyond what `size` promises, how much there is to do."""
        place = Place(places.files[0]) if places and places.files else None
        stages = max(int(actions.stage.max(initial=0)) + 1, size.pp * size.chunks if size else 1)
        last = int(actions.microbatch.max(initial=0))
        microbatches = max(last + 1, size.microbatches if size else 1)
        require_at_most(len(rank_start) - 1, MAX_RANKS, "the number of ranks", place)
        require_at_most(stages * microbatches, MAX_ACTIVATIONS, "stages x micro-batches", place)
        unset = np.zeros(len(actions), bool)
        return cls(
            rank_start,
            actions,
            unset if joined is None else joined,
            unset if batched is None else batched,
            _owners(run_of_rows(rank_start), actions, stages, places),
            microbatches,
            places,
        )

    @classmethod
    def from_cells(cls, ranks: Sequence[Sequence[Cell]], size: Size | None = None) -> "Plan":
        rows = [
            [
                (action, part > 0, isinstance(cell, tuple) and action.kind in TRANSFERS)
                for cell in cells
                for part, action in enumerate(cell if isinstance(cell, tuple) else (cell,))
            ]
            for cells in ranks
        ]
        flat = [row for rank in rows for row in rank]
        return cls.from_columns(
            starts_of(map(len, rows)),
            Actions.of([action for action, _, _ in flat]),
            joined=np.array([joined for _, joined, _ in flat], bool),
            batched=np.array([batched for _, _, batched in flat], bool),
            size=size,
        )

    @property
    def ranks(self) -> int:
        return len(self.rank_start) - 1

    @property
    def stages(self) -> int:
        return len(self.owners)

    @property
    def size(self) -> Size:
        return Size(self.ranks, self.microbatches, -(-self.stages // self.ranks))

    @cached_property
    def rank(self) -> Ints:
        return run_of_rows(self.rank_start)

    @cached_property
    def has_transfers(self) -> bool:
        return bool(self.actions.are(*TRANSFERS).any())

    def action(self, row: int) -> Action:
        action = self.actions.at(row)
        assert action is not None
        return action

    def place(self, row: int) -> Place | None:
        return self.places.at(row) if self.places else None

    def cells(self, rank: int) -> list[Cell]:
        """One rank's order as objects: the inverse of `from_cells`."""
        cells: list[Cell] = []
        for row in range(self.rank_start[rank], self.rank_start[rank + 1]):
            action = self.action(row)
            if self.joined[row]:
                last = cells.pop()
                cells.append((*last, action) if isinstance(last, tuple) else (last, action))
            else:
                cells.append((action,) if self.batched[row] else action)
        return cells


def _owners(rank: Ints, actions: Actions, stages: int, places: Places | None) -> Ints:
    owners = np.full(stages, NONE, np.int32)
    owners[actions.stage] = rank
    if (owners[actions.stage] == rank).all():
        return owners
    # Most of a stage's actions are in the right row, so the few others are the ones to point at.
    stage = int(actions.stage[np.argmax(owners[actions.stage] != rank)])
    rows = np.flatnonzero(actions.stage == stage)
    owner = int(np.bincount(rank[rows]).argmax())
    stray = int(rows[rank[rows] != owner][0])
    raise InputError(
        f"{actions.at(stray)} is on rank {rank[stray]}, but stage {stage} also runs on rank "
        f"{owner}; a stage belongs to one rank",
        places.at(stray) if places else None,
    )
