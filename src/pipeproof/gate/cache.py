"""Findings, stored under the hash of everything that they depend on.

What a script depends on is known only once it has run, so its footprint is stored beside it.
"""

import hashlib
import os
from functools import cache
from pathlib import Path

import msgspec

from pipeproof.gate.footprint import Footprint, surroundings
from pipeproof.gate.question import EXECUTED, Question
from pipeproof.gate.result import Finding
from pipeproof.gate.tool_digest import (
    executor_digest,
    libraries_digest,
    own_digest,
    own_stamps,
    package_digest,
)
from pipeproof.sources.pass_file import BUILT_IN_PASSES
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of
from pipeproof.text.files import write_text

DEFAULT_CACHE = Path(".pipeproof-cache")
_FORMAT = "pipeproof.cache/2"
_MAX_ENTRY_BYTES = 64 * 2**20


class Cache:
    """The tools are hashed once for each Cache, so make a new one for each gate."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own, self._libraries = cache(own_digest), cache(libraries_digest)
        self._executor, self._package = cache(executor_digest), cache(package_digest)
        self._surroundings = cache(lambda: surroundings(os.environ))
        self._own_stamps = own_stamps()

    def key_of(self, question: Question, subject: Subject | None = None) -> str | None:
        """None where something that the finding depends on cannot be hashed."""
        subject = _subject_of(question, subject)
        own_rules = question.rules not in (None, *BUILT_IN_PASSES)
        if question.training.model or own_rules:
            return None
        try:
            if subject and subject.digest is None:
                return None
            parts = (
                _FORMAT,
                question,
                self._of_subject(subject, question) if subject else (),
                self._own(),
                self._libraries(),
                self._executor() if question.property in EXECUTED else "",
            )
        except OSError:
            return None
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _of_subject(self, subject: Subject, question: Question) -> list[object]:
        parts: list[object] = [subject.digest]
        if packages := subject.kind.packages(subject.name):
            # A module may read any variable, and import any other package, while it is loaded.
            parts += [*(self._package(*names) for names in packages.items()), self._surroundings()]
        if subject.kind.has_footprint:  # which has whole paths, and a copied folder would keep them
            parts += [Path.cwd(), Path(question.directory or "").resolve(), self._executor()]
        return parts

    def get(self, key: str) -> Finding | None:
        """An entry that was damaged, edited or moved to another key is as good as absent."""
        try:
            with (self.folder / key).open("rb") as file:
                seal, _, body = file.read(_MAX_ENTRY_BYTES).partition(b"\n")
            if seal != _seal(key, body).encode():
                return None
            finding, footprint = msgspec.json.decode(body, type=tuple[Finding, Footprint | None])
            return finding if footprint is None or footprint.is_unchanged() else None
        except (OSError, msgspec.DecodeError):
            return None

    def put(
        self,
        key: str,
        question: Question,
        finding: Finding,
        subject: Subject | None = None,
        footprint: Footprint | None = None,
    ) -> None:
        """`key` was taken before the question was judged."""
        if finding.undecided:  # more time, or a quieter machine, may decide it
            return
        subject = _subject_of(question, subject)
        if subject and subject.kind.has_footprint and footprint is None:
            return
        try:
            if self.key_of(question, subject) != key or self._is_edited(subject):
                return
            body = msgspec.json.encode((finding, footprint))
        except (OSError, UnicodeEncodeError):
            return
        if not self.folder.exists():
            write_text(self.folder / ".gitignore", "*\n")
        write_text(self.folder / key, f"{_seal(key, body)}\n{body.decode()}")

    def _is_edited(self, subject: Subject | None) -> bool:
        """What was edited while it was being judged belongs under neither key."""
        if own_stamps() != self._own_stamps:
            return True
        if subject is None or subject.kind.digest is None:
            return False
        packages = subject.kind.packages(subject.name).items()
        return subject.kind.digest(subject) != subject.digest or any(
            package_digest(*names) != self._package(*names) for names in packages
        )


def _subject_of(question: Question, loaded: Subject | None) -> Subject | None:
    return loaded or (subject_of(question.subject) if question.subject else None)


def _seal(key: str, body: bytes) -> str:
    return hashlib.sha256(key.encode() + body).hexdigest()
