"""What moved between two sets of points, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from pipeproof.check.wording import counted
from pipeproof.commands.points import Change, Outcome, Point
from pipeproof.core.findings import Size
from pipeproof.core.units import format_bytes

_Direction = Literal["worse", "better", "other"]


class _Move(NamedTuple):
    direction: _Direction
    kind: str  # moves of one kind and direction are told together
    words: str
    amount: float = 0


DOES: dict[Outcome, str] = {
    "ok": "holds",
    "unknown": "is undecided",
    "over-budget": "is over its budget",
    "partly-refused": "stops on some ranks",
    "race": "has a race",
    "deadlock": "hangs",
    "mispaired": "mispairs messages",
    "hazard": "reuses memory that is still in use",
    "incomplete": "is incomplete",
    "refused": "is refused",
    "memory": "misses its memory bound",
    "numerics": "trains to other numbers",
}


def at(size: Size | None) -> str:
    return f" at {size}" if size else ""


def changes_between(before: Sequence[Point], after: Sequence[Point]) -> tuple[Change, ...]:
    """Each kind of move is told once: where it is largest, and else at the smallest size."""
    if len(before) == len(after) == 1 and not (before[0].size and after[0].size):
        before = [replace(before[0], size=after[0].size)]
    old, new = {p.size: p for p in before}, {p.size: p for p in after}
    alike: dict[tuple[_Direction, str], list[tuple[_Move, Size | None]]] = {}
    for size in sorted(old.keys() | new.keys(), key=lambda size: size or Size(0, 0)):
        for move in _moves(old.get(size), new.get(size)):
            alike.setdefault((move.direction, move.kind), []).append((move, size))
    changes = []
    for moves in alike.values():
        move, size = max(moves, key=lambda pair: pair[0].amount)
        more = f" (and {counted(len(moves) - 1, 'more size')})" if len(moves) > 1 else ""
        changes.append(Change(move.direction, move.words + at(size) + more))
    return tuple(sorted(changes, key=lambda change: change.direction != "worse"))


def _moves(old: Point | None, new: Point | None) -> Iterator[_Move]:
    if old is None:
        yield _Move("other", "added", "newly checked")
        return
    if new is None:
        if old.outcome != "refused":
            yield _Move("worse", "dropped", "no longer checked")
        return
    yield from _peak_moves("peak", old.peak_activations, new.peak_activations)
    yield from _peak_moves("memory", old.peak_bytes, new.peak_bytes)
    if old.outcome != new.outcome:
        yield _outcome_move(old.outcome, new.outcome)
    was, now = old.bubble_share, new.bubble_share
    if was is not None and now is not None and was != now:
        words = f"bubble share {was:.2%} -> {now:.2%}"
        yield _Move("worse" if now > was else "better", "bubble", words, round(abs(now - was), 9))
    if loses_its_bytes(old, new) and new.size:
        yield _Move("worse", "unsized", "memory is no longer measured in bytes")
    elif loses_its_bytes(
        old, new
    ):  # of a program, for which the solver may have had too little time
        yield _Move("other", "unsized", "memory is no longer known exactly, and is not compared")


def loses_its_bytes(old: Point, new: Point) -> bool:
    return new.outcome == "ok" and bool(old.peak_bytes) and not new.peak_bytes


def now_does(outcome: Outcome) -> str:
    return "now " + DOES[outcome].removeprefix("is ")


def _outcome_move(old: Outcome, new: Outcome) -> _Move:
    if new == "ok":
        words = "now accepted" if old == "refused" else "no longer " + DOES[old].removeprefix("is ")
        return _Move("better", old, words)
    return _Move("worse", new, now_does(new) + ("" if old == "ok" else f" (was {old})"))


def _peak_moves(
    what: str, old: tuple[int, ...] | None, new: tuple[int, ...] | None
) -> Iterator[_Move]:
    if old is None or new is None:
        return
    if len(old) != len(new):
        yield _Move("worse", "ranks", f"ranks {len(old)} -> {len(new)}")
        return
    growth = [now - was for was, now in zip(old, new, strict=True)]
    for most in filter(None, (max(0, *growth), min(0, *growth))):
        rank = growth.index(most)
        was, now = bytes_apart(old[rank], new[rank]) if what == "memory" else (old[rank], new[rank])
        words = f"rank {rank} {what} {was} -> {now}"
        yield _Move("worse" if most > 0 else "better", what, words, abs(most))


def bytes_apart(one: int, other: int) -> tuple[str, str]:
    """Two sizes in words that show them to differ."""
    rounded = format_bytes(one), format_bytes(other)
    return rounded if rounded[0] != rounded[1] else (f"{one:,} B", f"{other:,} B")
