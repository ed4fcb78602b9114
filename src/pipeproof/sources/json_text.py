"""Strict JSON: bounded nesting, no repeated keys, and errors that name their line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pipeproof.core.errors import InputError, quoted
from pipeproof.core.findings import Place
from pipeproof.core.limits import MAX_NESTING

_TO_NEXT_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class _RepeatedKey(Exception):
    pass


def parse_json(text: str, file: str) -> Any:
    closed = 0

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal closed
        members = dict(pairs)
        if len(members) < len(pairs):
            raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
        closed += 1
        return members

    for _, depth, line in brackets(text):
        if depth > MAX_NESTING:
            raise InputError(f"nested beyond the limit of {MAX_NESTING} levels", Place(file, line))
    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
    except _RepeatedKey as error:
        line = [line for mark, _, line in brackets(text) if mark == "}"][closed]
        cause = f"the key {quoted(error.args[0])} is given twice in the object that ends here"
        raise InputError(cause, Place(file, line)) from None
    except json.JSONDecodeError as error:
        cause = (
            f"not valid JSON at column {error.colno}: {error.msg}{_likely_slip(text, error.pos)}"
        )
        raise InputError(cause, Place(file, error.lineno)) from None
    except ValueError:
        raise InputError("a number in it has too many digits", Place(file)) from None
    if "\\u" in text and _LONE_SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        raise InputError("a string in it holds half of a Unicode character", Place(file))
    return value


def brackets(text: str) -> Iterator[tuple[str, int, int]]:
    """Each bracket outside strings, with the depth of what it opens or closes, and its line."""
    at, depth, line = 0, 0, 1
    while match := _TO_NEXT_BRACKET.match(text, at):
        line += text.count("\n", at, match.end())
        at, mark = match.end(), match[1]
        depth += mark in "[{"
        yield mark, depth, line
        depth -= mark in "]}"


def _likely_slip(text: str, at: int) -> str:
    here = text[at : at + 1]
    if not here:
        return "; the file ends too early"
    if here in "/#":
        return "; JSON has no comments"
    if here in "'\u201c\u201d":
        return '; JSON takes plain double quotes (")'
    if here in "]}" and text[:at].rstrip().endswith(","):
        return "; remove the comma before the bracket"
    return ""
