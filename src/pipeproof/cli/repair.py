"""pipeproof repair"""

from typing import Annotated, Any

from pipeproof.cli.options import Json, Operand, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.repair import repair
from pipeproof.render.repair import repair_text


@flags_of(repair)
def command(
    subject: Annotated[str, Operand("A program file, or a folder of Paddle op lists.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Add the dependencies that make a graph program safe in every launch order."""
    finish(repair(subject, **options), as_json, repair_text)
