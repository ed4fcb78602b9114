"""`pipeproof prove`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeproof.cli import options
from pipeproof.cli.output import finish
from pipeproof.commands.prove import prove
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.core.settings import Settings
from pipeproof.prove.result import CLAIMS
from pipeproof.render.prove import prove_text

_FORMULA = "formula in pp, microbatches, chunks and rank"


def command(
    model: Annotated[str, Argument(help="A built-in model, or a model file.")],
    comms: options.Comms = None,
    machine: options.MachineName = None,
    buffer: options.Buffer = None,
    pp: options.Pp = None,
    microbatches: options.Microbatches = None,
    chunks: options.Chunks = None,
    order: Annotated[str | None, Option("--order", hidden=True)] = None,
    claim: Annotated[
        list[str] | None, Option("--claim", help=f"Only this one: {' or '.join(CLAIMS)}.")
    ] = None,
    peak: Annotated[
        str | None, Option("--peak", help=f"Prove that the peak equals this {_FORMULA}.")
    ] = None,
    peak_at_most: Annotated[
        str | None, Option("--peak-at-most", help=f"Prove that it is at most this {_FORMULA}.")
    ] = None,
    smt: Annotated[
        Path | None, Option("--smt", help="Write the obligations to this folder, as SMT-LIB.")
    ] = None,
    cross_check: Annotated[
        bool, Option("--cross-check", help="Have cvc5 confirm every obligation.")
    ] = False,
    store: Annotated[
        bool, Option("--store/--no-store", help="Keep new rankings beside a model file.")
    ] = True,
    solver_seconds: options.SolverSeconds = SOLVER_SECONDS,
    as_json: options.Json = False,
) -> None:
    """Prove a model deadlock-free, with its exact peak of activations, for every size.

    --pp, --microbatches and --chunks each fix one dimension; the others stay unbounded.
    """
    settings = Settings(
        pp,
        microbatches,
        chunks,
        comms,
        machine,
        buffer,
        order,  # type: ignore[arg-type]
        solver_seconds=solver_seconds,
    )
    result = prove(
        model,
        settings,
        claims=claim or CLAIMS,
        peak_equals=peak,
        peak_at_most=peak_at_most,
        smt_dir=smt,
        cross_check=cross_check,
        store=store,
    )
    finish(result, as_json, prove_text)
