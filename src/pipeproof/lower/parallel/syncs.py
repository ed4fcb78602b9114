"""The collectives that the modes add to a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from pipeproof.core.actions import Action, Kind
from pipeproof.core.modes import Modes
from pipeproof.core.operations import Op
from pipeproof.lower.parallel.layout import Bucket, Layout, StageLayout

# Communicators. Each tied bucket has one more, among the pipeline ranks that hold it.
TP, DP, EVERYONE = "tp", "dp", "everyone"


class Payload(StrEnum):
    PARTIAL_GRADIENTS = "partial gradients"
    GRADIENTS = "gradients"
    TIED_GRADIENTS = "tied gradients"
    PARAMETERS = "parameters"
    FLAG = "the overflow flag"
    NORM = "the squared gradient norm"


@dataclass(frozen=True)
class Sync:
    """A collective between computes. The executor finds it again by its `label`."""

    payload: Payload
    collective: str
    comm: str
    bucket: Bucket | None = None
    reduction: str = ""
    root: int | None = None  # a replica

    @property
    def label(self) -> tuple[str, str]:
        details = [self.reduction, "" if self.root is None else f"root {self.root}"]
        detail = ", ".join(filter(None, details))
        return (
            f"{self.collective}({detail})" if detail else self.collective,
            f"{self.bucket}'s {self.payload}" if self.bucket else str(self.payload),
        )

    def op(self, action: Action | None = None) -> Op:
        kind, data = self.label
        return Op("collective", comm=self.comm, kind=kind, data=data, action=action)


def gradient_syncs(bucket: Bucket, modes: Modes) -> list[Sync]:
    """What makes one pipeline rank's gradients of a bucket whole."""
    partial = [Sync(Payload.PARTIAL_GRADIENTS, "all_reduce", TP, bucket, "sum")] * bucket.partial
    if modes.dp == 1:
        return partial
    collective = ("all_reduce", "reduce", "reduce_scatter", "reduce_scatter")[modes.sharding]
    roots: Sequence[int | None] = range(modes.dp) if modes.sharding == 1 else [None]
    return partial + [
        Sync(Payload.GRADIENTS, collective, DP, bucket, modes.grad_reduce, root) for root in roots
    ]


def tied_sync(bucket: Bucket) -> Sync:
    return Sync(Payload.TIED_GRADIENTS, "all_reduce", f"tied {bucket}", bucket, "sum")


def parameter_syncs(bucket: Bucket, modes: Modes) -> list[Sync]:
    """What gives every replica the shards that the others have updated."""
    if modes.sharding == 1:
        return [
            Sync(Payload.PARAMETERS, "broadcast", DP, bucket, root=root) for root in range(modes.dp)
        ]
    return [Sync(Payload.PARAMETERS, "all_gather", DP, bucket)] if modes.sharding else []


def optimizer_syncs(layout: Layout) -> list[Sync]:
    flag = [Sync(Payload.FLAG, "all_reduce", EVERYONE, reduction="max")] * layout.scales_loss
    return [*flag, Sync(Payload.NORM, "all_reduce", EVERYONE, reduction="sum")]


def all_syncs(layout: Layout, modes: Modes) -> list[Sync]:
    return optimizer_syncs(layout) + [
        sync
        for bucket in layout.buckets
        for sync in (
            *gradient_syncs(bucket, modes),
            *parameter_syncs(bucket, modes),
            tied_sync(bucket),
        )
    ]


def layer_collectives(action: Action, stage: StageLayout, recompute: bool) -> list[Op]:
    """The tensor-parallel collectives inside one compute, in the order in which it issues them."""
    inputs_half = action.kind in (Kind.B, Kind.I)
    found = []
    if action.kind == Kind.F or (recompute and inputs_half):
        found += [(layer.forward, "activations", layer.name) for layer in stage.layers]
    if action.kind in (Kind.B, Kind.I if stage.returns_gradient else Kind.W):
        found += [(layer.backward, "gradients", layer.name) for layer in reversed(stage.layers)]
    return [
        Op("collective", comm=TP, kind=kind, data=f"{name}'s {what} in {action}")
        for kind, what, name in found
        if kind
    ]
