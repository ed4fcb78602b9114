"""Subjects as a spec names them: relative to the spec, wherever the gate is started."""

import os
from pathlib import Path

from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.sources.frameworks.registry import FRAMEWORKS, own_file
from pipeproof.sources.model_file import BUILT_IN


def is_framework(subject: str) -> bool:
    prefix, colon, _ = subject.partition(":")
    return bool(colon) and prefix in FRAMEWORKS


def is_model(subject: str) -> bool:
    return subject in BUILT_IN or (subject.lower().endswith(".py") and not is_framework(subject))


def own_code(subject: str) -> str | None:
    """The Python file of the user's that loading the subject runs."""
    if is_framework(subject):
        return own_file(subject)
    return subject if subject.lower().endswith(".py") else None


def resolve(written: str, folder: Path) -> str:
    """The name under which a command, started in the working directory, finds the subject."""
    if not written.isprintable():
        raise InputError(f"{quoted(written)} holds a control character; write paths with /")
    if written in BUILT_IN:
        return written
    if is_framework(written):
        file = own_file(written)
        prefix, _, rest = written.partition(":")
        return f"{prefix}:{existing(file, folder)}{rest.removeprefix(file)}" if file else written
    if ":" in written and not os.path.exists(folder / written):  # noqa: PTH110 (never raises)
        raise unknown_name("framework", written.partition(":")[0], FRAMEWORKS)
    path = existing(written, folder)
    return f"./{path}" if path in BUILT_IN or is_framework(path) else path


def resolve_factory(written: str | None, folder: Path) -> str | None:
    """The same for the model that a run trains: `package.module:factory` or `file.py:factory`."""
    file, _, factory = (written or "").rpartition(":")
    return f"{existing(file, folder)}:{factory}" if file.endswith(".py") else written


def resolve_rules(written: str | None, folder: Path) -> str | None:
    """The same for a repair's rules: a built-in name, or a file."""
    return existing(written, folder) if written and own_code(written) else written


def existing(written: str, folder: Path) -> str:
    path = folder / written.replace("\\", "/")
    try:
        if path.exists():
            # Links in the folders are followed as the system does; the file keeps its own name.
            return os.path.relpath(Path(os.path.realpath(path.parent), path.name))
        nearby = sorted(entry.name for entry in path.parent.iterdir()) if path.suffix else []
    except OSError:
        nearby = []
    if not path.suffix and "/" not in written:
        raise unknown_name("subject", written, BUILT_IN)
    alike = [written.removesuffix(path.name) + n for n in nearby if n.endswith(path.suffix)]
    error = unknown_name("file", written, alike)
    raise InputError(f"{error.cause} (paths are relative to the spec)")


def file_of(subject: str) -> str | None:
    """The user's file or folder that a subject is read from."""
    if is_framework(subject):
        return own_file(subject)
    return None if not subject or subject in BUILT_IN else subject
