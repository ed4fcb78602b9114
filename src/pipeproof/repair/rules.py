"""Applies a dependency pass to an op list."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pipeproof.core.errors import InputError
from pipeproof.core.op_lists import NOP, OpList, PaddleOp, Slots
from pipeproof.core.passes import Pass, Prior, Rule

_ROLE = "op_role"
_OPTIMIZE_ROLE = 2


@dataclass(frozen=True)
class Insertion:
    """Positions count in the op list as it was before the pass."""

    rule: Rule
    source: int  # the operation whose output the nop reads
    target: int
    nop: PaddleOp

    @property
    def position(self) -> int:
        """Of the operation that the nop is put before."""
        return self.target + (self.rule.side == "after")


def insertions(model: Pass, op_list: OpList) -> list[Insertion]:
    """Every rule looks at the list as given. What a rule has already added is not repeated."""
    if not model.applies(op_list):
        return []
    found = [insertion for rule in model.rules for insertion in _of_rule(rule, op_list.ops)]
    return sorted(found, key=lambda insertion: insertion.position)


def with_insertions(op_list: OpList, found: Sequence[Insertion]) -> OpList:
    ops = list(op_list.ops)
    for insertion in found:
        if insertion.rule.stream:
            ops[insertion.target] = replace(ops[insertion.target], stream=insertion.rule.stream)
    for insertion in reversed(found):
        ops.insert(insertion.position, insertion.nop)
    return replace(op_list, ops=tuple(ops))


def apply_pass(model: Pass, op_list: OpList) -> OpList:
    return with_insertions(op_list, insertions(model, op_list))


def _of_rule(rule: Rule, ops: Sequence[PaddleOp]) -> Iterator[Insertion]:
    targets = [position for position, op in enumerate(ops) if rule.target(op)]
    scope = f"/{rule.name}"
    for target in targets:
        op = ops[target]
        beside = target + (1 if rule.side == "after" else -1)
        if 0 <= beside < len(ops) and (ops[beside].type, ops[beside].scope) == (NOP, scope):
            continue
        if prior := _find(rule.prior, ops, target, targets[0], rule):
            role = (
                op.attributes.get(_ROLE, _OPTIMIZE_ROLE) if rule.side == "after" else _OPTIMIZE_ROLE
            )
            nop = PaddleOp(
                NOP,
                {"X": [prior[1]]},
                {"Out": [_first_in(op, op.inputs, rule.post, rule)]},
                scope=scope,
                rank=op.rank,
                attributes={_ROLE: role},
            )
            yield Insertion(rule, prior[0], target, nop)


def _find(
    prior: Prior | None, ops: Sequence[PaddleOp], target: int, first_target: int, rule: Rule
) -> tuple[int, str] | None:
    if prior is None:
        return None
    end = {"previous": target, "before-first": first_target, "last": len(ops), "itself": target + 1}
    for position in reversed(range(end[prior.search])):
        if prior.match(op := ops[position]):
            return position, _first_in(op, op.outputs, prior.slot, rule)
    return _find(prior.otherwise, ops, target, first_target, rule)


def _first_in(op: PaddleOp, slots: Slots, slot: str | None, rule: Rule) -> str:
    # Paddle 3 writes the slots of collectives in lower case.
    names = op.writes if slot is None else slots.get(slot) or slots.get(slot.lower())
    if not names:
        what = f"variable in slot {slot!r}" if slot else "output"
        raise InputError(
            f"rule {rule.name} needs a {what} of {op.type!r}, which has none", op.place
        )
    return names[0]
