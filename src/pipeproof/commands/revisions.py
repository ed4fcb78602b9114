"""Working in another revision of the repository, which itself is left as it is."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeproof.core.errors import InputError, quoted
from pipeproof.text.git import git_names, git_output, git_root
from pipeproof.text.inputs import files_read

_SUBMODULE = "160000"


def parse_revisions(text: str) -> tuple[str, str | None]:
    """`A..B`; or `A` alone, and None for the files as they are now."""
    before, dots, after = text.partition("..")
    if not before or after.startswith(".") or (dots and not after):
        raise InputError(f"--revisions takes A..B, or A alone, not {quoted(text)}")
    for revision in filter(None, (before, after)):
        _commit_of(revision)
    return before, after or None


@contextmanager
def at_revision(revision: str | None, own: set[str] | None = None) -> Iterator[None]:
    """The working folder, and what Python imports from the repository, are the revision's.

    Files that git does not track, such as data, are shared. The others that are read in the
    block are added to `own`.
    """
    if revision is None:
        yield
        return
    commit, root = _commit_of(revision), git_root() or Path()
    path = list(sys.path)
    with TemporaryDirectory(prefix="pipeproof-") as scratch, files_read() as read:
        copy = Path(scratch, root.name).resolve()
        _check_out(root, commit, copy, Path(scratch, "index"))
        _link_untracked(root, copy)
        here = copy / Path.cwd().relative_to(root)
        if not here.is_dir():
            raise InputError(f"{revision} does not have this folder")
        # An editable install may find packages by a hook, which is asked after the path.
        sys.path[:] = [*(_moved(entry, root, copy) for entry in path), str(copy)]
        try:
            with chdir(here):
                yield
        except InputError as error:
            raise InputError(f"at {revision}: {error.cause}", error.place) from None
        finally:
            sys.path[:] = path
        _require_none_of_today(read, root, copy, revision)
        if own is not None:
            own.update(
                f for f in read if Path(f).is_file() and Path(f).resolve().is_relative_to(copy)
            )


def _commit_of(revision: str) -> str:
    if git_root() is None:
        raise InputError("--revisions needs git, and a repository")
    commit = git_output("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if commit is None:
        raise InputError(f"git knows no revision {quoted(revision)} here")
    return commit.strip()


def _check_out(repository: Path, commit: str, copy: Path, index: Path) -> None:
    """Through an index of its own. `git archive` would leave out what is marked export-ignore."""
    copy.mkdir(exist_ok=True)
    apart = {"GIT_INDEX_FILE": str(index)}
    for step in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={copy}/")):
        if git_output("-C", repository, *step, **apart) is None:
            raise InputError(f"git cannot check out {commit} of {repository}")
    for line in git_names("-C", repository, "ls-files", "-z", "--stage", **apart):
        (mode, its_commit, _), name = line.partition("\t")[0].split(), line.partition("\t")[2]
        if mode == _SUBMODULE and (repository / name / ".git").exists():
            _check_out(repository / name, its_commit, copy / name, index)


def _link_untracked(root: Path, copy: Path) -> None:
    for name in git_names("-C", root, "ls-files", "-z", "--others", "--directory"):
        _link(root / name, copy / name)


def _link(real: Path, link: Path) -> None:
    if real.name == "__pycache__" or link.is_symlink():
        return
    if link.is_dir() and real.is_dir():
        for inner in real.iterdir():
            _link(inner, link / inner.name)
    elif not link.exists() and not any(folder.is_file() for folder in link.parents):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(real)


def _moved(entry: str, root: Path, copy: Path) -> str:
    folder = Path(entry).resolve()
    if not folder.is_relative_to(root):
        return entry
    moved = copy / folder.relative_to(root)
    return entry if moved.resolve() == folder else str(moved)  # a linked one, such as a .venv


def _require_none_of_today(read: set[str], root: Path, copy: Path, revision: str) -> None:
    """Else today's code would be compared with itself."""
    tracked = set(git_names("-C", root, "ls-files", "-z", "--recurse-submodules"))
    for file in sorted(map(os.path.realpath, read)):
        name = os.path.relpath(file, root)
        then = copy / name
        is_same = (
            name in tracked and then.is_file() and then.read_bytes() == Path(file).read_bytes()
        )
        if name in tracked and not is_same:
            raise InputError(
                f"at {revision}, the subject reads today's {file}; "
                "name the repository's files by relative paths"
            )
