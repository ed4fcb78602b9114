"""The public API for dependency passes, and for the steps that they are proved on.

A pass file builds one `Pass` and names it `model`.
"""

from pipeproof.core.op_lists import OpList, PaddleOp
from pipeproof.core.passes import Match, Pass, Prior, Rule
from pipeproof.core.step import Family, Phase, Step, Var

__all__ = [
    "Family",
    "OpList",
    "PaddleOp",
    "Pass",
    "Phase",
    "Rule",
    "Step",
    "Var",
    "before_first",
    "itself",
    "last",
    "ops",
    "previous",
]


def ops(*types: str, scope: str = "") -> Match:
    """Operations of these types whose name scope contains `scope`.

    Where the reduction is an attribute, "all_reduce:sum" takes one kind, and "all_reduce" any.
    """
    return lambda op: (op.type in types or op.full_type in types) and scope in op.scope


def previous(match: Match, slot: str | None = None, otherwise: Prior | None = None) -> Prior:
    """An output of the nearest match before the target."""
    return Prior("previous", match, slot, otherwise)


def before_first(match: Match, slot: str | None = None, otherwise: Prior | None = None) -> Prior:
    """An output of the nearest match before the rule's first target."""
    return Prior("before-first", match, slot, otherwise)


def last(match: Match, slot: str | None = None, otherwise: Prior | None = None) -> Prior:
    """An output of the rank's last match."""
    return Prior("last", match, slot, otherwise)


def itself(slot: str | None = None) -> Prior:
    """An output of the target."""
    return Prior("itself", lambda _: True, slot)
