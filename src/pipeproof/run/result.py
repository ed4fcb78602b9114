"""What `run` answers. A number that is missing or not finite is None, so that JSON holds it."""

from dataclasses import dataclass
from typing import Literal

from pipeproof.core.findings import Basis, Fault, Size, Verdict

# In the order in which a step produces them.
Quantity = Literal[
    "starting weights",
    "losses",
    "loss scale",
    "gradients",
    "replicas",
    "gradient norm",
    "clipped gradients",
    "learning rates",
    "weights",
]
PatternKind = Literal[
    "not-finite",
    "zero",
    "factor",
    "factor-by-stage",
    "one-stage",
    "tied-weight",
    "copies-differ",
    "after-clipping",
    "later-step",
]
Losses = tuple[tuple[float | None, ...], ...]  # by step, then micro-batch, replica after replica

SAME_ARITHMETIC = "the arithmetic is the same"


@dataclass(frozen=True)
class Comparison:
    """One quantity against the unpipelined process, at the spot nearest to its tolerance.

    Where it does not hold, the spot is the first that departs. Errors are relative.
    """

    quantity: Quantity
    holds: bool
    bitwise: bool  # equality was demanded, so the tolerance is 0
    error: float | None
    tolerance: float
    reason: str  # why the arithmetic is the same, or why not and where the tolerance is from
    where: str = ""
    compared: int = 0  # how many numbers or tensors


@dataclass(frozen=True)
class Pattern:
    kind: PatternKind
    words: str  # a whole sentence


@dataclass(frozen=True)
class ParameterError:
    """The worst copy of one parameter. Error and tolerance are relative."""

    name: str
    stages: tuple[int, ...]
    holds: bool
    error: float | None
    tolerance: float
    factor: float | None = None  # the multiple of the reference's that is nearest, if it departs


@dataclass(frozen=True)
class Diagnosis:
    """The first step and quantity in which anything departs."""

    step: int
    quantity: Quantity
    patterns: tuple[Pattern, ...]
    factor: float | None  # where one factor explains all that departs
    parameters: tuple[ParameterError, ...]  # also those that agree, by stage


@dataclass(frozen=True)
class Activations:
    """For each pipeline rank, the most (stage, micro-batch) activations alive at once."""

    measured: tuple[int, ...]
    measured_bytes: tuple[int, ...]
    expected: tuple[int, ...]
    expected_from: str  # the model's formula, or the checker


@dataclass(frozen=True)
class SubjectRun:
    verdict: Verdict
    faults: tuple[Fault, ...]
    subject: str
    basis: Basis = Basis.GLOO
    device: str = "cpu"  # or the GPU's name
    size: Size | None = None
    comms: str | None = None
    machine: str | None = None
    modes: str | None = None  # None for the pipeline alone in fp32
    ranks: int = 0
    model: str | None = None  # None for a program, which trains nothing
    steps: int = 0
    losses: Losses = ()
    reference_losses: Losses = ()  # of one process that trains all by itself
    skipped_steps: tuple[int, ...] = ()  # after an overflow
    comparisons: tuple[Comparison, ...] = ()
    activations: Activations | None = None
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None
    # The rest is of a script.
    reference: str | None = None  # the command that it was held against, and on how many ranks
    unmatched: tuple[str, ...] = ()  # trained tensors of either side that the other lacks
    gradient_norms: tuple[float | None, ...] = ()  # by step, before clipping
    reference_gradient_norms: tuple[float | None, ...] = ()
    peak_activations: tuple[int, ...] | None = None  # these two as `check` gives them
    peak_bytes: tuple[int, ...] | None = None

    @property
    def is_replay(self) -> bool:
        """Its figures are those of the reference executor, and not of the subject's own code."""
        return bool(self.comparisons) and self.reference is None and "numbers" in self.not_checked


@dataclass(frozen=True)
class RunResult:
    verdict: Verdict
    faults: tuple[Fault, ...]  # of all the runs
    runs: tuple[SubjectRun, ...]
    basis: Basis = Basis.GLOO
    not_checked: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    """One fault, injected on purpose into a run that is otherwise right."""

    name: str
    description: str
    precision: str  # "fp32", or "bf16, tp=2"
    caught: bool
    located: bool  # the first departure is where the fault was put
    found: str  # the first departure, in words
    last_loss_catches: bool  # would comparing only the last loss, on identical samples?
    patterns: tuple[PatternKind, ...] = ()  # that the diagnosis names


@dataclass(frozen=True)
class InjectionResult:
    """`ok` when every injected fault was caught and located, and every control run passed."""

    verdict: Verdict
    faults: tuple[Fault, ...]
    trials: tuple[Trial, ...]
    basis: Basis = Basis.GLOO
    device: str = "cpu"
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
