"""The baseline: what each claim of a folder's specs came to when it was last accepted."""

import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from pipeproof.commands.changes import changes_between, now_does
from pipeproof.commands.points import Change, Outcome, Point
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Basis, Place, Size
from pipeproof.gate.accepted_sizes import USUAL_SAMPLES, change_of_peak, change_of_rules
from pipeproof.gate.question import Claim, Question
from pipeproof.gate.result import Finding
from pipeproof.gate.spec import Property
from pipeproof.gate.terms import changes_of_terms
from pipeproof.text.files import read_text
from pipeproof.text.json_text import parse_json
from pipeproof.text.strict import convert

BASELINE_NAME = "baseline.json"
FORMAT: Literal["pipeproof.baseline/2"] = "pipeproof.baseline/2"
_FIRST_FORMAT = "pipeproof.baseline/1"
MAX_BASELINE_BYTES = 32 * 2**20
_DEPTH_OF_TERMS = 4  # which go on one line

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Row(_Table, frozen=True, kw_only=True):
    """One size. A program has no pp or micro-batches."""

    pp: _Count = 0
    microbatches: _Count = 0
    chunks: _Count = 1
    outcome: Outcome
    peaks: tuple[_Count, ...] | None = None
    bytes: tuple[_Count, ...] | None = None
    bubble_share: Annotated[float, Meta(ge=0, le=1)] | None = None


class Entry(_Table, frozen=True, kw_only=True):
    """One claim. It holds nothing that differs from machine to machine."""

    property: Property
    statement: str
    outcome: Outcome
    proved: bool = False
    accepts: tuple[str, ...] = ()  # what a proof for all sizes asks of a size
    peak: str | None = None  # of activations, where its formula was proved for all sizes
    terms: dict[str, str | int | bool] = {}  # what the subject chose, and not the spec
    smallest: str = ""  # the smallest size that fails
    added: _Count | None = None
    sizes: tuple[Row, ...] = ()


Entries = dict[str, dict[str, Entry]]  # by the spec's file name, then by the claim's name


class Baseline(_Table, frozen=True):
    format: Literal["pipeproof.baseline/2"]
    specs: Entries
    subfolders: tuple[str, ...] = ()  # that hold specs, so that none can vanish with its baseline


def entry_of(claim: Claim, finding: Finding) -> Entry:
    return Entry(
        property=claim.question.property,
        statement=claim.statement,
        outcome=finding.outcome,
        proved=finding.basis == Basis.PROVED and finding.outcome == "ok",
        accepts=finding.accepts,
        peak=finding.peak,
        terms=dict(finding.terms),
        smallest=str(finding.smallest or ""),
        added=finding.added,
        sizes=tuple(map(_row, finding.points)),
    )


def following(question: Question, recorded: Entry | None) -> Question:
    """A claim on all sizes keeps its sample, so that its figures can be compared."""
    if question.sizes != "all" or recorded is None or len(recorded.sizes) != 1:
        return question
    size = _point(recorded.sizes[0]).size
    if size is None or (size.pp, size.microbatches) == USUAL_SAMPLES[0]:
        return question
    return replace(question, sample=size)


def _row(point: Point) -> Row:
    size = point.size or Size(0, 0)
    return Row(
        pp=size.pp,
        microbatches=size.microbatches,
        chunks=size.chunks,
        outcome=point.outcome,
        peaks=point.peak_activations,
        bytes=point.peak_bytes,
        bubble_share=point.bubble_share,
    )


def _point(row: Row) -> Point:
    size = Size(row.pp, row.microbatches, row.chunks) if row.pp else None
    return Point(size, row.outcome, row.peaks or None, row.bytes or None, row.bubble_share)


