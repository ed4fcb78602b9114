"""`pipeproof diff`."""

from typing import Annotated, Any

from pipeproof.cli.options import Json, Operand, Subject, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.diff import diff
from pipeproof.core.options import Flag
from pipeproof.core.ranges import parse_range
from pipeproof.render.diff import diff_text


@flags_of(diff)
def command(
    before: Subject,
    after: Annotated[
        str | None,
        Operand("The subject to compare with it. With --revisions, the same by default."),
    ] = None,
    pp: Annotated[str | None, Flag("A number or a range. Default: 2..4.")] = None,
    microbatches: Annotated[str | None, Flag("A number or a range. Default: 2..8.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Say what changes from one subject to another. It fails if the second is faulty or worse."""
    ranks = None if pp is None else parse_range(pp, "--pp")
    counts = None if microbatches is None else parse_range(microbatches, "--microbatches")
    finish(diff(before, after, pp=ranks, microbatches=counts, **options), as_json, diff_text)
