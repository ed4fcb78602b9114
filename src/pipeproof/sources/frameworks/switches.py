"""The values of `--option name=value`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pipeproof.core.errors import InputError, quoted, unknown_name

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_switches(
    subject: str, options: Mapping[str, str], examples: Mapping[str, object]
) -> dict[str, Any]:
    """Each value gets the type of its example. Where that is None, the text decides."""
    for name in options:
        if not examples:
            raise InputError(f"unknown option {quoted(name)}; {subject} has no options")
        if name not in examples:
            raise unknown_name(f"{subject} option", name, examples)
    return {name: _value(name, text, examples[name]) for name, text in options.items()}


def _value(name: str, text: str, example: object) -> object:
    word = text.strip().lower()
    if isinstance(example, str):
        return text
    if isinstance(example, bool):
        if word not in (*_TRUTHS, "0", "1"):
            raise InputError(f"--option {name} takes true or false, not {quoted(text)}")
        return _TRUTHS.get(word, word == "1")
    with suppress(ValueError):
        return int(word)
    if isinstance(example, int):
        raise InputError(f"--option {name} takes a whole number, not {quoted(text)}")
    with suppress(ValueError):
        return float(word)
    if isinstance(example, float):
        raise InputError(f"--option {name} takes a number, not {quoted(text)}")
    return _TRUTHS.get(word, text)
