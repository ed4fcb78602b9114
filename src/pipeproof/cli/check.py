"""`pipeproof check`."""

import shutil
from dataclasses import replace
from typing import Annotated, Any

from pipeproof.check.result import CheckResult
from pipeproof.cli.options import Html, Json, Subject, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.check import check
from pipeproof.core.costs import Costs
from pipeproof.core.errors import InputError
from pipeproof.core.options import Flag
from pipeproof.core.ranges import parse_range
from pipeproof.core.settings import Settings
from pipeproof.render.check import check_text
from pipeproof.sources.subjects import subject_of
from pipeproof.text.files import write_text
from pipeproof.text.inputs import guarding

_OR_RANGE = "A number, or a range such as 2..8."


@flags_of(check)
def command(
    subject: Subject,
    pp: Annotated[str | None, Flag(f"Pipeline ranks. {_OR_RANGE}")] = None,
    microbatches: Annotated[str | None, Flag(f"Micro-batches in a step. {_OR_RANGE}")] = None,
    chunks: Annotated[str | None, Flag(f"Stages on each rank. {_OR_RANGE}")] = None,
    search: Annotated[int | None, Flag("Try only so many sizes of the ranges, and shrink.")] = None,
    jobs: Annotated[int | None, Flag("Processes that check a range.")] = None,
    html: Html = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Check one size exactly, or each size of a range: faults, memory, timeline."""
    settings: Settings = options.pop("settings")
    parsed, timeline = subject_of(subject), options.pop("timeline")
    sizes = {
        name: None if text is None else parse_range(text, f"--{name}")
        for name, text in (("pp", pp), ("microbatches", microbatches), ("chunks", chunks))
    }
    if search is not None or any(len(values or ()) > 1 for values in sizes.values()):
        if options["costs"] != Costs() or options.get("details") or timeline:
            raise InputError("times, bytes, --details and --timeline are for one size, not a range")
        from pipeproof.cli.sweep import sweep_command

        sweep_command(
            parsed, settings, **sizes, as_json=as_json, html=html, tries=search, jobs=jobs
        )
    size: dict[str, Any] = {name: values[0] for name, values in sizes.items() if values}
    settings = replace(settings, **size)
    with guarding(html):
        result = check(parsed, settings, timeline=timeline or html is not None, **options)
        if html:
            from pipeproof.commands.peak_bound import with_peak_bound
            from pipeproof.render.html.page import page

            drawn = page(with_peak_bound(result, parsed, settings))
    if html:
        write_text(html, drawn)
    finish(result if timeline else replace(result, timeline=None), as_json, _text)


def _text(result: CheckResult) -> str:
    if result.timeline is None:
        return check_text(result)
    from pipeproof.render.terminal_timeline import timeline_text

    picture = timeline_text(result.timeline, shutil.get_terminal_size().columns, *result.faults[:1])
    return f"{check_text(result)}\n\n{picture}"
