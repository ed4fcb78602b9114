"""`pipeproof diff`."""

from dataclasses import replace
from typing import Annotated, cast

from typer import Argument, Option

from pipeproof.cli import options
from pipeproof.cli.output import finish
from pipeproof.commands.diff import diff
from pipeproof.commands.sweep import parse_range
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.core.program import Order
from pipeproof.core.settings import Settings
from pipeproof.render.diff import diff_text


def command(
    before: Annotated[str, Argument(help=options.SUBJECT_HELP)],
    after: Annotated[str, Argument(help="The subject to compare with it.")],
    pp: Annotated[str | None, Option("--pp", help="A number or a range. Default: 2..4.")] = None,
    microbatches: Annotated[
        str | None, Option("--microbatches", help="A number or a range. Default: 2..8.")
    ] = None,
    chunks: options.Chunks = None,
    comms: options.Comms = None,
    machine: options.MachineName = None,
    buffer: options.Buffer = None,
    order: options.LaunchOrder = None,
    switches: options.Switches = None,
    comms_after: Annotated[
        str | None, Option("--after-comms", help="--comms for the second subject alone.")
    ] = None,
    machine_after: Annotated[
        str | None, Option("--after-machine", help="--machine for the second subject alone.")
    ] = None,
    switches_after: Annotated[
        list[str] | None, Option("--after-option", help="--option for the second subject alone.")
    ] = None,
    forward_time: options.ForwardTime = "1",
    backward_time: options.BackwardTime = "2",
    weight_time: options.WeightTime = None,
    optimizer_time: options.OptimizerTime = "0",
    transfer_time: options.TransferTime = "0",
    activation_bytes: options.ActivationBytes = None,
    message_bytes: options.MessageBytes = None,
    solver_seconds: options.SolverSeconds = SOLVER_SECONDS,
    as_json: options.Json = False,
) -> None:
    """Say what changes from one subject to another. It fails if the second is faulty or worse."""
    settings = Settings(
        chunks=chunks,
        comms=comms,
        machine=machine,
        buffer=buffer,
        order=cast(Order | None, order),
        options=options.switches_from(switches),
        solver_seconds=solver_seconds,
    )
    settings_after = replace(
        settings,
        comms=comms_after or comms,
        machine=machine_after or machine,
        options={**settings.options, **options.switches_from(switches_after)},
    )
    times = forward_time, backward_time, weight_time, optimizer_time, transfer_time
    result = diff(
        before,
        after,
        settings,
        None if pp is None else parse_range(pp, "--pp"),
        None if microbatches is None else parse_range(microbatches, "--microbatches"),
        options.costs_from(*times, activation_bytes, message_bytes),
        settings_after=settings_after,
    )
    finish(result, as_json, diff_text)
