"""pipeproof repair"""

from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from pipeproof.cli import options
from pipeproof.cli.output import finish
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.core.program import Order
from pipeproof.core.settings import Settings
from pipeproof.render.repair import repair_text


def command(
    subject: Annotated[str, Argument(help="A program file, or a folder of Paddle op lists.")],
    rules: Annotated[
        str | None,
        Option(
            "--rules", help="Apply this pass instead: paddle, paddle-averaging, or a pass file."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write the result: a .json file, or with --rules a folder."),
    ] = None,
    order: options.LaunchOrder = None,
    buffer: options.Buffer = None,
    solver_seconds: options.SolverSeconds = SOLVER_SECONDS,
    as_json: options.Json = False,
) -> None:
    """Add the dependencies that make a graph program safe in every launch order."""
    from pipeproof.commands.repair import repair

    settings = Settings(
        order=cast(Order | None, order), buffer=buffer, solver_seconds=solver_seconds
    )
    finish(repair(subject, settings, rules, output=output), as_json, repair_text)
