"""Source lines of running code, named as a person would name them."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from pipeproof.core.findings import Place

Passed = Callable[[CodeType], bool]  # whether code only passes a call on, and is not to be cited

_OWN = (str(Path(__file__).parent), str(Path(__file__).parents[2] / "record.py"))
_DISPATCH = (
    "torch.distributed.distributed_c10d",
    "torch.distributed.c10d_logger",
    "torch.overrides",
)


def caller(passed: Passed) -> Place | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and (_is_plumbing(frame) or passed(frame.f_code)):
        frame = frame.f_back
    return place_of(frame.f_code.co_filename, frame.f_lineno) if frame else None


def enclosing_batch() -> FrameType | None:
    """The running call of `batch_isend_irecv`, which hands its parts over one by one."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_plumbing(frame):
        if frame.f_code.co_name == "batch_isend_irecv":
            return frame
        frame = frame.f_back
    return None


def _is_plumbing(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _DISPATCH or frame.f_code.co_filename.startswith(_OWN)


def place_of(file: str, line: int | None) -> Place:
    return Place(_short(file), line)


@cache
def _short(file: str) -> str:
    """An installed file is named from its package down, the same on every machine."""
    parts = Path(file).parts
    for depth, part in reversed(list(enumerate(parts))):
        if part in ("site-packages", "dist-packages"):
            return "/".join(parts[depth + 1 :])
    return file
