"""Notices a rank that waits until something happens which is not recorded, such as a new file."""

import ast
import linecache
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import here, thread, wrap


def _is_training() -> bool:
    """Before that, ranks commonly take turns at a cache, and no call of theirs is under way."""
    on_main = threading.current_thread() is threading.main_thread()
    return thread.watched and on_main and capture.now.training


def _look(original: Any, *args: Any, **kwargs: Any) -> Any:
    found = original(*args, **kwargs)
    if not found and _is_training():
        capture.now.idle_since = capture.now.progress
    elif _is_training():
        caller = sys._getframe(2)
        if caller.f_lineno in _waiting_lines(caller.f_code.co_filename):
            capture.now.writer.gap("it waits for a file, whose making is not recorded", here())
    return found


@cache
def _waiting_lines(file: str) -> set[int]:
    """Where a look is part of a wait, even if its file is there at once in this run."""
    lines: set[int] = set()
    with suppress(SyntaxError, ValueError):
        for loop in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(loop, ast.While | ast.For):
                inner = [node for node in ast.walk(loop) if node is not loop]
                if any(isinstance(node, ast.While | ast.For) for node in inner):
                    continue
                calls = (ast.unparse(node.func) for node in inner if isinstance(node, ast.Call))
                if any(name.endswith("sleep") for name in calls):
                    lines.update(range(loop.lineno, (loop.end_lineno or 0) + 1))
                elif isinstance(loop, ast.While) and ast.unparse(loop.test).startswith("not "):
                    lines.update(range(loop.lineno, (loop.test.end_lineno or 0) + 1))
    return lines


def _sleep(original: Any, seconds: float) -> None:
    now = capture.now
    if _is_training():
        if now.idle_since == now.progress:
            now.writer.gap("it sleeps in a wait for something that is not recorded", here())
        now.idle_since = now.progress
    original(seconds)


def install() -> None:
    for owner, names in ((os.path, ("exists", "isfile", "isdir")), (Path, ("exists", "is_file"))):
        for name in names:
            wrap(owner, name, _look)
    wrap(time, "sleep", _sleep)