def changes_since(old: Entry, new: Entry) -> tuple[Change, ...]:
    changes = list(changes_between(list(map(_point, old.sizes)), list(map(_point, new.sizes))))
    where = f" at {new.smallest}" if new.smallest else ""
    now = now_does(new.outcome)
    told = any(f"{change.message} ".startswith(f"{now}{where} ") for change in changes)
    if new.outcome == "ok" != old.outcome:
        changes.append(Change("better", "now holds"))
    elif old.outcome == "ok" != new.outcome and not told:
        # Under a proof the rows are only a sample, and the smallest size says more than they do.
        changes = [change for change in changes if not change.message.startswith(now)]
        changes.append(Change("worse", now + where))
    elif old.outcome != "ok" and (old.outcome, old.smallest) != (new.outcome, new.smallest):
        was = old.outcome + (f" at {old.smallest}" if old.smallest else "")
        changes.append(Change("worse", f"fails differently: {new.outcome}{where}, was {was}"))
    if old.property != new.property:
        changes.append(Change("worse", f"no longer claims {old.property}"))
    if old.proved and not new.proved and new.outcome == "ok":
        changes.append(Change("worse", "no longer proved for all sizes"))
    if old.proved and new.proved:
        changes += filter(None, [change_of_rules(old.accepts, new.accepts)])
        peak_rose = any(c.direction == "worse" and " peak " in c.message for c in changes)
        if old.peak and not peak_rose:
            rules = (*old.accepts, *new.accepts)
            changes += filter(None, [change_of_peak(old.peak, new.peak, rules)])
    changes += changes_of_terms(old.terms, new.terms)
    if old.added is not None and new.added is not None and old.added != new.added:
        words = f"added dependencies {old.added} -> {new.added}"
        changes.append(Change("worse" if new.added > old.added else "better", words))
    if old.statement != new.statement:
        changes.append(Change("other", f"the claim was: {old.statement}"))
    return tuple(sorted(changes, key=lambda change: change.direction != "worse"))


def lacks_something(old: Entry, finding: Finding) -> bool:
    """Whether the entry, perhaps of the first format, has less than could be compared."""
    return bool((finding.peak and not old.peak) or (finding.terms and not old.terms))


def read_baseline(path: Path) -> Baseline | None:
    """None where there is no baseline."""
    if not os.path.lexists(path):
        return None
    return parse_baseline(read_text(path, MAX_BASELINE_BYTES), str(path))


def parse_baseline(text: str, file: str) -> Baseline:
    try:
        if conflict := re.search("^<<<<<<<", text, re.MULTILINE):
            line = text.count("\n", 0, conflict.start()) + 1
            raise InputError("it holds a merge conflict", Place(file, line))
        data = parse_json(text, file)
        if not isinstance(data, dict) or data.get("format") not in (FORMAT, _FIRST_FORMAT):
            raise InputError(
                f'this is not a baseline that this release reads: its `format` is not "{FORMAT}"'
            )
        baseline = convert({**data, "format": FORMAT}, Baseline, lambda *_: Place(file))
        return baseline if data["format"] == FORMAT else _migrated(baseline)
    except InputError as error:
        advice = "; restore it, or move it away and run `pipeproof gate --update`"
        raise InputError(error.cause + advice, error.place or Place(file)) from None


def _migrated(first: Baseline) -> Baseline:
    """The first format has no terms or subfolders, and a proved peak only in its statement."""

    def with_peak(entry: Entry) -> Entry:
        stated = re.fullmatch(
            r"peak activations equal (?!the )(.*), for all sizes", entry.statement
        )
        return structs.replace(entry, peak=stated[1]) if stated and entry.proved else entry

    specs = {
        spec: {name: with_peak(entry) for name, entry in entries.items()}
        for spec, entries in first.specs.items()
    }
    return Baseline(FORMAT, specs)


def baseline_text(entries: Entries, subfolders: Sequence[str] = ()) -> str:
    """Sorted, with one line for each size, so that a diff shows just what moved."""
    specs = {spec: dict(sorted(claims.items())) for spec, claims in sorted(entries.items())}
    baseline = Baseline(FORMAT, specs, tuple(sorted(subfolders)))
    text = _indented(msgspec.to_builtins(baseline), "") + "\n"
    if len(text.encode()) > MAX_BASELINE_BYTES:
        raise InputError("the baseline would be too large to read back; list fewer sizes")
    return text


def _indented(value: object, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, Mapping) and value and len(indent) < _DEPTH_OF_TERMS * 2:
        lines = [f"{json.dumps(key)}: {_indented(item, inner)}" for key, item in value.items()]
        brackets = "{}"
    elif isinstance(value, list | tuple) and value:
        lines, brackets = list(map(json.dumps, value)), "[]"
    else:
        return json.dumps(value)
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps two gates from losing each other's updates. A lock on the folder leaves no file."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
