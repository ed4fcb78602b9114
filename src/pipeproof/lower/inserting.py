"""Adding rows to a plan, and taking rows out."""

from dataclasses import dataclass, replace

import numpy as np

from pipeproof.core.columns import Actions, Flags, Ints, starts_of, where
from pipeproof.core.plan import Plan


@dataclass(frozen=True, eq=False)
class Inserted:
    actions: Actions
    rank: Ints
    key: Ints  # sorts it among its rank's rows
    cause: Ints  # the row that it is there for, whose place in the file it takes


def arranged(plan: Plan, keys: Ints, *groups: Inserted) -> tuple[Plan, Ints]:
    """Old and new rows, sorted by key on each rank, and the old row behind each."""
    parts = (Inserted(plan.actions, plan.rank, keys, where(np.ones(len(keys), bool))), *groups)
    rank = np.concatenate([part.rank for part in parts])
    key = np.concatenate([part.key for part in parts], dtype=np.int64)
    order = np.argsort(rank * (key.max(initial=0) + np.int64(1)) + key, kind="stable")
    cause = np.concatenate([part.cause for part in parts])[order]
    old = order < len(keys)
    actions = Actions(
        np.concatenate([part.actions.kind for part in parts])[order],
        np.concatenate([part.actions.stage for part in parts])[order],
        np.concatenate([part.actions.microbatch for part in parts])[order],
    )
    return replace(
        plan,
        rank_start=starts_of(np.bincount(rank, minlength=plan.ranks)),
        actions=actions,
        joined=plan.joined[cause] & old,
        batched=plan.batched[cause] & old,
        places=plan.places.take(cause) if plan.places else None,
    ), cause


def without(plan: Plan, dropped: Flags) -> Plan:
    if not dropped.any():
        return plan
    kept = where(~dropped)
    joined = plan.joined[kept]
    if joined.any():
        cell = np.cumsum(~plan.joined)[kept]
        joined &= np.diff(cell, prepend=0) == 0
    return replace(
        plan,
        rank_start=np.searchsorted(kept, plan.rank_start).astype(np.int32),
        actions=plan.actions.take(kept),
        joined=joined,
        batched=plan.batched[kept],
        places=plan.places.take(kept) if plan.places else None,
    )
