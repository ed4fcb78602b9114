"""`pipeproof compare`."""

from typing import Annotated, Any

from pipeproof.cli.options import Html, Json, Operand, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.compare import compare
from pipeproof.core.options import Flag
from pipeproof.core.ranges import parse_range
from pipeproof.render.compare import compare_text
from pipeproof.text.files import write_text
from pipeproof.text.inputs import guarding


@flags_of(compare)
def command(
    subjects: Annotated[
        list[str] | None, Operand("The schedules to compare. Default: the built-in models.")
    ] = None,
    microbatches: Annotated[
        str | None, Flag("Micro-batches in a step: 16, or a range such as 8..64:8.")
    ] = None,
    chunks: Annotated[
        str | None, Flag("Stages on each rank, for schedules that take any: 2, or 1..4.")
    ] = None,
    html: Html = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Rank schedules, micro-batches and chunks by time for each sample, and by memory.

    With --model, each stage's bytes and time are measured from shapes alone. Otherwise give them
    for one rank's share of the network: one value, or pp values.
    """
    ranges: dict[str, Any] = {
        name: parse_range(text, f"--{name}")
        for name, text in (("microbatches", microbatches), ("chunks", chunks))
        if text is not None
    }
    with guarding(html):
        result = compare(subjects or (), **ranges, **options)
    if html:
        from pipeproof.render.html.page import page

        write_text(html, page(result))
    finish(result, as_json, compare_text)
