"""`pipeproof prove`."""

from typing import Annotated, Any

from pipeproof.cli.options import Json, Operand, flags_of
from pipeproof.cli.output import finish
from pipeproof.commands.prove import prove
from pipeproof.render.prove import prove_text

_SUBJECTS = (
    "A built-in model, a model file, or source: schedule:FILE.py:FUNCTION, torch:FILE.py:CLASS, "
    "or a framework's schedule such as torch:ZBVZeroBubble."
)


@flags_of(prove)
def command(
    model: Annotated[str, Operand(_SUBJECTS)],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Prove a schedule deadlock-free, with its exact peak of activations, for every size.

    --pp, --microbatches and --chunks each fix one dimension; the others stay unbounded.
    """
    finish(prove(model, **options), as_json, prove_text)
