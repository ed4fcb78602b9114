"""All that a script's launches depended on, so that a finding is reused only while it stands."""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from pipeproof.sources.recorder.job import Recording
from pipeproof.sources.recorder.looks import Looks, Stamp, stamp_of
from pipeproof.text.inputs import note_read

_LARGEST_HASHED = 16 * 2**20  # a larger file is known by its stamp
_MOST_FILES = 20_000
_TICK_NANOSECONDS = 20_000_000  # files are dated by a coarser clock
_VOLATILE = ("_", "SHLVL", "PWD", "OLDPWD", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER")
_OF_TOOLS = {"__pycache__", ".git", ".github", ".pipeproof-cache", ".pytest_cache", ".mypy_cache"}
_NOT_DATA = (".py", ".md", ".rst")


@dataclass(frozen=True)
class Beginning:
    nanoseconds: int
    surroundings: str

    @classmethod
    def now(cls, variables: Mapping[str, str]) -> "Beginning":
        return cls(time.time_ns() - _TICK_NANOSECONDS, surroundings(variables))


@dataclass(frozen=True)
class Footprint:
    surroundings: str
    looked_at: tuple[str, ...]
    read: tuple[str, ...]  # those of them that no output may replace
    listed: tuple[str, ...]
    sought: dict[str, tuple[str, ...]]
    tree: str | None  # the folder whose every file compiled code may have read
    written: tuple[str, ...]
    state: str = ""

    def is_unchanged(self) -> bool:
        if self.surroundings != surroundings(os.environ) or self.state != self.present_state():
            return False
        for file in self.read:
            note_read(file)
        return True

    def present_state(self) -> str:
        found = [
            [entry for entry in _entries(folder) if entry.partition(".")[0].rstrip("/") in names]
            for folder, names in self.sought.items()
        ]
        files = [(path, _content(path, stamp_of(path))) for path in (*self.looked_at, *self.data())]
        return _digest([files, found, list(map(_entries, self.listed))])

    def data(self) -> list[str]:
        return sorted(set(_data_under(self.tree)) - set(self.written)) if self.tree else []


def footprint_of(made: Sequence[Recording], directory: str, began: Beginning) -> Footprint | None:
    """None where the launches leaned on something unseen, or on what has changed since."""
    ranks = [looks for recording in made for looks in recording.looks]
    every = [looks for looks in ranks if looks and not looks.opaque]
    if not every or len(every) < len(ranks):
        return None
    own = {path for looks in every for path in looks.made}
    seen = {
        (path, stamp)
        for looks in every
        for path, stamp in looks.seen.items()
        # What one rank wrote and another read is no input.
        if not (path in own and stamp.changed >= began.nanoseconds) and not _is_scratch(path)
    }
    footprint = Footprint(
        began.surroundings,
        tuple(sorted({path for path, _ in seen})),
        tuple(sorted({file for recording in made for file in recording.files})),
        tuple(sorted({f for looks in every for f in looks.listed if not _is_scratch(f)})),
        _sought(every),
        str(Path(directory).resolve()) if any(looks.native for looks in every) else None,
        tuple(sorted(own.union(*(looks.written for looks in every)))),
    )
    try:
        footprint = replace(footprint, state=footprint.present_state())
        # Only now, so that what was hashed is what the ranks saw.
        is_steady = all(
            stamp_of(path) == stamp and stamp.changed < began.nanoseconds for path, stamp in seen
        ) and not any(_changed_since(f, began) for f in (*footprint.listed, *footprint.data()))
        return footprint if is_steady and not _appeared(footprint, began) else None
    except OSError:
        return None


def _sought(every: Iterable[Looks]) -> dict[str, tuple[str, ...]]:
    names: dict[str, set[str]] = {}
    for looks in every:
        for folder, modules in looks.sought.items():
            names.setdefault(folder, set()).update(modules)
    return {folder: tuple(sorted(names[folder])) for folder in sorted(names) if folder}


def _appeared(footprint: Footprint, began: Beginning) -> bool:
    """Whether a module came into being after it may have been sought."""
    return any(
        _changed_since(f"{folder}/{name}.py", began)
        for folder, names in footprint.sought.items()
        if _changed_since(folder, began)
        for name in names
    )


def _changed_since(path: str, began: Beginning) -> bool:
    return os.path.exists(path) and Path(path).stat().st_ctime_ns >= began.nanoseconds  # noqa: PTH110


def _is_scratch(path: str) -> bool:
    """In one of the folders that pipeproof made for the launch, and has removed."""
    top = f"{tempfile.gettempdir()}{os.sep}"
    folder = path.removeprefix(top).partition(os.sep)[0]
    return folder.startswith("pipeproof-") and not Path(top, folder).exists()


def surroundings(variables: Mapping[str, str]) -> str:
    """Every variable, since compiled code reads them unseen, and every package's release."""
    releases = [
        (entry, _content(record := f"{folder}/{entry}RECORD", stamp_of(record)))
        for folder in filter(None, sys.path)
        for entry in _entries(folder)
        if entry.endswith((".dist-info/", ".egg-info/"))
    ]
    steady = sorted(pair for pair in variables.items() if pair[0] not in _VOLATILE)
    return _digest([steady, sys.executable, sys.path, releases])


def _entries(folder: str) -> list[str]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return sorted(e.name + "/" * e.is_dir() for e in entries if e.name not in _OF_TOOLS)
    return []


def _data_under(top: str) -> Iterator[str]:
    count = 0
    for folder, below, names in os.walk(top, followlinks=True):
        count += 1 + len(names)
        if count > _MOST_FILES:
            raise OSError(f"{top} has too many files to follow")
        if "pyvenv.cfg" in names:
            below.clear()
            continue
        below[:] = set(below) - _OF_TOOLS
        specs = (".toml", "baseline.json") if Path(folder).name == "specs" else ()
        yield from (f"{folder}/{name}" for name in names if not name.endswith(_NOT_DATA + specs))


@lru_cache(maxsize=4 * _MOST_FILES)
def _content(path: str, stamp: Stamp) -> object:
    if not stamp.kind.startswith("file") or stamp.size > _LARGEST_HASHED:
        return stamp
    try:
        with Path(path).open("rb") as file:
            return stamp.kind, hashlib.file_digest(file, "sha256").hexdigest()
    except PermissionError:
        return stamp


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
