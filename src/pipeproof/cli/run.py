"""`pipeproof run`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn

from pipeproof.cli.options import SUBJECT_HELP, Html, Json, Operand, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.run import DEFAULT_BASELINE, DEFAULT_TRAINING, injected_faults, run
from pipeproof.core.errors import InputError
from pipeproof.core.options import Flag
from pipeproof.core.settings import Settings
from pipeproof.render.faults import printable
from pipeproof.render.run import injection_text, run_text
from pipeproof.run.engine.pool import is_speaker
from pipeproof.run.training import Progress
from pipeproof.text.files import write_text
from pipeproof.text.inputs import guarding

_LOG_SECONDS = 15
_DEFAULTS = {"settings": Settings(), "training": DEFAULT_TRAINING, "baseline": DEFAULT_BASELINE}


@flags_of(run)
def command(
    subjects: Annotated[list[str] | None, Operand(SUBJECT_HELP)] = None,
    inject_faults: Annotated[
        bool,
        Flag("Take no subject; show that twelve planted faults are caught."),
    ] = False,
    html: Html = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run a training command or a schedule, and compare its numbers with one plain process."""
    if inject_faults:
        plain = all(options[name] == default for name, default in _DEFAULTS.items())
        if subjects or html or not plain:
            raise InputError("--inject-faults runs a fixed suite, and goes only with --json")
        _inject(as_json)
    if not subjects:
        raise InputError(
            "give one or more subjects, as in: pipeproof run 1f1b --pp 2 --microbatches 4"
        )
    with guarding(html), _progress() as progress:
        result = run(subjects, progress=progress, **options)
    if html and is_speaker():
        from pipeproof.render.html.page import page

        write_text(html, page(result))
    finish(result, as_json, run_text)


def _inject(as_json: bool) -> NoReturn:
    with _progress() as progress:
        result = injected_faults(progress=progress)
    finish(result, as_json, injection_text)


@contextmanager
def _progress() -> Iterator[Progress | None]:
    """A bar on a terminal. In a log, a line now and then."""
    if not is_speaker():
        yield None
    elif sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
        console = Console(stderr=True)
        with bars.Progress(
            *columns, bars.TimeElapsedColumn(), console=console, transient=True
        ) as bar:
            task = bar.add_task("preparing", total=None)
            yield lambda what, done, total: bar.update(
                task, description=printable(what), completed=done, total=total
            )
    else:
        yield _Log()


class _Log:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self._last >= _LOG_SECONDS:
            self._last = time.monotonic()
            print(f"{printable(what)} ({done} of {total})", file=sys.stderr, flush=True)
