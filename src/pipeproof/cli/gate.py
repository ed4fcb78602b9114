"""`pipeproof gate`."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pipeproof.cli.options import Html, Json, Operand, flags_of
from pipeproof.cli.output import finish
from pipeproof.core.errors import InputError
from pipeproof.core.findings import Place
from pipeproof.core.options import Flag, gathered
from pipeproof.gate.gate import GateOptions, Progress, gate
from pipeproof.gate.result import ClaimResult, GateResult
from pipeproof.gate.suite import DEFAULT_SPECS
from pipeproof.render.faults import printable
from pipeproof.render.gate import gate_text
from pipeproof.render.gate_ci import annotations, junit_xml, markdown_summary
from pipeproof.render.gate_reports import write_reports
from pipeproof.text.files import is_plain_file, write_text
from pipeproof.text.inputs import guarding

DEFAULT_REPORTS = Path("reports")
_SLOW_SECONDS = 10
_OWN_OUTPUT = re.compile(
    rb"\s*(<\?xml .*\n<testsuites name=.pipeproof|<!doctype html>\n.*\n<head>\n.*\n<meta http-equiv"
    rb"|## pipeproof (passed|failed|could)|::error |$)"
)


@flags_of(gate, gather=False)
def command(
    paths: Annotated[
        list[Path] | None, Operand("Spec files, or folders of them. Default: specs/.")
    ] = None,
    reports: Annotated[
        Path | None, Flag("Default: reports/, when all of specs/ is checked.")
    ] = None,
    no_reports: Annotated[bool, Flag("Write no reports.")] = False,
    no_cache: Annotated[bool, Flag("Judge every claim afresh.")] = False,
    junit: Annotated[Path | None, Flag("Also write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, Flag("Also write a Markdown summary here.")] = None,
    annotate: Annotated[
        Path | None, Flag("Also write GitHub's annotation commands here.", spelt="--annotations")
    ] = None,
    html: Html = None,
    verbose: Annotated[bool, Flag("List every claim.", spelt="--verbose -v")] = False,
    as_json: Json = False,
    **given: Any,
) -> None:
    """Check every claim in the spec files, and compare with the baseline."""
    outputs = _Outputs(junit, markdown, annotate, html)
    outputs.withdraw()
    try:
        options = GateOptions(
            **gathered(GateOptions, given | {"cache": None} if no_cache else given)
        )
        if reports and (no_reports or not options.runs):
            raise InputError("--reports cannot go with --no-reports or --no-runs")
        # A report on some of the claims must not replace the one on all of them.
        everything = set(map(os.path.realpath, paths or ())) <= {os.path.realpath(DEFAULT_SPECS)}
        if reports is None and everything and options.runs and not no_reports:
            reports = DEFAULT_REPORTS
        with guarding(*astuple(outputs)), _progress() as progress:
            result = gate(paths or (), options, progress)
        if reports:
            result = _with_reports(result, reports, options.update)
    except InputError as error:
        with suppress(InputError):  # the first cause is the one to tell
            outputs.harmless().write(GateResult("fault", (), (), (str(error),)), error.place)
        raise
    outputs.write(result)
    finish(result, as_json, lambda result: gate_text(result, verbose=verbose))


def _with_reports(result: GateResult, folder: Path, update: bool) -> GateResult:
    if any(claim.finding.undecided for claim in result.claims):
        # That is a fact about this machine, and not about the tree.
        note = "The reports were left as they are, since some claims are undecided."
        return replace(result, notes=(*result.notes, note))
    written = write_reports(result, folder, update=update and result.verdict == "ok")
    return replace(result, written=(*result.written, *written))


@dataclass(frozen=True)
class _Outputs:
    junit: Path | None
    markdown: Path | None
    annotations: Path | None
    html: Path | None

    def withdraw(self) -> None:
        """However this gate ends, no file of an earlier one may go on saying that it passed."""
        earlier = (
            path if path and is_plain_file(path) else None for path in astuple(self.harmless())
        )
        with suppress(InputError):  # the last write will tell
            _Outputs(*earlier).write(GateResult("unknown", (), (), ("The gate did not finish.",)))

    def harmless(self) -> "_Outputs":
        """Those that cannot be an input, for when not all inputs have been read."""
        return _Outputs(*(path if path and _is_spare(path) else None for path in astuple(self)))

    def write(self, result: GateResult, problems_at: Place | None = None) -> None:
        """One file that cannot be written does not hold back the others."""
        root = os.environ.get("GITHUB_WORKSPACE") or "."
        renderers: tuple[Callable[[GateResult], str], ...] = (
            junit_xml,
            markdown_summary,
            partial(annotations, root=root, problems_at=problems_at),
            _page,
        )
        errors = []
        for path, render in zip(astuple(self), renderers, strict=True):
            try:
                if path:
                    write_text(path, render(result))
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]


def _is_spare(path: Path) -> bool:
    if not is_plain_file(path):
        return True
    with suppress(OSError), path.open("rb") as file:
        return bool(_OWN_OUTPUT.match(file.read(200)))
    return False


def _page(result: GateResult) -> str:
    from pipeproof.render.html.page import page

    return page(result)


@contextmanager
def _progress() -> Iterator[Progress]:
    """One line that counts up on a terminal. A log gets a line for each claim that took long."""
    live = sys.stderr.isatty()

    def show(claim: ClaimResult, done: int, total: int) -> None:
        if live:
            print(f"\r\x1b[K{done} of {total} claims", end="", file=sys.stderr, flush=True)
        elif claim.seconds > _SLOW_SECONDS:
            took = f"{claim.name} took {claim.seconds:.0f} s"
            print(f"[{done}/{total}] {printable(took)}", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
