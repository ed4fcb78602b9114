"""Random numbers that depend on what is computed, and not on where or in which order."""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pipeproof.core.errors import InputError
from pipeproof.core.seeds import mask_key

Shape = tuple[int, ...]

_DRAWING = re.compile(
    r"rand|dropout|bernoulli|normal_?$|uniform|multinomial|poisson$|exponential|gumbel|rrelu"
    r"|multi_head_attention|lstm|gru|rnn_"
)
_SLICED = ("dropout", "rand", "rand_like", "uniform", "randn", "randn_like")
_UNIFORM = (torch.rand, torch.rand_like, Tensor.uniform_)
_NORMAL = (torch.randn, torch.randn_like, Tensor.normal_)


@dataclass(frozen=True)
class DrawKeys:
    """Names the draws of one micro-batch. A layer is the n-th draw of the whole model."""

    seed: int
    step: int
    microbatch: int  # over all replicas
    dropout: float | None = None  # replaces the model's own probabilities
    first_layer: int = 0
    whole_shapes: Sequence[Shape] = ()  # by layer, where a rank may hold only a slice
    tp_rank: int = 0
    name: str = ""


class KeyedDraws(TorchFunctionMode):
    """Draws each dropout mask, and uniform or normal noise, at its global shape, and slices it.

    Any other random function has the global generator seeded with its key first.
    """

    def __init__(self, keys: DrawKeys) -> None:
        super().__init__()
        self.keys = keys
        self.shapes: list[Shape] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout:
            return self._dropout(*args, **kwargs)
        if func is functional.scaled_dot_product_attention:
            return self._attention(*args, **kwargs)
        if not _draws(getattr(func, "__name__", "")):
            return func(*args, **kwargs)
        if func in (*_UNIFORM, *_NORMAL) and kwargs.get("generator") is None:
            return self._noise(func, args, kwargs)
        return self._seeded(func, args, kwargs)

    def _seeded(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        torch.manual_seed(self._next_key(())[0])
        return func(*args, **kwargs)

    def _drawn(self, sampler: Callable[..., Tensor], like: Tensor) -> Tensor:
        """Always in fp32: from one seed, each type has other numbers."""
        shape, device = tuple(like.shape), like.device
        key, whole = self._next_key(shape)
        generator = torch.Generator(device).manual_seed(key)
        values = sampler(whole, generator=generator, dtype=torch.float32, device=device)
        for dim, length in enumerate(shape):
            if length != whole[dim]:
                values = values.narrow(dim, self.keys.tp_rank * length, length)
        return values

    def _noise(
        self, func: Callable[..., Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Tensor:
        result = func(*args, **kwargs)  # for its shape and type
        if result.is_complex():
            return cast(Tensor, self._seeded(func, args, kwargs))
        uniform = func in _UNIFORM
        values = self._drawn(torch.rand if uniform else torch.randn, result)
        if uniform:  # rounding to a shorter type must not reach 1
            values = values.clamp(max=1 - torch.finfo(result.dtype).eps / 2)
        if func in (Tensor.uniform_, Tensor.normal_):
            given = dict(zip(("from", "to") if uniform else ("mean", "std"), (0, 1), strict=True))
            given |= dict(zip(given, args[1:], strict=False))
            offset, other = (kwargs.get(name, value) for name, value in given.items())
            values = offset + values * (other - offset if uniform else other)
        result.detach().copy_(values)
        return result

    def _next_key(self, shape: Shape) -> tuple[int, Shape]:
        keys = self.keys
        layer = keys.first_layer + len(self.shapes)
        self.shapes.append(shape)
        whole = keys.whole_shapes[layer] if layer < len(keys.whole_shapes) else shape
        return mask_key(keys.seed, keys.step, keys.microbatch, layer, keys.name), whole

    def _dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        p = p if self.keys.dropout is None else self.keys.dropout
        if not training or p == 0:
            return input
        keep = self._drawn(torch.rand, input) >= p
        scale = 1 / (1 - p) if p < 1 else 0
        return input.mul_(keep).mul_(scale) if inplace else input * keep * scale

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """The fused kernel draws its own mask, so attention with dropout is written out."""
        if dropout_p == 0:
            return functional.scaled_dot_product_attention(
                query,
                key,
                value,
                attn_mask,
                is_causal=is_causal,
                scale=scale,
                enable_gqa=enable_gqa,
            )
        if enable_gqa:
            share = query.size(-3) // key.size(-3)
            key, value = key.repeat_interleave(share, -3), value.repeat_interleave(share, -3)
        scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
        elif attn_mask is not None:
            scores = scores + attn_mask
        return self._dropout(scores.softmax(-1).to(value.dtype), dropout_p) @ value


class FirstDraws(KeyedDraws):
    """For the first forward pass. Refuses draws that a backward would redo without their keys."""

    def _drawn(self, sampler: Callable[..., Tensor], like: Tensor) -> Tensor:
        _require_no_checkpoint()
        return super()._drawn(sampler, like)

    def _seeded(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        result = super()._seeded(func, args, kwargs)
        untouched = torch.Generator().manual_seed(torch.initial_seed()).get_state()
        if not untouched.equal(torch.get_rng_state()):
            _require_no_checkpoint()
        return result


def inside_checkpoint() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "torch.utils.checkpoint" in modules


def draws_unsliced(function: str) -> bool:
    """Whether a function of this name draws for a part of a tensor as if it were the whole."""
    return _draws(function) and function not in _SLICED


def _require_no_checkpoint() -> None:
    if inside_checkpoint():
        raise InputError(
            "the network draws random numbers inside torch.utils.checkpoint, whose second forward "
            "would get others; turn its checkpointing off, and use --recompute"
        )


@cache
def _draws(function: str) -> bool:
    return bool(_DRAWING.search(function))
