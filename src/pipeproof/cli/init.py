"""`pipeproof init`."""

from typing import Annotated

from typer import Argument, Option

from pipeproof.cli.options import Json
from pipeproof.cli.output import finish
from pipeproof.gate.init import init
from pipeproof.render.init import init_text


def command(
    subjects: Annotated[
        list[str] | None, Argument(help="Default: every schedule found under this folder.")
    ] = None,
    machines: Annotated[
        list[str] | None, Option("--machine", help="A machine that you train on; may be repeated.")
    ] = None,
    source: Annotated[
        str | None, Option("--source", help="The URL from which CI installs pipeproof.")
    ] = None,
    no_workflow: Annotated[bool, Option("--no-workflow", help="Write only the specs.")] = False,
    as_json: Json = False,
) -> None:
    """Write a spec for each schedule here, and a GitHub workflow. Nothing is overwritten."""
    result = init(subjects or (), machines or (), source=source, workflow=not no_workflow)
    finish(result, as_json, init_text)
