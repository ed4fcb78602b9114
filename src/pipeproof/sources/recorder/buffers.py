"""What a rank's buffers hold, followed through views."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

_MOST_WORK = 10_000  # of numpy's exact test for overlap

Content = TypeVar("Content")


@dataclass(frozen=True)
class View:
    """Some bytes of a storage. Any other hashable is a buffer that overlaps only itself."""

    storage: Hashable
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @cached_property
    def _bytes(self) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
        """An array with these addresses. It is never read."""
        start = as_strided(_ORIGIN, (2,), (self.offset,))[1:]
        return as_strided(start, self.shape, self.strides)

    def overlaps(self, other: "View") -> bool:
        try:
            return bool(np.shares_memory(self._bytes, other._bytes, _MOST_WORK))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True


_ORIGIN = np.zeros(1, np.uint8)


def overlap(one: Hashable, other: Hashable) -> bool:
    if isinstance(one, View) and isinstance(other, View) and one != other:
        return one.storage == other.storage and one.overlaps(other)
    return one == other


class Contents(Generic[Content]):
    def __init__(self) -> None:
        self._by_storage: dict[Hashable, list[tuple[Hashable, Content]]] = {}

    def put(self, buffer: Hashable, content: Content) -> None:
        """Whatever it overlaps is forgotten."""
        held = self._by_storage.setdefault(_storage_of(buffer), [])
        held[:] = [*(pair for pair in held if not overlap(pair[0], buffer)), (buffer, content)]

    def under(self, buffer: Hashable) -> list[Content]:
        held = self._by_storage.get(_storage_of(buffer), ())
        return [content for part, content in held if overlap(part, buffer)]


def _storage_of(buffer: Hashable) -> Hashable:
    return buffer.storage if isinstance(buffer, View) else buffer
