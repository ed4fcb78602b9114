"""Near-ties, as when a router picks experts: rounding alone can make two right runs pick apart.

So the ranks note what they pick. The reference picks the same wherever that is all but as good as
its own pick, and the two then differ by rounding again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pipeproof.core.errors import InputError
from pipeproof.run.model.functions import name_of
from pipeproof.run.model.randomness import inside_checkpoint

# For each function: the position of its `dim` among the arguments, and that argument's default.
CHOOSERS = {
    "topk": (2, -1),
    "sort": (1, -1),
    "argsort": (1, -1),
    **dict.fromkeys(("argmax", "argmin", "max", "min"), (1, None)),
}


@dataclass(frozen=True)
class Picks:
    """The indices that a run chose in one micro-batch, call after call."""

    indices: Sequence[Tensor]
    slack: float  # how much worse than the best a pick may be, relative to the largest score


class Choices(TorchFunctionMode):
    """Notes every pick in `made`, and follows those of a run if it is given any."""

    def __init__(self, followed: Picks | None = None) -> None:
        super().__init__()
        self.made: list[Tensor] = []
        self._followed = followed

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), name_of(func)
        if name not in CHOOSERS or not args or not args[0].is_floating_point():
            return result
        position, default = CHOOSERS[name]
        dim = args[position] if len(args) > position else kwargs.get("dim", default)
        if not isinstance(dim, int):
            return result
        own = result if isinstance(result, Tensor) else result.indices
        self.made.append(own)
        indices = self._near(args[0].detach(), dim, own)
        if indices is None:
            return result
        if inside_checkpoint():
            raise InputError(
                f"the network's {name} meets a near-tie inside torch.utils.checkpoint, whose "
                "second forward would break it the other way; turn that off, and use --recompute"
            )
        if isinstance(result, Tensor):
            return indices.view_as(own)
        return type(result)((args[0].gather(dim, indices).view_as(own), indices.view_as(own)))

    def _near(self, scores: Tensor, dim: int, own: Tensor) -> Tensor | None:
        """The run's pick where it is nearly as good, and else `own`. None if that is `own`."""
        if self._followed is None or len(self.made) > len(self._followed.indices):
            return None
        theirs = self._followed.indices[len(self.made) - 1].to(own.device)
        if theirs.shape != own.shape or theirs.equal(own) or theirs.max() >= scores.shape[dim]:
            return None
        if own.ndim < scores.ndim:
            own, theirs = own.unsqueeze(dim), theirs.unsqueeze(dim)
        best, picked = (scores.gather(dim, x).sort(dim).values for x in (own, theirs))
        largest = scores.nan_to_num(0, 0, 0).abs().amax(dim, keepdim=True)
        close = (best == picked) | ((best - picked).abs() <= self._followed.slack * largest)
        return torch.where(close.all(dim, keepdim=True), theirs, own)
