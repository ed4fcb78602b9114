"""A hash of all that a subject is made of, where that can be known without running it."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from pipeproof.core.errors import InputError
from pipeproof.core.limits import MAX_FILE_BYTES, MAX_SPEC_BYTES
from pipeproof.gate.python_source import syntax_of
from pipeproof.gate.subjects import is_framework
from pipeproof.sources.model_file import BUILT_IN

# Modules whose answers depend on their arguments alone. pipeproof's own files are hashed as a tool.
_PURE = frozenset(
    {"__future__", "collections", "collections.abc", "dataclasses", "enum", "fractions"}
    | {"functools", "itertools", "math", "typing", "pipeproof.model"}
)
# Names through which code can reach what its import statements do not show.
_WAYS_OUT = frozenset(
    {"open", "input", "eval", "exec", "compile", "breakpoint", "help", "getattr", "globals"}
    | {"locals", "vars", "hash", "id", "sys", "os", "builtins", "inspect", "modules"}
    | {"get_type_hints", "ForwardRef", "make_dataclass"}
)
_HARMLESS_DUNDERS = frozenset({"__name__", "__all__", "__init__", "__post_init__", "__doc__"})


class _NotSealed(Exception):
    """The subject may depend on something that is not hashed."""


def subject_digest(subject: str) -> str | None:
    if not subject or subject in BUILT_IN:
        return ""
    if is_framework(subject):
        return None
    path = Path(subject)
    try:
        if path.is_dir():
            parts = {file.name: _digest(file) for file in path.iterdir() if not file.is_dir()}
        elif path.suffix.lower() == ".py":
            parts = _python_digests(path)
        else:
            parts = {"": _digest(path)}
    except (_NotSealed, OSError, InputError):
        return None
    return hashlib.sha256(ascii(sorted(parts.items())).encode()).hexdigest()


def _digest(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    if not path.is_file() or path.stat().st_size > limit:
        raise _NotSealed
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _python_digests(model: Path) -> dict[str, str]:
    """The model and the helpers beside it, provided that none of them can reach further."""
    digests: dict[str, str] = {}
    waiting = [model]
    while waiting:
        path = waiting.pop()
        if path.name in digests:
            continue
        if path.is_symlink():  # its helpers might be beside either end of the link
            raise _NotSealed
        digests[path.name] = _digest(path, MAX_SPEC_BYTES)
        for module in _imports(syntax_of(path)):
            waiting += _helper(module, model.parent)
    return digests


def _imports(tree: ast.AST) -> Iterator[str]:
    """The modules that a file imports. Of a pure one it may use only the public names."""
    nodes = list(ast.walk(tree))
    bound: dict[str, list[str]] = {}  # by `import module`
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if "." in alias.name and not alias.asname:  # that binds the whole package
                    raise _NotSealed
                bound.setdefault(alias.asname or alias.name, []).append(alias.name)
                yield alias.name
        elif isinstance(node, ast.ImportFrom):
            if node.level or not node.module:
                raise _NotSealed
            for alias in node.names:
                _require_public(node.module, alias.name)
            yield node.module
        elif isinstance(node, ast.Name | ast.Attribute | ast.alias):
            name = next(value for _, value in ast.iter_fields(node) if isinstance(value, str))
            hidden = "_" if isinstance(node, ast.Attribute) else "__"
            if name in _WAYS_OUT or (name.startswith(hidden) and name not in _HARMLESS_DUNDERS):
                raise _NotSealed
    attributes: dict[ast.AST, str] = {
        n.value: n.attr for n in nodes if isinstance(n, ast.Attribute)
    }
    for node in nodes:
        for module in bound.get(node.id, ()) if isinstance(node, ast.Name) else ():
            _require_public(module, attributes.get(node, ""))


def _require_public(module: str, name: str) -> None:
    if module in _PURE and name != "*":
        loaded = import_module(module)
        if name not in getattr(loaded, "__all__", dir(loaded)):
            raise _NotSealed


def _helper(module: str, folder: Path) -> list[Path]:
    """The file beside the model that an import means, if that is the only thing it can mean."""
    top = module.partition(".")[0]
    names = [top, *(top + suffix for suffix in all_suffixes())]
    beside = {name for name in names if (folder / name).exists()}
    if module in _PURE and not beside:
        return []
    helper = folder / f"{module}.py"
    if beside != {helper.name} or top != module or top in sys.stdlib_module_names:
        raise _NotSealed
    elsewhere = PathFinder.find_spec(top)
    if elsewhere and not (elsewhere.origin and helper.samefile(elsewhere.origin)):
        raise _NotSealed
    return [helper]
