"""Random seeds: ours never collide, and Paddle's do."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import z3

from pipeproof.core import seeds
from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Fault
from pipeproof.core.theorem import Theorem
from pipeproof.formulas.deadline import Deadline
from pipeproof.prove.arithmetic import example_of, undecided

PADDLE_MESH_OFFSET = 173
PADDLE_AXIS_OFFSETS = (11, 23, 37, 73)


def keys_are_distinct(seconds: float, formula: Callable[..., Any] = seeds.key_formula) -> Theorem:
    limits = {
        "step": seeds.MAX_STEPS,
        "microbatch": seeds.MAX_MICROBATCHES,
        "layer": seeds.MAX_LAYERS,
    }
    theorem = Theorem(
        "mask-keys-distinct",
        "Under one base seed and name, no two masks have keys that agree in the low 32 bits, "
        "which are all that torch's CPU generator uses.",
        "ok",
        f"every base seed and name, and up to {seeds.MAX_STEPS:,} steps, "
        f"{seeds.MAX_MICROBATCHES:,} micro-batches and {seeds.MAX_LAYERS:,} layers",
        assumptions=(
            "A run beyond these bounds is refused.",
            "Masks under different base seeds or names may share a key.",
        ),
        obligations=1,
    )
    origin = z3.Int("origin")
    masks = [[z3.Int(f"{field}{which}") for field in limits] for which in (1, 2)]
    first, second = (formula(origin, *mask) % seeds.GENERATOR_SEEDS for mask in masks)
    collision = [
        *(
            z3.And(x >= 0, x < n)
            for mask in masks
            for x, n in zip(mask, limits.values(), strict=True)
        ),
        z3.Or([a != b for a, b in zip(*masks, strict=True)]),
        first == second,
    ]
    try:
        found = example_of(collision, Deadline.after(seconds))
    except Undecided as why:
        return undecided(theorem, why)
    if found is None:
        return theorem
    one, other = (tuple(_integers(found, mask)) for mask in masks)
    message = f"the masks of (step, micro-batch, layer) {one} and {other} have the same key"
    return replace(theorem, verdict="fault", faults=(Fault("numerics", message),))


def paddle_seed(base: Any, mesh_id: Any, coordinates: Sequence[Any]) -> Any:
    """Of one rank, on ints or z3 terms. The coordinate of a replicated axis counts as -1."""
    along_axes = zip(PADDLE_AXIS_OFFSETS, coordinates, strict=False)
    return base + PADDLE_MESH_OFFSET * (mesh_id + 1) + sum(k * (c + 1) for k, c in along_axes)


def paddle_seeds_are_distinct(seconds: float) -> Theorem:
    theorem = Theorem(
        "paddle-seeds-distinct",
        "Paddle gives different seeds to ranks that hold different shards of a tensor.",
        "ok",
        "all meshes of up to 4 axes, which is as many as Paddle accepts",
        assumptions=(
            "A rank's seed is base + 173 (mesh id + 1) + the sum, over the sharded axes i, of "
            "(11, 23, 37, 73)[i] x (coordinate + 1).",
        ),
    )
    try:
        collision, queries = smallest_paddle_collision(len(PADDLE_AXIS_OFFSETS), seconds)
    except Undecided as why:
        return undecided(theorem, why)
    if collision is None:
        return replace(theorem, obligations=queries)
    mesh, ranks = collision
    seed, again = (paddle_seed(0, 0, np.unravel_index(rank, mesh)) for rank in ranks)
    if seed != again:
        return undecided(theorem, "the solver's collision did not replay")
    message = (
        f"ranks {ranks[0]} and {ranks[1]} of mesh {list(mesh)} both get the seed base + {seed}, "
        "and so the same dropout masks"
    )
    return replace(
        theorem,
        verdict="fault",
        obligations=queries,
        evidence=(f"No mesh of fewer than {math.prod(mesh)} ranks has a collision.",),
        faults=(Fault("numerics", message, ranks=ranks),),
    )


Collision = tuple[tuple[int, ...], tuple[int, ...]]  # a mesh's shape, and two of its ranks


def smallest_paddle_collision(axes: int, seconds: float) -> tuple[Collision | None, int]:
    """On the mesh of fewest ranks, and how many queries that took.

    All axes are sharded: a replicated one adds ranks and changes no seed, like one of size 1.
    """
    deadline = Deadline.after(seconds)
    base, mesh_id = z3.Ints("base mesh_id")
    shape, first, second = (z3.IntVector(name, axes) for name in ("shape", "first", "second"))
    collide = [
        *(z3.And(c >= 0, c < n) for at in (first, second) for c, n in zip(at, shape, strict=True)),
        z3.Or([a != b for a, b in zip(first, second, strict=True)]),
        paddle_seed(base, mesh_id, first) == paddle_seed(base, mesh_id, second),
    ]
    if example_of(collide, deadline) is None:
        return None, 1
    smallest, limit, queries = None, 2, 1
    while True:  # the limit doubles up to a collision, and then creeps below it
        queries += 1
        found = example_of([*collide, _product_at_most(shape, limit)], deadline)
        if found is not None:
            mesh = tuple(_integers(found, shape))
            pair = (int(np.ravel_multi_index(_integers(found, at), mesh)) for at in (first, second))
            smallest, limit = (mesh, tuple(sorted(pair))), math.prod(mesh) - 1
        elif smallest:
            return smallest, queries
        else:
            limit *= 2


def _product_at_most(factors: Sequence[z3.ArithRef], limit: int) -> z3.BoolRef:
    """For factors of at least 1, in linear arithmetic: one case for each quotient."""
    if len(factors) == 1:
        return factors[0] <= limit
    largest_by_quotient = {limit // factor: factor for factor in range(1, limit + 1)}
    return z3.Or(
        [
            z3.And(factors[0] <= factor, _product_at_most(factors[1:], quotient))
            for quotient, factor in largest_by_quotient.items()
        ]
    )


def _integers(found: z3.ModelRef, terms: Sequence[z3.ArithRef]) -> list[int]:
    return [found.eval(term, model_completion=True).as_long() for term in terms]


THEOREMS: Mapping[str, Callable[[float], Theorem]] = {
    "mask-keys-distinct": keys_are_distinct,
    "paddle-seeds-distinct": paddle_seeds_are_distinct,
}
