"""Undoing what a spreadsheet or an editor does to a schedule CSV."""

import csv
import io
import re

from pipeproof.core.errors import InputError, quoted
from pipeproof.core.findings import Place

_DELIMITERS = ",;\t|"
_CLEAN_BYTES = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_,\n"
_BLANKS = " \t\u00a0\u2007\u202f\u200b\u2060\ufeff\u3000"
_OVERLAPPED = re.compile(r"\([^()\n]{1,200}\)")
# Anything that starts as an action does is read as one, so that a slip is an error and not a title.
_LIKE_ACTION = re.compile(
    r"(?!1F1B)\(?\s*-?\d+\s*(?:[A-Z_]+\d|UNSHARD|RESHARD|REDUCE_GRAD)|[FB]\d+$", re.I
)
_OTHER_START = re.compile(r"^,*(?!\(?\d+[A-Z_]+\d|\d+UNSHARD)[^,\n]|^1F1B", re.M)
_RANK_NAME = re.compile(r"(?:[A-Z]+[ _:#=-]*){0,3}(\d{1,9}):?")
# Stands for a separator inside a cell. No action has it, so the cell is still refused.
_INSIDE = "\u00b7"


def clean_table(text: str, file: str) -> str:
    """Upper-case cells between commas, with titles and rank names blanked.

    Every cell stays in its row and column, so that messages point to the right spot.
    """
    if _is_clean(text):
        return text
    rows = _split(text, file)
    _blank_titles(rows)
    while _blank_rank_names(rows, file):
        pass
    return "\n".join(",".join(row) for row in rows)


def _is_clean(text: str) -> bool:
    if not text.isascii():
        return False
    others = text.encode().translate(None, _CLEAN_BYTES)
    starts = "\n".join(line.lstrip(",")[:40] for line in text.split("\n"))
    return not others.replace(b"(;)", b"") and not _OTHER_START.search(starts)


def _split(text: str, file: str) -> list[list[str]]:
    text = _OVERLAPPED.sub(lambda cell: cell[0].replace(";", "\x1f"), text)
    with_actions = [line for line in text.split("\n") if _LIKE_ACTION.search(line[:400])]
    delimiter = max(_DELIMITERS, key=lambda mark: sum(line.count(mark) for line in with_actions))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            is_comment = (
                row and row[0].lstrip().startswith("#") and not any(map(_is_action, row[1:]))
            )
            rows.append([] if is_comment else [_clean_cell(cell) for cell in row])
    except csv.Error as error:
        raise InputError(f"this is not a table: {error}", Place(file, len(rows) + 1)) from None
    return rows


def _is_action(cell: str) -> bool:
    return bool(_LIKE_ACTION.match(cell))


def _clean_cell(cell: str) -> str:
    cell = cell.replace("\x1f", ";").strip(_BLANKS + "\n")
    if len(cell) > 1 and cell[0] == cell[-1] == "'":
        cell = cell[1:-1]
    # Some other letters have an ASCII upper case, which would turn a slip into an action.
    return (cell.upper() if cell.isascii() else cell).replace(",", _INSIDE).replace("\n", _INSIDE)


def _blank_titles(rows: list[list[str]]) -> None:
    first = next((at for at, row in enumerate(rows) if any(map(_is_action, row))), 0)
    rows[:first] = [[] for _ in range(first)]


def _blank_rank_names(rows: list[list[str]], file: str) -> bool:
    """Blank the first column that is in use, if it names the ranks."""
    used = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    if not any(_is_action(cell) for _, row in used for cell in row):
        return False
    column = min(next(at for at, cell in enumerate(row) if cell) for _, row in used)
    names = [row[column] for _, row in used]
    if not all(names) or any(map(_is_action, names)):
        return False
    numbers = [int(match[1]) for name in names if (match := _RANK_NAME.fullmatch(name))]
    if len(names) == 1 and not numbers:
        return False
    for rank, (number, row) in enumerate(used):
        place = Place(file, number, column + 1)
        if not any(row[column + 1 :]):
            raise InputError(f"{quoted(row[column])} begins a row that has no actions", place)
        if len(numbers) == len(names) and numbers[rank] != rank + min(*numbers, 1):
            raise InputError(
                f"this row is named {quoted(row[column])}, but it stands where rank {rank} does; "
                "list every rank, in order",
                place,
            )
        row[column] = ""
    return True
