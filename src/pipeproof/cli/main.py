"""The entry point: picks the command, and turns errors into one message and an exit status."""

import atexit
import gc
import io
import os
import shlex
import signal
import sys
import traceback
from importlib import import_module
from typing import NoReturn

import click

from pipeproof import __version__
from pipeproof.cli.output import EXIT_STATUS
from pipeproof.core.errors import InputError, Unconfirmed, WorkerError
from pipeproof.render.faults import printable

WRONG_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT

# Each is a module of this package with a `command`.
COMMANDS = (
    "check",
    "prove",
    "run",
    "repair",
    "gate",
    "init",
    "diff",
    "compare",
    "export",
    "list",
    "schema",
)


_HELP = """Verify pipeline-parallel schedules: no hang, bounded memory, the same numbers.

Exit status: 0 ok, 1 fault, 2 wrong input, 3 unknown.
"""


def build_app(arguments: list[str]) -> click.Group:
    """Loads only the command that is called, so that `check` starts fast."""
    from pipeproof.sources.subjects import KINDS  # with numpy, so not before `main` has prepared

    kinds = "".join(f"\n  {kind.noun}" for kind in KINDS)
    app = click.Group(help=_HELP, epilog=f"\b\nA subject is one of:{kinds}")
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.add_command(import_module(f"pipeproof.cli.{name}").command, name)
    return click.version_option(__version__, message="pipeproof %(version)s")(app)


def _call(arguments: list[str]) -> NoReturn:
    """Not by Click's own `main`, which exits with 1 when it is interrupted."""
    app = build_app(arguments)
    try:
        with app.make_context("pipeproof", arguments) as context:
            app.invoke(context)
    except click.ClickException as error:
        error.show()
        sys.exit(WRONG_INPUT)
    except click.exceptions.Exit as leaving:
        sys.exit(leaving.exit_code)
    sys.exit(0)


def _with_command_as_subject(arguments: list[str]) -> list[str]:
    """`-- torchrun ...` is short for `'script:torchrun ...'`."""
    end = arguments.index("--") + 1 if "--" in arguments else len(arguments)
    command = arguments[end:]
    if not command:
        return arguments
    from pipeproof.sources.recorder.command import is_launched

    if is_launched(command) or (arguments[0] == "check" and len(command) > 1):
        return [*arguments[:end], f"script:{shlex.join(command)}"]
    return arguments


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # No command multiplies matrices with numpy, and starting its threads slows every start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Readers make millions of objects and no cycles; collecting as often as Python does is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # else Python searches all its objects once more as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _call(_with_command_as_subject(arguments))
    except InputError as error:
        _leave(f"error: {error}", WRONG_INPUT)
    except MemoryError:
        _leave("error: out of memory; the input is too large for this machine", WRONG_INPUT)
    except KeyboardInterrupt:
        _leave("interrupted", INTERRUPTED)
    except Exception as error:
        _leave(_unexpected(error), EXIT_STATUS["unknown"])


def _unexpected(error: Exception) -> str:
    """Python would exit with 1, which here says that a fault was found."""
    if isinstance(error, OSError | WorkerError | Unconfirmed):
        return f"error: {error}"
    traceback.print_exception(error)
    return "error: this is a bug in pipeproof, and nothing was decided"


def _leave(message: str, status: int) -> NoReturn:
    # Every rank says it: torchrun ends the others as soon as one has left.
    text = "\n".join(map(printable, message.split("\n"))) + "\n"
    for stream, words in ((sys.stderr, text), (sys.stdout, "")):
        try:
            print(words, end="", file=stream, flush=True)
        except OSError:  # a full disk, say; Python would try again at exit, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
