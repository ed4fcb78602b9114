"""The one loop over sizes, for `check` of a range, `diff` and the gate."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from pipeproof.core.errors import WorkerError
from pipeproof.core.settings import Settings
from pipeproof.processes.pool import Pool

Answer = TypeVar("Answer")

_SECONDS_TO_START = 1.0  # a worker, before it loads the subject
_LONGEST_SHARE = 8


def at_each_size(
    judge: Callable[[Settings], Answer], sizes: Sequence[Settings], jobs: int | None = 1
) -> Iterator[Answer]:
    """In order. Sizes stay in this process until they have cost more than workers would."""
    with closing(Pool(jobs, ["pipeproof.commands.check"])) as pool:
        start = time.monotonic()
        yield judge(sizes[0])
        now = time.monotonic()
        cost_of_a_worker = _SECONDS_TO_START + (now - start)  # the first size loads the subject
        share_from = now + cost_of_a_worker
        done = 1
        while done < len(sizes) and (pool.jobs == 1 or time.monotonic() < share_from):
            yield judge(sizes[done])
            done += 1
        yield from _shared(judge, sizes[done:], pool)


def _shared(
    judge: Callable[[Settings], Answer], sizes: Sequence[Settings], pool: Pool
) -> Iterator[Answer]:
    length = max(1, min(_LONGEST_SHARE, len(sizes) // (8 * pool.jobs)))
    shares = [sizes[first : first + length] for first in range(0, len(sizes), length)]
    ready: dict[int, list[Answer]] = {}
    following = 0
    for done in pool.answers([partial(_each, judge, share) for share in shares]):
        if isinstance(done.answer, WorkerError):
            raise WorkerError(f"the sweep is not finished: {done.answer}; try --jobs 1")
        if isinstance(done.answer, BaseException):
            raise done.answer
        ready[done.number] = done.answer
        while following in ready:
            yield from ready.pop(following)
            following += 1


def _each(judge: Callable[[Settings], Answer], sizes: Sequence[Settings]) -> list[Answer]:
    return [judge(settings) for settings in sizes]
