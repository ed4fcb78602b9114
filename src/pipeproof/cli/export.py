"""`pipeproof export`."""

import sys
from typing import Any

from pipeproof.cli.options import Json, Subject, flags_of
from pipeproof.cli.output import EXIT_STATUS, finish, with_limits
from pipeproof.commands.export import export, usable_csv
from pipeproof.render.export import export_text


@flags_of(export)
def command(subject: Subject, as_json: Json = False, **options: Any) -> None:
    """Write a schedule as a CSV for PyTorch's pipeline runtime, after checking that CSV.

    With --comms torch or adjacent, the transfers are written too. Without -o, the CSV is printed.
    """
    result, output = export(subject, **options), options.get("output")
    csv = usable_csv(result, options["force"])
    if output or as_json:
        finish(result, as_json, lambda done: export_text(done, str(output) if csv else None))
    print(csv or "", end="")
    print(with_limits(export_text(result, "the CSV" if csv else None), result), file=sys.stderr)
    sys.exit(EXIT_STATUS[result.verdict])
