"""What is known of each storage. It hangs on the storage's Python object, and dies with it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, UntypedStorage

from pipeproof.core.calls import Region, Role, region_of
from pipeproof.core.findings import Place
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import CPU, here, thread, wrap

if TYPE_CHECKING:
    from pipeproof.sources.recorder.comms.delivery import Delivery
    from pipeproof.sources.recorder.watch.lineage import Value

_KEY, _SLICE = "_pipeproof_block", "_pipeproof_is_slice"
_TensorBase: Any = torch._C.TensorBase
storage_of = _TensorBase.untyped_storage
is_meta = _TensorBase.is_meta.__get__
_NO_DISPATCH = torch._C._disabled_torch_dispatch_impl


class Block:
    def __init__(self, size: int, device: int, place: Place | None) -> None:
        self.owner, self.size, self.device = capture.now, size, device
        self.pinned = False
        self.blank = False  # a kernel that would have filled it was skipped
        self.address: int | None = None  # once slices of its storage exist, which share it
        self.role: Role | None = None
        self.values: list[tuple[Region, Value]] = []
        self.awaits: list[tuple[Region, Delivery]] = []
        self.number = self.owner.writer.allocate(size, device != CPU, thread.stream, place)

    def __del__(self) -> None:
        if hasattr(self, "number"):
            place = self.owner.lines.here() if thread.watched else None
            self.owner.writer.release(self.number, place, forced=thread.forcing)

    def assign(self, role: Role) -> None:
        self.role = role
        self.owner.writer.assign(self.number, role)

    def region(self, tensor: Tensor) -> Region:
        offset, width = int(tensor.storage_offset()), tensor.element_size()
        if self.address is not None:
            offset += (storage_of(tensor).data_ptr() - self.address) // width
        if tensor.is_contiguous():
            return Region(self.number, offset * width, (offset + tensor.numel()) * width)
        return region_of(self.number, offset, tensor.shape, tensor.stride(), width)


def is_wrapper(kind: type[Tensor]) -> bool:
    return kind.__torch_dispatch__ is not _NO_DISPATCH


def is_plain(tensor: Tensor) -> bool:
    """Whether it has bytes of its own."""
    return not is_wrapper(type(tensor)) and torch._C._has_storage(tensor) and not is_meta(tensor)


def plain_parts(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor itself, or those inside a wrapper such as DTensor."""
    if is_plain(tensor):
        yield tensor
    elif flatten := getattr(tensor, "__tensor_flatten__", None):
        for name in flatten()[0]:
            if isinstance(inner := getattr(tensor, name), Tensor):
                yield from plain_parts(inner)


def known_block(storage: UntypedStorage) -> Block | None:
    block: Block | None = storage.__dict__.get(_KEY)
    return block


def block_in(storage: UntypedStorage, device: int = CPU, place: Place | None = None) -> Block:
    """`device` and `place` count only for a storage that is seen for the first time."""
    old = known_block(storage)
    if (
        old
        and old.owner is capture.now
        and (old.size == storage.nbytes() or _SLICE in vars(storage))
    ):
        return old
    if old:
        forcing, thread.forcing = thread.forcing, True
        device, role, pinned, blank = old.device, old.role, old.pinned, old.blank
        del old, storage.__dict__[_KEY]
        thread.forcing = forcing
        block = storage.__dict__[_KEY] = Block(storage.nbytes(), device, place or here())
        block.pinned, block.blank = pinned, blank
        if role:
            block.assign(role)
        return block
    block = storage.__dict__[_KEY] = Block(storage.nbytes(), device, place or here())
    return block


def block_of(tensor: Tensor) -> Block:
    return block_in(storage_of(tensor))


def move(tensor: Tensor, device: int) -> None:
    """For a new tensor that was taken to be elsewhere."""
    storage = storage_of(tensor)
    if (old := block_in(storage)).device != device:
        block = storage.__dict__[_KEY] = Block(old.size, device, here())
        block.blank = old.blank


def region(tensor: Tensor) -> Region:
    return block_of(tensor).region(tensor)


def device_of(tensor: Tensor) -> int:
    """The index of the GPU that it would be on, or CPU."""
    with torch._C.DisableTorchFunction():
        for part in plain_parts(tensor):
            block = known_block(storage_of(part))
            return block.device if block else CPU
    return CPU


def assign(tensor: object, role: Role) -> None:
    if isinstance(tensor, Tensor):
        for part in plain_parts(tensor):
            block_of(part).assign(role)


def install() -> None:
    def resize(original: Any, storage: UntypedStorage, size: int) -> Any:
        resized = original(storage, size)
        if thread.watched and known_block(storage):
            block_in(storage)
        return resized

    def copy_to(storage: UntypedStorage, device: int) -> UntypedStorage:
        where = "cpu" if device == CPU else f"cuda:{device}"
        whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        return whole.to(where, copy=True).untyped_storage()

    def clone(original: Any, storage: UntypedStorage) -> Any:
        block = known_block(storage)
        return copy_to(storage, block.device) if block and thread.watched else original(storage)

    def to(original: Any, storage: UntypedStorage, *, device: Any, **kwargs: Any) -> Any:
        if (named := torch.device(device)).type != "cuda":
            return original(storage, device=device, **kwargs)
        return copy_to(storage, capture.now.gpu if named.index is None else named.index)

    def item(original: Any, storage: UntypedStorage, index: Any) -> Any:
        part = original(storage, index)
        if thread.watched and isinstance(index, slice):
            block = block_in(storage)
            block.address = block.address or storage.data_ptr()
            vars(part).update({_KEY: block, _SLICE: True})
        return part

    wrap(UntypedStorage, "__getitem__", item)
    wrap(UntypedStorage, "resize_", resize)
    wrap(UntypedStorage, "clone", clone)
    wrap(UntypedStorage, "to", to)
