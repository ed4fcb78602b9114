"""`pipeproof init`."""

from typing import Annotated, Any

from pipeproof.cli.options import SUBJECT_HELP, Json, Operand, flags_of
from pipeproof.cli.output import finish
from pipeproof.core.options import Flag
from pipeproof.gate.init import init
from pipeproof.render.init import init_text


@flags_of(init)
def command(
    subjects: Annotated[
        list[str] | None,
        Operand(f"Default: the schedules found here. Commands are only proposed. {SUBJECT_HELP}"),
    ] = None,
    machines: Annotated[
        list[str] | None,
        Flag("A machine that you train on; may be repeated.", spelt="--machine", repeated=True),
    ] = None,
    source: Annotated[str | None, Flag("The URL from which CI installs pipeproof.")] = None,
    no_workflow: Annotated[bool, Flag("Write only the specs.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Try a command or schedule; write its spec, and a GitHub workflow. Nothing is overwritten."""
    result = init(
        subjects or (), machines or (), source=source, workflow=not no_workflow, **options
    )
    finish(result, as_json, init_text)
