"""`pipeproof schema`."""

from pathlib import Path
from typing import Annotated

from pipeproof.cli.options import Operand, flags_of
from pipeproof.core.errors import InputError
from pipeproof.core.options import Flag
from pipeproof.render.faults import aligned
from pipeproof.render.schema import FORMATS, schema_text
from pipeproof.text.files import write_text


@flags_of()
def command(
    name: Annotated[str | None, Operand(f"One of: {', '.join(FORMATS)}.")] = None,
    folder: Annotated[
        Path | None, Flag("Write every schema into this folder.", spelt="--write-all")
    ] = None,
) -> None:
    """Print the JSON Schema of a file format, or of a command's --json output."""
    if name is not None and folder:
        raise InputError("give a name or --write-all, not both")
    if folder:
        for each in FORMATS:
            write_text(folder / f"{each}.schema.json", schema_text(each))
        print(f"wrote {len(FORMATS)} schemas to {folder}")
    elif name is not None:
        print(schema_text(name), end="")
    else:
        print("\n".join(aligned([(each, entry.title) for each, entry in FORMATS.items()])))
