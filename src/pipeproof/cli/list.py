"""`pipeproof list`."""

from pipeproof.cli.options import Json, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.list import catalogue
from pipeproof.render.list import catalogue_text


@flags_of()
def command(as_json: Json = False) -> None:
    """Show the models, machines, comms styles and frameworks."""
    finish(catalogue(), as_json, catalogue_text)
