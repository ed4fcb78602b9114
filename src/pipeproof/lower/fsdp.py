"""The FSDP actions that PyTorch inserts before it places transfers, which shift those places."""

from collections import Counter
from itertools import pairwise

import numpy as np

from pipeproof.core.actions import Kind
from pipeproof.core.columns import NONE, Actions, Ints, ints
from pipeproof.core.plan import Plan
from pipeproof.lower.inserting import Inserted, arranged

PREFETCHED_STAGES = 3


def with_fsdp_actions(plan: Plan) -> tuple[Plan, Ints]:
    """Also returns, for each new row, the row of `plan` that it is or that it is placed for."""
    found: list[tuple[int, Kind, int]] = []  # the row that it goes before, its kind, its stage
    ranks: list[int] = []
    stage, joined = plan.actions.stage.tolist(), plan.joined.tolist()
    ends_backward = plan.actions.are(Kind.B, Kind.W).tolist()
    for rank in range(plan.ranks):
        begin, end = plan.rank_start[rank : rank + 2].tolist()
        bounds = [row for row in range(begin, end) if not joined[row]] + [end]
        on_rank = _reductions(bounds, stage, ends_backward, plan.microbatches)
        on_rank += _prefetches(bounds, stage)
        found += on_rank
        ranks += [rank] * len(on_rank)
    before, rank_of = ints(row for row, _, _ in found), ints(ranks)
    actions = Actions(
        np.fromiter((kind for _, kind, _ in found), np.int8),
        ints(stage for _, _, stage in found),
        np.full(len(found), NONE, np.int32),
    )
    cause = np.minimum(before, plan.rank_start[rank_of + 1] - 1)
    own_keys = 2 * np.arange(len(plan.actions)) + 1
    return arranged(plan, own_keys, Inserted(actions, rank_of, 2 * before, cause))


def _reductions(
    bounds: list[int], stage: list[int], ends_backward: list[bool], microbatches: int
) -> list[tuple[int, Kind, int]]:
    """A stage's gradients are reduced right after the cell that completes them."""
    done: Counter[int] = Counter()
    found = []
    for begin, end in pairwise(bounds):
        for row in range(begin, end):
            if ends_backward[row]:
                done[stage[row]] += 1
                if done[stage[row]] == microbatches:
                    found.append((end, Kind.REDUCE_GRAD, stage[row]))
    return found


def _prefetches(bounds: list[int], stage: list[int]) -> list[tuple[int, Kind, int]]:
    """Before each cell, exactly the next few stages to compute are unsharded."""
    found = []
    unsharded: set[int] = set()  # a set, since PyTorch reshards in a set's order
    for row, wanted in zip(bounds, [*_upcoming_stages(bounds, stage), {}], strict=True):
        if wanted.keys() != unsharded:
            for leaving in [s for s in unsharded if s not in wanted]:
                unsharded.remove(leaving)
                found.append((row, Kind.RESHARD, leaving))
            for coming in [s for s in wanted if s not in unsharded]:
                unsharded.add(coming)
                found.append((row, Kind.UNSHARD, coming))
    return found


def _upcoming_stages(bounds: list[int], stage: list[int]) -> list[dict[int, int]]:
    """For each cell, the next stages to compute, each with the cell in which it comes up."""
    upcoming: dict[int, int] = {}
    result = []
    for cell in reversed(range(len(bounds) - 1)):
        nearer = dict.fromkeys(stage[bounds[cell] : bounds[cell + 1]], cell)
        last_cell = cell
        for later, its_cell in upcoming.items():
            if later not in nearer:
                # An overlapped cell is taken whole, even past the limit.
                if len(nearer) >= PREFETCHED_STAGES and its_cell != last_cell:
                    break
                nearer[later] = last_cell = its_cell
        upcoming = nearer
        result.append(upcoming)
    return result[::-1]
