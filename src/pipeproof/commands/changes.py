"""What moved between two sets of points, in words."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pipeproof.commands.points import Change, Outcome, Point
from pipeproof.core.findings import Size
from pipeproof.core.units import format_bytes

_Direction = Literal["worse", "better", "other"]
_Move = tuple[_Direction, str, str]  # its direction, what kind of thing moved, and the words

DOES: dict[Outcome, str] = {
    "ok": "holds",
    "unknown": "is undecided",
    "over-budget": "is over its budget",
    "partly-refused": "is refused on some ranks only",
    "deadlock": "hangs",
    "mispaired": "mispairs messages",
    "incomplete": "is incomplete",
    "refused": "is refused",
    "memory": "misses its memory bound",
    "numerics": "trains to other numbers",
}


def at(size: Size | None) -> str:
    return f" at {size}" if size else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def changes_between(before: Sequence[Point], after: Sequence[Point]) -> tuple[Change, ...]:
    """Each kind of move is told once, at the smallest size that shows it."""
    if len(before) == len(after) == 1 and not (before[0].size and after[0].size):
        old, new = {after[0].size: before[0]}, {after[0].size: after[0]}
    else:
        old, new = {p.size: p for p in before}, {p.size: p for p in after}
    moves: dict[tuple[_Direction, str], list[str]] = {}
    for size in sorted(old.keys() | new.keys(), key=lambda size: size or Size(0, 0)):
        for direction, kind, words in _moves(old.get(size), new.get(size)):
            moves.setdefault((direction, kind), []).append(words + at(size))
    changes = [
        Change(direction, first + (f" (and {counted(len(more), 'more size')})" if more else ""))
        for (direction, _), (first, *more) in moves.items()
    ]
    return tuple(sorted(changes, key=lambda change: change.direction != "worse"))


def _moves(old: Point | None, new: Point | None) -> Iterator[_Move]:
    if old is None:
        yield "other", "added", "newly checked"
        return
    if new is None:
        if old.outcome != "refused":
            yield "worse", "dropped", "no longer checked"
        return
    if old.outcome != new.outcome:
        yield _outcome_move(old.outcome, new.outcome)
    yield from _peak_moves("peak", old.peak_activations, new.peak_activations)
    yield from _peak_moves("memory", old.peak_bytes, new.peak_bytes)
    was, now = old.bubble_share, new.bubble_share
    if was is not None and now is not None and was != now:
        yield "worse" if now > was else "better", "bubble", f"bubble share {was:.2%} -> {now:.2%}"
    if new.outcome == "ok" and new.size and old.peak_bytes and not new.peak_bytes:
        yield "worse", "unsized", "memory is no longer measured in bytes"


def _outcome_move(old: Outcome, new: Outcome) -> _Move:
    if new == "ok":
        return "better", old, "now accepted" if old == "refused" else f"no longer {DOES[old]}"
    words = "now " + DOES[new].removeprefix("is ")
    return "worse", new, words if old == "ok" else f"{words} (was {old})"


def _peak_moves(
    what: str, old: tuple[int, ...] | None, new: tuple[int, ...] | None
) -> Iterator[_Move]:
    if old is None or new is None:
        return
    if len(old) != len(new):
        yield "worse", "ranks", f"ranks {len(old)} -> {len(new)}"
        return
    growth = [now - was for was, now in zip(old, new, strict=True)]
    extremes: list[tuple[_Direction, int]] = [
        ("worse", max(0, *growth)),
        ("better", min(0, *growth)),
    ]
    for direction, most in extremes:
        if most:
            rank = growth.index(most)
            was, now = str(old[rank]), str(new[rank])
            if what == "memory":
                was, now = bytes_apart(old[rank], new[rank])
            yield direction, what, f"rank {rank} {what} {was} -> {now}"


def bytes_apart(one: int, other: int) -> tuple[str, str]:
    """Two sizes in words that show them to differ."""
    rounded = format_bytes(one), format_bytes(other)
    return rounded if rounded[0] != rounded[1] else (f"{one:,} B", f"{other:,} B")
