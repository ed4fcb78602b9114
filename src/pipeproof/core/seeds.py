"""The seed of each dropout mask: the same on every rank, and different for every mask.

A mask is drawn at its global shape and then sliced, so no rank enters its key.
"""

from hashlib import blake2b
from typing import Any

from pipeproof.core.errors import InputError

GENERATOR_SEEDS = 2**32  # torch's CPU generator ignores the higher bits of its seed
MAX_STEPS = 2**12
MAX_MICROBATCHES = 2**10  # of one step, over all data-parallel replicas
MAX_LAYERS = 2**10  # places in the model that draw a mask


def key_formula(origin: Any, step: Any, microbatch: Any, layer: Any) -> Any:
    """Evaluates on ints, for `run`, and on z3 terms, for the proof that keys never collide."""
    index = (step * MAX_MICROBATCHES + microbatch) * MAX_LAYERS + layer
    return (origin + index) % GENERATOR_SEEDS


def origin_of(base_seed: int, name: str = "") -> int:
    """Where the keys of one base seed and name begin. Hashed, so near seeds start far apart."""
    digest = blake2b(f"{base_seed}:{name}".encode(errors="backslashreplace"), digest_size=4)
    return int.from_bytes(digest.digest())


def mask_key(base_seed: int, step: int, microbatch: int, layer: int, name: str = "") -> int:
    """The value for `Generator.manual_seed`. Steps, micro-batches and layers count from 0."""
    if min(step, microbatch, layer) < 0:
        raise InputError("a mask's step, micro-batch and layer count from 0")
    require_distinct_keys(step + 1, microbatch + 1, layer + 1)
    return int(key_formula(origin_of(base_seed, name), step, microbatch, layer))


def require_distinct_keys(steps: int, microbatches: int, layers: int = 1) -> None:
    """Refuses a run so large that two of its masks could share a key."""
    for count, limit, what in (
        (steps, MAX_STEPS, "steps"),
        (microbatches, MAX_MICROBATCHES, "micro-batches in a step, over all replicas"),
        (layers, MAX_LAYERS, "layers that draw a mask"),
    ):
        if count > limit:
            raise InputError(
                f"dropout masks have distinct seeds for up to {limit:,} {what}, not {count:,}"
            )
