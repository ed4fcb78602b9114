"""A hash of the judges themselves: pipeproof, its libraries and, for runs, the machine."""

import hashlib
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

_OWN = ("pipeproof", "pipeproof.models")
_LIBRARIES = ("z3", "numpy", "scipy", "msgspec")
_STEERING = ("PIPEPROOF_", "CUDA_", "NCCL_", "GLOO_", "TORCH_", "OMP_", "MKL_", "ATEN_", "ONEDNN_")


def own_digest() -> str:
    return _joined(part for name in _OWN for part in package_parts(name))


def own_stamps() -> list[tuple[str, int, int]]:
    """They show an edit, and are quicker to take again than the digest."""
    folders = (f for name in _OWN for f in _folders(find_spec(name)))
    files = (file for folder in folders for file in _files(folder))
    return sorted((path, status.st_size, status.st_ctime_ns) for path, status in files)


def package_digest(name: str, distribution: str) -> str:
    return _joined(package_parts(name, distribution))


def libraries_digest() -> str:
    parts = [part for name in _LIBRARIES for part in package_parts(name)]
    return _joined([sys.version, os.environ.get("Z3_LIBRARY_PATH", ""), *parts])


def executor_digest() -> str:
    return _joined([*package_parts("torch"), *_machine()])


def _joined(parts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()


def package_parts(name: str, distribution: str | None = None) -> Iterator[str]:
    """What identifies the package that an import would find, without importing it.

    A library is too large to read each time. Its installer's RECORD holds the hash of every file,
    so that stands for the files that are no newer than it.
    """
    spec = find_spec(name)
    yield f"{name}: {'found' if spec else 'absent'}"
    if spec and not spec.submodule_search_locations and spec.origin:
        yield _digest(spec.origin)
    pattern = f"{(distribution or name).replace('-', '_')}[-_]*/RECORD"
    for folder in _folders(spec):
        records = [] if name in _OWN else sorted(Path(folder).parent.glob(pattern))
        yield from (_digest(str(record)) for record in records)
        installed = min((record.stat().st_mtime_ns for record in records), default=None)
        for path, status in sorted(_files(folder)):
            unchanged = installed is not None and status.st_mtime_ns <= installed
            content = status.st_size if unchanged else _digest(path)
            yield f"{path.removeprefix(folder)}: {content}"


def _folders(spec: ModuleSpec | None) -> Iterable[str]:
    return (spec and spec.submodule_search_locations) or ()


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield entry.path, entry.stat()
            elif entry.name not in ("__pycache__", "include", "tests"):
                yield from _files(entry.path)


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _machine() -> list[str]:
    """Arithmetic differs between processors, and a GPU changes the backend."""
    parts = [platform.system(), platform.machine()]
    gpus = Path("/proc/driver/nvidia")
    for file in [gpus / "version", *sorted(gpus.glob("gpus/*/information"))]:
        parts += [file.read_text()] if file.exists() else []
    parts += sorted(device.name for device in Path("/dev").glob("nvidia*"))
    processor = Path("/proc/cpuinfo")
    lines = processor.read_text().splitlines() if processor.exists() else []
    parts += sorted({line for line in lines if line.startswith(("model name", "flags", "Feat"))})
    return parts + sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith(_STEERING))
