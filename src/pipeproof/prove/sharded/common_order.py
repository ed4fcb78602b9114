"""Collectives that every rank launches in one common order cannot hang, in any program."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import z3

from pipeproof.core.errors import Undecided
from pipeproof.core.theorem import Theorem
from pipeproof.formulas.deadline import Deadline
from pipeproof.prove.arithmetic import undecided
from pipeproof.prove.sharded.verdicts import ALL_SIZES, is_possible

STATEMENT = (
    "In a program of any size, on any streams and communicators, collectives that every rank "
    "launches in one common order cannot hang."
)
ASSUMPTIONS = (
    "The collectives can be numbered so that partners have one number, and each rank launches its "
    "own in rising order. Every member of a communicator takes part in each of its collectives.",
    "An operation waits only for operations that its rank launched before it.",
    "The program is finite, and has no sends or receives.",
)

_OP = z3.DeclareSort("Op")
_rank, _turn, _number = (z3.Function(n, _OP, z3.IntSort()) for n in ("rank", "turn", "number"))
_collective, _started, _finished = (
    z3.Function(name, _OP, z3.BoolSort()) for name in ("collective", "started", "finished")
)
_awaited, _absent, _oldest = (z3.Function(n, _OP, _OP) for n in ("awaited", "absent", "oldest"))
_stuck, _lowest = z3.Consts("stuck lowest", _OP)


def _stopped_short(op: z3.ExprRef) -> list[z3.BoolRef]:
    """What is true of every operation of a finite program in which nothing can move."""
    awaited, absent, oldest = _awaited(op), _absent(op), _oldest(op)
    unfinished = z3.Not(_finished(op))
    return [
        z3.Not(_finished(_stuck)),
        z3.Implies(_finished(op), _started(op)),
        # One that has not started waits for an unfinished one that its rank launched earlier.
        z3.Implies(
            z3.Not(_started(op)),
            z3.And(
                z3.Not(_finished(awaited)), _rank(awaited) == _rank(op), _turn(awaited) < _turn(op)
            ),
        ),
        # One that has started can be held up only as a collective, by a partner that has not.
        z3.Implies(
            z3.And(_started(op), unfinished),
            z3.And(
                _collective(op),
                _collective(absent),
                _number(absent) == _number(op),
                z3.Not(_started(absent)),
            ),
        ),
        # A rank with unfinished operations has a first one.
        z3.Implies(
            unfinished,
            z3.And(
                z3.Not(_finished(oldest)), _rank(oldest) == _rank(op), _turn(oldest) <= _turn(op)
            ),
        ),
        # If there are unfinished collectives, one has the lowest number.
        z3.Implies(
            z3.And(_collective(op), unfinished),
            z3.And(
                _collective(_lowest), z3.Not(_finished(_lowest)), _number(_lowest) <= _number(op)
            ),
        ),
    ]


def _facts(ops: Sequence[z3.ExprRef], *, in_common_order: bool) -> list[z3.BoolRef]:
    facts = [fact for op in ops for fact in _stopped_short(op)]
    for a, b in product(ops, repeat=2):
        one_rank = _rank(a) == _rank(b)
        facts.append(z3.Implies(one_rank, _oldest(a) == _oldest(b)))
        facts.append(z3.Implies(z3.And(one_rank, _turn(a) == _turn(b)), a == b))
        if in_common_order:
            first = z3.And(one_rank, _collective(a), _collective(b), _turn(a) < _turn(b))
            facts.append(z3.Implies(first, _number(a) < _number(b)))
    return facts


def common_order(name: str, seconds: float) -> Theorem:
    """Take the lowest unfinished collective. It or a partner has not started, so that rank's first
    unfinished operation came earlier. It can only be a collective, and then a lower one.

    The facts hold of all operations, so a contradiction among those that this argument names is
    enough. That keeps the query free of quantifiers.
    """
    theorem = Theorem(name, STATEMENT, "unknown", ALL_SIZES, ASSUMPTIONS, obligations=1)
    deadline = Deadline.after(seconds)
    starts = (_stuck, _lowest, _absent(_lowest))
    named = [op for start in starts for op in (start, _oldest(start), _awaited(_oldest(start)))]
    four = z3.Consts("op0 op1 op2 op3", _OP)
    reached = [_stuck, _lowest, *(step(op) for op in four for step in (_awaited, _absent, _oldest))]
    no_others = [z3.Or([op == one for one in four]) for op in reached]
    try:
        if is_possible(_facts(named, in_common_order=True), deadline):
            raise Undecided("z3 found no contradiction")
        if not is_possible([*_facts(four, in_common_order=False), *no_others], deadline):
            raise Undecided("its premises contradict each other")
    except Undecided as why:
        return undecided(theorem, why)
    evidence = "Without the common order, z3 finds a program of four operations that hangs."
    return replace(theorem, verdict="ok", evidence=(evidence,))
