"""Averaging gradients against summing and then scaling them: equal over the reals only."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import z3

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Fault
from pipeproof.core.theorem import Theorem
from pipeproof.formulas.deadline import Deadline
from pipeproof.prove.arithmetic import example_of, undecided

Reduction = Callable[[Sequence[Any], Any], Any]  # of the gradients and the number of ranks


# Each evaluates on z3's reals, on z3's floats and on numpy's floats.
def sum_then_scale(gradients: Sequence[Any], ranks: Any) -> Any:
    return reduce(add, gradients) * (1 / ranks)


def nccl_average(gradients: Sequence[Any], ranks: Any) -> Any:
    return reduce(add, [gradient * (1 / ranks) for gradient in gradients])


def gloo_average(gradients: Sequence[Any], ranks: Any) -> Any:
    return reduce(add, gradients) / ranks


AVERAGES: Mapping[str, Reduction] = {"NCCL": nccl_average, "gloo": gloo_average}


def equal_over_reals(seconds: float, averages: Mapping[str, Reduction] = AVERAGES) -> Theorem:
    """By induction on the tree of additions: a partial sum stands for the gradients under it."""
    theorem = Theorem(
        "averaging-equal-over-reals",
        "Over the reals, an averaging reduce equals a sum followed by a scale of 1/n.",
        "ok",
        "all sizes",
        assumptions=(
            "NCCL multiplies each gradient by 1/n and then sums; gloo sums and then divides by n.",
            "The gradients are added in any order and grouping.",
        ),
        obligations=2 * len(averages),
    )
    left, right, ranks = z3.Reals("left right ranks")
    deadline = Deadline.after(seconds)
    for backend, average in averages.items():
        for part, holds in (
            ("one gradient", average([left], ranks) == sum_then_scale([left], ranks)),
            ("a sum of two", average([left, right], ranks) == average([left + right], ranks)),
        ):
            try:
                found = example_of([ranks >= 1, z3.Not(holds)], deadline)
            except Undecided as why:
                return undecided(theorem, why)
            if found is not None:
                message = f"{backend}'s average differs on {part}, with {ranks} = {found[ranks]}"
                return replace(theorem, verdict="fault", faults=(Fault("numerics", message),))
    return theorem


def equal_in_float32(seconds: float, ranks: int = 3) -> Theorem:
    theorem = Theorem(
        "averaging-equal-in-float32",
        f"In float32 on {ranks} ranks, an averaging reduce equals a sum followed by a scale "
        "of 1/n, bit for bit.",
        "ok",
        f"{ranks} ranks, and all gradients from 1 to 2",
        assumptions=("Rounding is to nearest, and the gradients are added in rank order.",),
        obligations=len(AVERAGES),
    )
    deadline = Deadline.after(seconds)
    faults = []
    for backend, average in AVERAGES.items():
        try:
            gradients = float32_counterexample(average, ranks, deadline)
        except Undecided as why:
            return undecided(theorem, why)
        if gradients is None:
            continue
        ours, theirs = (way(gradients, np.float32(ranks)) for way in (sum_then_scale, average))
        if ours == theirs:
            return undecided(theorem, "the solver's example did not replay with real floats")
        message = (
            f"gradients {', '.join(f'{x:.9g}' for x in gradients)} give {ours:.9g} when summed "
            f"and scaled, and {theirs:.9g} when averaged as {backend} does"
        )
        faults.append(Fault("numerics", message, notes=("Replayed with numpy's float32.",)))
    return replace(theorem, verdict="fault", faults=tuple(faults)) if faults else theorem


def float32_counterexample(
    average: Reduction, ranks: int, deadline: Deadline
) -> list[np.float32] | None:
    """Of ordinary size, so that neither overflow nor underflow is the cause."""
    one = int(np.float32(1).view(np.uint32))
    fractions = [z3.BitVec(f"fraction{rank}", 23) for rank in range(ranks)]
    gradients = [
        z3.fpBVToFP(z3.Concat(z3.BitVecVal(one >> 23, 9), f), z3.Float32()) for f in fractions
    ]
    count = z3.FPVal(ranks, z3.Float32())
    rounding = (z3.get_default_rounding_mode(), z3.RNE())
    differ = z3.Not(z3.fpEQ(sum_then_scale(gradients, count), average(gradients, count)))
    found = example_of([z3.substitute(differ, rounding)], deadline)
    if found is None:
        return None
    bits = [one | found.eval(f, model_completion=True).as_long() for f in fractions]
    return list(np.array(bits, np.uint32).view(np.float32))


THEOREMS: Mapping[str, Callable[[float], Theorem]] = {
    "averaging-equal-over-reals": equal_over_reals,
    "averaging-equal-in-float32": equal_in_float32,
}
