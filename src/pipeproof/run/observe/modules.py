"""The modules of a rank: their parameters' names, and what they are fed."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import wraps
from itertools import count
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks
from torch.utils._pytree import tree_leaves

from pipeproof.run.observe.flat_shards import flat_shards
from pipeproof.run.observe.notes import Feed, Shard, Weight, WeightKey
from pipeproof.run.observe.tensors import by_identity, has_values, local, shard_of, snapshot

Guard = Callable[[], AbstractContextManager[object]]

_WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}
# PyTorch's stages call their module once more, on memory that holds whatever it held before.
_FINDING_SHAPES = {"_forward_metadata_inference", "_shape_inference"}
_TF32_EPSILON = 2.0**-10


class Modules:
    def __init__(self, guard: Guard, before_forward: Callable[[], None]) -> None:
        self._guard, self._before_forward = guard, before_forward
        self._numbers = by_identity()
        self._next = count()
        self._called: set[int] = set()
        self._differentiated: set[int] = set()
        self._thread = threading.local()
        self._feed = Feed()
        self._samples: list[Tensor] = []

    def install(self) -> None:
        for name in "__init__", "__setstate__":  # a deep copy is not initialised
            setattr(nn.Module, name, self._numbering(getattr(nn.Module, name)))
        hooks.register_module_forward_pre_hook(self._enter)
        hooks.register_module_forward_hook(self._leave, with_kwargs=True, always_call=True)

    @property
    def in_forward(self) -> bool:
        return getattr(self._thread, "depth", 0) > 0

    def drew(self, what: Callable[[], str]) -> None:
        self._feed.draw = self._feed.draw or what()

    def parameters(self) -> dict[WeightKey, Tensor]:
        """A parameter that several modules hold is here for each."""
        return {
            (number, attribute): parameter
            for module, number in list(self._numbers.items())
            for attribute, parameter in vars(module).get("_parameters", {}).items()
            if parameter is not None and has_values(parameter)
        }

    def shards(self) -> Callable[[Tensor], Shard | None]:
        """Tells which part of a whole a parameter is now."""
        flat = flat_shards(list(self._numbers))
        return lambda parameter: flat.get(id(parameter)) or shard_of(parameter)

    def weights(self, trained: list[Tensor]) -> dict[WeightKey, Weight]:
        """Those that take part in training, in the order of the modules that hold them."""
        live, optimized = self.parameters(), set(map(id, trained))
        keys: dict[int, list[WeightKey]] = {}
        for key, parameter in live.items():
            keys.setdefault(id(parameter), []).append(key)
        names: dict[int, list[str]] = {}
        roots: dict[int, nn.Module] = {}
        for root in sorted(self._roots(), key=lambda root: -len(list(root.parameters()))):
            for name, parameter in root.named_parameters(remove_duplicate=False):
                if id(parameter) in keys:
                    roots.setdefault(id(parameter), root)
                    bare = ".".join(word for word in name.split(".") if word not in _WRAPPERS)
                    names.setdefault(id(parameter), []).append(bare)
        # A container is often made after what it holds, so the first layer dates it.
        dates: dict[int, WeightKey] = {}
        for identity, root in roots.items():
            dates.setdefault(id(root), keys[identity][0])
        found: dict[WeightKey, Weight] = {}
        chunks: dict[int, int] = {}
        shard = self.shards()
        for identity, root in sorted(roots.items(), key=lambda item: dates[id(item[1])]):
            owners, parameter = {number for number, _ in keys[identity]}, live[keys[identity][0]]
            called = not owners.isdisjoint(self._called)
            learns = parameter.requires_grad and not owners.isdisjoint(self._differentiated)
            if called or identity in optimized or parameter.grad is not None:
                found[keys[identity][0]] = Weight(
                    tuple(dict.fromkeys(names[identity])),
                    type(root).__name__,
                    chunks.setdefault(id(root), len(chunks)),
                    shard(parameter),
                    called,
                    learns or parameter.grad is not None,
                )
        return found

    def take_feed(self) -> Feed:
        feed, self._feed = self._feed, Feed()
        for sample in map(snapshot, self._samples):
            sums = feed.rows.setdefault(f"{sample.dtype}{list(sample.shape[1:])}", set())
            rows = sample.flatten(1)
            # Frameworks find shapes by a pass over zeros.
            rows = rows[(rows != rows[:, :1]).any(1)].view(torch.uint8)
            sums.update(zlib.crc32(row.tobytes()) for row in rows.numpy())
        self._samples = []
        if torch.cuda.is_available() and torch.backends.cuda.matmul.fp32_precision == "tf32":
            feed.epsilon = max(feed.epsilon, _TF32_EPSILON)
        return feed

    def _roots(self) -> Iterator[nn.Module]:
        live = [module for module in list(self._numbers) if "_modules" in vars(module)]
        held = {id(child) for module in live for child in module.children()}
        return (module for module in live if id(module) not in held)

    def _numbering(self, method: Callable[..., None]) -> Callable[..., None]:
        @wraps(method)
        def numbered(module: nn.Module, *args: Any, **kwargs: Any) -> None:
            self._numbers.setdefault(module, next(self._next))
            method(module, *args, **kwargs)

        return numbered

    def _enter(self, module: nn.Module, _args: object) -> None:
        if torch.compiler.is_compiling():
            return
        if not self.in_forward:
            self._before_forward()
        self._thread.depth = getattr(self._thread, "depth", 0) + 1
        number = self._numbers.get(module, -1)
        self._called.add(number)
        if torch.is_grad_enabled():
            self._differentiated.add(number)

    def _leave(self, module: nn.Module, args: object, *rest: object) -> None:
        """`rest` is the keywords and the output; after an exception, only the output."""
        if torch.compiler.is_compiling():
            return
        self._thread.depth = max(getattr(self._thread, "depth", 0) - 1, 0)
        if isinstance(output := rest[-1], Tensor) and output.is_floating_point():
            self._feed.epsilon = max(self._feed.epsilon, torch.finfo(output.dtype).eps)
        if self.in_forward or in_backward() or not torch.is_grad_enabled():
            return
        given = [leaf for leaf in tree_leaves((args, rest[:-1])) if isinstance(leaf, Tensor)]
        if given and next(module.parameters(), None) is not None:
            with self._guard():
                self._fed(self._numbers.get(module, -1), given[0])

    def _fed(self, number: int, first: Tensor) -> None:
        """Later arguments, such as positions, may be given to a stage and not to the whole."""
        self._feed.calls.append((number, tuple(first.shape)))
        if any(frame.f_code.co_name in _FINDING_SHAPES for frame, _ in walk_stack(None)):
            self._feed.trials.append(number)
            return
        if not first.is_floating_point():
            self._feed.tokens.append(first.numel())
        for device in "cpu", "cuda":
            if torch.is_autocast_enabled(device):
                epsilon = torch.finfo(torch.get_autocast_dtype(device)).eps
                self._feed.epsilon = max(self._feed.epsilon, epsilon)
        is_data = not (first.requires_grad or first.is_meta or first.is_complex())
        if is_data and first.dim() > 1 and first.numel() and first.layout == torch.strided:
            # Copied where it is, since reading it here would make the host wait for the GPU.
            self._samples.append(local(first).clone())


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
