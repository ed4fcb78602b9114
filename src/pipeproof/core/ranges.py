"""Ranges of sizes, as people write them."""

import re

from pipeproof.core.errors import InputError, quoted
from pipeproof.core.limits import MAX_MICROBATCHES, require_at_most
from pipeproof.core.units import split_list

_RANGE = re.compile(r"([0-9]{1,30})(?:\s*\.\.\s*([0-9]{1,30})(?:\s*:\s*([0-9]{1,30}))?)?")


def parse_range(text: str, flag: str) -> tuple[int, ...]:
    """`4`, `2..8` with both ends, `8..64:8` with a step, or several with commas between."""
    values: set[int] = set()
    for part in split_list(text, flag):
        match = _RANGE.fullmatch(part.strip())
        if not match:
            raise InputError(
                f"{flag} takes a number or a range, such as 4, 2..8, 8..64:8 or 2,4,8, "
                f"not {quoted(text)}"
            )
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if first < 1:
            raise InputError(f"{flag} must be at least 1, not {first}")
        if last < first or step < 1:
            raise InputError(f"{flag} {part.strip()} is empty; a range counts upwards, as in 2..8")
        require_at_most(last, MAX_MICROBATCHES, flag)
        values.update(range(first, last + 1, step))
    return tuple(sorted(values))
