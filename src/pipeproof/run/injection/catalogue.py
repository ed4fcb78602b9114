"""The injected faults: what each needs in order to happen, and where it must be found."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeproof.run.compare.evidence import Measurement
from pipeproof.run.injection import trainers
from pipeproof.run.result import Quantity
from pipeproof.run.trainer.trainer import Trainer

WHOLE = (
    "0F0,0F1,0SEND_F0,0SEND_F1,0F2,0SEND_F2,0RECV_B0,0B0,0RECV_B1,0B1,0RECV_B2,0B2\n"
    "1RECV_F0,1F0,1RECV_F1,1F1,1RECV_F2,1F2,1B0,1B1,1SEND_B0,1SEND_B1,1B2,1SEND_B2\n"
)
SPLIT = WHOLE.replace("1B2,1SEND_B2", "1I2,1SEND_B2,1W2")


@dataclass(frozen=True)
class Scene:
    """A right run. It must pass before a fault that is caught in it counts."""

    schedule: str = WHOLE
    dp: int = 1
    tp: int = 1
    recompute: bool = False
    tied: bool = False
    overflows: bool = False
    needs_masks: bool = False


@dataclass(frozen=True)
class Spot:
    """Where the first departures must be. What is left out may be anything."""

    quantities: tuple[Quantity, ...] = ("gradients",)
    stages: frozenset[int] | None = None
    microbatches: frozenset[int] | None = None
    parameter: str = ""
    step: int = 0

    def holds(self, departures: Sequence[Measurement]) -> bool:
        stages = {stage for each in departures for stage in each.stages}
        return (
            bool(departures)
            and self.stages in (None, stages)
            and all(
                each.quantity in self.quantities
                and each.step == self.step
                and each.what.endswith(self.parameter)
                and (self.microbatches is None or each.microbatch in self.microbatches)
                for each in departures
            )
        )


@dataclass(frozen=True)
class Injection:
    name: str
    description: str
    spot: Spot
    scene: Scene = Scene()
    trainer: type[Trainer] = Trainer
    edit: tuple[str, str] = ("", "")  # of the schedule's text


_FIRST_STAGE, _LAST_STAGE = Spot(stages=frozenset({0})), Spot(stages=frozenset({1}))
_BOTH_STAGES = Spot(stages=frozenset({0, 1}))

INJECTIONS = (
    Injection(
        "swapped activations",
        "stage 0 sends micro-batch 1 before micro-batch 0",
        Spot(("losses",), microbatches=frozenset({0, 1})),
        edit=("0SEND_F0,0SEND_F1", "0SEND_F1,0SEND_F0"),
    ),
    Injection(
        "swapped gradients",
        "stage 1 sends back micro-batch 1 before micro-batch 0",
        _FIRST_STAGE,
        edit=("1SEND_B0,1SEND_B1", "1SEND_B1,1SEND_B0"),
    ),
    Injection(
        "dropped backward",
        "stage 0 never runs the backward of micro-batch 1",
        _FIRST_STAGE,
        edit=(",0B1,", ","),
    ),
    Injection(
        "scaled twice",
        "the loss is divided by the number of micro-batches a second time",
        _BOTH_STAGES,
        trainer=trainers.ScalesTwice,
    ),
    Injection(
        "scaled at each stage",
        "each stage divides the gradient that it receives by the number of micro-batches",
        _FIRST_STAGE,
        trainer=trainers.ScalesAtEachStage,
    ),
    Injection(
        "skipped reduce",
        "stage 1, whose last backward is split, does not reduce over the replicas",
        _LAST_STAGE,
        Scene(SPLIT, dp=2),
        trainers.SkipsLastStagesReduce,
    ),
    Injection(
        "clip norm by stage",
        "each rank clips by the norm of its own gradients",
        Spot(("gradient norm",)),
        trainer=trainers.ClipsEachStage,
    ),
    Injection(
        "unshared overflow flag",
        "only the rank that overflows skips the step",
        Spot(("loss scale",), step=1),
        Scene(overflows=True),
        trainers.KeepsFlagToItself,
    ),
    Injection(
        "fresh mask in recompute",
        "stage 0 draws new dropout masks when it redoes its forward",
        _FIRST_STAGE,
        Scene(recompute=True, needs_masks=True),
        trainers.RedrawsFirstStagesMasks,
    ),
    Injection(
        "one mask on all tp ranks",
        "every tensor-parallel rank applies the first rank's dropout mask to its own heads",
        Spot(("losses", "gradients")),
        Scene(tp=2, needs_masks=True),
        trainers.SharesOneMask,
    ),
    Injection(
        "unsummed tied gradient",
        "the two stages that share the embedding each keep their own gradient",
        Spot(parameter="tokens.weight"),
        Scene(tied=True),
        trainers.LeavesTiedGradientsApart,
    ),
    Injection(
        "mean of means",
        "micro-batches count equally, although their numbers of tokens differ",
        _BOTH_STAGES,
        trainer=trainers.TakesMeanOfMeans,
    ),
)
