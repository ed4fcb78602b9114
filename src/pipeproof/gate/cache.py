"""Findings, stored under the hash of everything that they depend on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pipeproof.core.files import write_text
from pipeproof.gate.question import EXECUTED, Question
from pipeproof.gate.result import Finding
from pipeproof.gate.subject_digest import subject_digest
from pipeproof.gate.subjects import own_code
from pipeproof.gate.tool_digest import tool_digest

DEFAULT_CACHE = Path(".pipeproof-cache")
_FORMAT = "pipeproof.cache/1"
_MAX_ENTRY_BYTES = 64 * 2**20


def key_of(question: Question) -> str | None:
    """None where something that the finding depends on cannot be hashed."""
    subject = subject_digest(question.subject)
    if subject is None or question.training.model or own_code(question.rules or ""):
        return None
    tools = tool_digest(executes=question.property in EXECUTED)
    if tools is None:
        return None
    return hashlib.sha256(ascii((_FORMAT, question, subject, tools)).encode()).hexdigest()


@dataclass(frozen=True)
class Cache:
    folder: Path

    def get(self, key: str) -> Finding | None:
        """An entry that was damaged, edited or moved to another key is as good as absent."""
        try:
            with (self.folder / key).open("rb") as file:
                seal, _, body = file.read(_MAX_ENTRY_BYTES).partition(b"\n")
            if seal != _seal(key, body).encode():
                return None
            return msgspec.json.decode(body, type=Finding)
        except (OSError, msgspec.DecodeError):
            return None

    def put(self, key: str, finding: Finding) -> None:
        if finding.undecided:  # more time, or a quieter machine, may decide it
            return
        try:
            body = msgspec.json.encode(finding)
        except UnicodeEncodeError:  # a file name that is not text
            return
        if not self.folder.exists():
            write_text(self.folder / ".gitignore", "*\n")
        write_text(self.folder / key, f"{_seal(key, body)}\n{body.decode()}")


def _seal(key: str, body: bytes) -> str:
    return hashlib.sha256(key.encode() + body).hexdigest()
