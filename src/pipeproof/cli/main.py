"""The entry point: picks the command, and turns errors into one message and an exit status."""

import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from pipeproof import __version__
from pipeproof.core.errors import InputError

# Each is a module of this package with a function `command`.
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


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pipeproof {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version)
    ] = False,
) -> None:
    """Verify pipeline-parallel schedules: no hang, bounded memory, the same numbers.

    Exit status: 0 ok, 1 fault, 2 wrong input, 3 unknown.
    """


def build_app(arguments: list[str]) -> typer.Typer:
    """Loads only the command that is called, so that `check` starts fast."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_top)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(import_module(f"pipeproof.cli.{name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # No command multiplies matrices with numpy, and starting its threads slows every start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        build_app(arguments)(arguments, prog_name="pipeproof")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: out of memory; the input is too large for this machine", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except SystemExit as leaving:
        if leaving.code == 128 + signal.SIGINT:
            print("interrupted", file=sys.stderr)
        raise
