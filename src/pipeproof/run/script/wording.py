"""The sentences about a script's numbers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import hypot, isclose
from typing import get_args

from pipeproof.run.compare.evidence import Measurement
from pipeproof.run.compare.tolerance import TENSOR_MARGIN, norm
from pipeproof.run.match.matching import Matching
from pipeproof.run.observe.notes import Feed
from pipeproof.run.result import SAME_ARITHMETIC, Quantity
from pipeproof.run.script.doubts import samples_apart
from pipeproof.run.script.steps import Step

_TYPES = {2.0**-7: "bf16", 2.0**-10: "fp16 or tf32", 2.0**-23: "fp32", 2.0**-52: "fp64"}


def reasons(is_bitwise: bool, epsilon: float) -> dict[Quantity, str]:
    if is_bitwise:
        return dict.fromkeys(get_args(Quantity), SAME_ARITHMETIC)
    noise = (
        f"the tolerance is {TENSOR_MARGIN} times what the reference moves by when its products "
        f"and sums round differently in {_TYPES.get(epsilon, 'its coarsest type')}"
    )
    led = "the reference goes on from the run's gradients and weights"
    return {
        "starting weights": led,
        "gradients": noise,
        "replicas": noise,
        "clipped gradients": noise,
        "learning rates": SAME_ARITHMETIC,
        "weights": led,
    }


def unmatched(matching: Matching) -> list[str]:
    count = len(matching.unmatched)
    return [f"{count} tensor{'s have' if count > 1 else ' has'} no match"] if count else []


def too_noisy(step: int, noise: float) -> str:
    return (
        f"in step {step}, the reference's own gradients move by {noise:.2g} of their size from one "
        "launch to the next, which is too much to be rounding; it may not be seeded, or may "
        "branch on a rounded value"
    )


def incomplete(
    taken: Mapping[int, int], ranks: int, expected: int, norms: Sequence[float | None]
) -> list[str]:
    """Why agreement in all that was measured is still no `ok`. `norms` are the reference's."""
    if idle := set(range(ranks)) - taken.keys():
        return [f"rank {min(idle)} takes no optimizer step, so its weights were not seen"]
    if other := set(taken.values()) - {expected}:
        return [
            f"the run ends after {min(other)} optimizer steps, and the reference after {expected}"
        ]
    return [] if any(norms) else ["every gradient of the reference is zero"]


def counts(matching: Matching, run: Sequence[Feed], right: Sequence[Feed]) -> dict[str, int]:
    """What a wrong factor may be equal to."""
    real = (Counter(module for module, _ in f.calls) - Counter(f.trials) for f in run)
    calls = [max(by_module.values()) for by_module in real if by_module]
    stages = len({stage for pair in matching.pairs.values() for stage in pair.stages}) or 1
    fed = next((feed.tokens for feed in run if feed.tokens), [1])
    return {
        "micro-batches": min(calls, default=1),
        "ranks of a stage": len(run) // stages,
        "stages": stages,
        "tokens in a micro-batch": fed[-1],
        "tokens in a step": sum(right[0].tokens) if len(right) == 1 else sum(fed),
    }


def hints(departures: Sequence[Measurement], run: Step, right: Step) -> Iterator[str]:
    first = departures[0]
    if first.quantity == "starting weights":
        yield (
            "Copies of it start from different values; seed them alike, or broadcast one."
            if first.step == 0
            else "The optimizers agreed, so a copy that the network uses did not get their update."
        )
    if first.quantity.endswith("gradients"):
        foreign, missing, total = samples_apart(run.feeds, right.feeds)
        if missing:
            yield f"Of the reference's {total} samples in that step, {missing} reach no rank."
        if foreign:
            yield f"The run is fed {foreign} samples in that step that the reference is not."
    if first.quantity == "clipped gradients" and run.clipping == "unseen":
        yield "The reference clips its gradients, and the run was not seen to."
    if first.quantity == "weights" and first.parameter in run.updates:
        theirs = right.updates[first.parameter][0].value.settings
        differing = {
            f"Its optimizer has {name} {value}, and the reference's {theirs[name]}.": None
            for own in run.updates[first.parameter]
            for name, value in own.value.settings.items()
            if theirs.get(name, value) != value
        }
        yield from differing or ["Both stepped on the same gradients, at the same rate."]


def remarks(
    matching: Matching, compared: Sequence[tuple[Step, Step]]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Notes, and the words for `not_checked`."""
    if not compared:
        return (), ()
    count = len(matching.pairs)
    notes = [f"{count} parameter{'s were' if count != 1 else ' was'} matched by {matching.how}."]
    if all(step.clipping == "unseen" for both in compared for step in both):
        notes.append("No gradient was seen to be clipped.")
    return tuple(notes), () if matching.how == "first values" else ("initialisation",)


def unseen_clipping(compared: Sequence[tuple[Step, Step]], hides_scale: bool) -> list[str]:
    """A gradient whose norm is the same round number in every step has been clipped."""
    steps = [right for _, right in compared if right.clipping == "unseen"]
    norms = [hypot(*(norm(s.gradients.first(name)) for name in s.gradients)) for s in steps]
    is_round = norms and all(isclose(n, float(f"{norms[0]:.2g}"), rel_tol=3e-5) for n in norms)
    why = (
        "the gradients are clipped in a way that was not seen, which would hide a wrong scale; "
        "turn clipping off, or clip with torch.nn.utils"
    )
    return [why] if hides_scale or is_round else []
