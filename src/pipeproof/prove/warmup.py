"""Which warm-ups are safe: theorems about a model whose warm-up is an unknown function.

Let W(rank) be the warm-up, cut to the micro-batches. A size is safe exactly when W >= 1, and from
each rank to the next W neither grows nor falls by more than the transfers allow.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Basis
from pipeproof.core.machines import COMMS_STYLES, MACHINES, Machine
from pipeproof.core.settings import Settings
from pipeproof.core.theorem import Theorem
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import (
    FALSE,
    TRUE,
    Expr,
    Term,
    call,
    number,
    precedes,
    substitute,
)
from pipeproof.formulas.formula import Formula
from pipeproof.formulas.model import PP, RANK, Model, Rule, model_of_warmup
from pipeproof.prove.certificate import Certificate
from pipeproof.prove.deadlock import DeadlockJudge
from pipeproof.prove.edges import Edge, compute_edges, queue_together, transfer_edges
from pipeproof.prove.peak import Bound, PeakJudge
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Obligation, Solver
from pipeproof.prove.symbolic import actions
from pipeproof.prove.theorems import MACHINE_ASSUMPTIONS, TORCH_ASSUMPTION
from pipeproof.prove.torch_lemma import lemma_obligations

_ANY = model_of_warmup("any warm-up", call("w", RANK))
_SIZES = Sizes.fixing(None, None, 1)
_HERE = _ANY.warmup if _ANY.warmup is not None else FALSE
_NEXT = substitute(_HERE, {"rank": RANK + 1})
_W = "Let W(rank) be the warm-up, cut to the number of micro-batches."

# One step of a cycle: an edge by its name, its rank, and the micro-batches of its two operations.
_Step = tuple[str, Expr, Term, Term]
_SEND_F, _RECV_F = "send F along a chunk", "recv F along a chunk"
_SEND_B, _RECV_B = "send B along a chunk", "recv B along a chunk"


def steepest_fall(comms: str, machine: Machine) -> int | None:
    """The most that W may fall from one rank to the next; None for any amount."""
    batched = comms == "fused" and machine.batch is not None
    if comms == "torch" or queue_together("send", "recv", TRUE, machine, batched) == FALSE:
        return None
    return 2 if batched else 0


def _with_fall(fall: int | None) -> Model:
    gentle = (_NEXT <= _HERE) & (TRUE if fall is None else fall >= _HERE - _NEXT)
    return replace(_ANY, rules=(Rule("", (_HERE >= 1) & (RANK.equals(PP - 1) | gentle)),))


def suffices(comms: str, machine: Machine, fall: int | None, deadline: Deadline) -> int | None:
    """The number of obligations that prove it, or None."""
    settings = Settings(comms=comms, machine=machine.name)
    judge = DeadlockJudge(_with_fall(fall), settings, deadline, Certificate())
    steepest = Obligation("", (RANK >= 0) & (RANK < PP - 1), (fall or 0) > _HERE - _NEXT)
    proof = judge.verify(_SIZES)
    vacuous = judge.solver.prove([steepest], _SIZES) is not None
    return len(proof.queries) if proof and not vacuous else None


def is_needed(comms: str, machine: Machine, fall: int | None, deadline: Deadline) -> int | None:
    """The same for the converse: each way to break the condition has its own fault."""
    forward, backward = actions(_ANY, "a")
    early = precedes(backward.slot, forward.slot)
    obligations = [Obligation("W < 1: B before F", forward.exists & (_HERE < 1), early)]
    two_ranks = (RANK >= 0) & (RANK < PP - 1) & (_HERE >= 1) & (_NEXT >= 1)
    growing: list[_Step] = [
        ("B before F on a rank", RANK, 0, _HERE),
        ("F feeds F along a chunk", RANK, _HERE, _HERE),
        ("F before B on a rank", RANK + 1, _HERE, 0),
        ("B feeds B along a chunk", RANK + 1, 0, 0),
    ]
    obligations += _cycle(compute_edges(_ANY), two_ranks & (_NEXT > _HERE), growing)
    if fall is not None:
        stuck = _NEXT + fall // 2  # the first forward that the next rank cannot take
        crossing: list[_Step] = [
            (f"{_RECV_B} waits for {_SEND_F}", RANK, stuck, 0),
            (f"{_RECV_F} waits for {_SEND_B}", RANK + 1, 0, stuck),
        ]
        edges = transfer_edges(_ANY, comms, machine)
        obligations += _cycle(edges, two_ranks & (fall < _HERE - _NEXT), crossing)
    queries = Solver((), deadline).prove(obligations, _SIZES)
    return len(queries) if queries else None


def _cycle(edges: Sequence[Edge], given: Expr, steps: Sequence[_Step]) -> Iterator[Obligation]:
    """Each step is an edge of the derived graph, and ends where the next one starts."""
    by_name = {edge.name: edge for edge in edges}
    placed = [
        (by_name.get(name), {"rank": rank, "a.microbatch": first, "b.microbatch": then})
        for name, rank, first, then in steps
    ]
    for (edge, here), (following, there) in zip(placed, [*placed[1:], placed[0]], strict=True):
        if edge is None or following is None or edge.then.family != following.first.family:
            yield Obligation("the cycle is made of edges", given, FALSE)
            continue
        # What keeps a send out of the receive's batch is the next micro-batch's action.
        goal = substitute(edge.premise, {**here, "between.microbatch": here["a.microbatch"] + 1})
        end, start = edge.then.action, following.first.action
        for mine, theirs in ((end.rank, start.rank), (end.microbatch, start.microbatch)):
            goal &= substitute(mine, here).equals(substitute(theirs, there))
        yield Obligation(edge.name, given, goal)


def _theorem(
    name: str,
    statement: str,
    assumptions: tuple[str, ...],
    parts: Callable[[Deadline], Iterator[int | None]],
) -> Callable[[float], Theorem]:
    def prove(seconds: float) -> Theorem:
        theorem = Theorem(name, statement, "unknown", "no size", assumptions, Basis.CHECKED)
        try:
            counts = list(parts(Deadline.after(seconds)))
        except Undecided as error:
            return replace(theorem, evidence=(f"Not decided: {error}.",))
        if not all(counts):
            return replace(theorem, evidence=("An obligation does not hold.",))
        total = sum(filter(None, counts))
        return Theorem(name, statement, "ok", "all sizes", assumptions, obligations=total)

    return prove


def _on_warmups(name: str, fall: int | None, condition: str) -> Callable[[float], Theorem]:
    cases = [
        (comms, machine)
        for comms in COMMS_STYLES
        for machine in MACHINES.values()
        if steepest_fall(comms, machine) == fall
    ]
    where = "; ".join(
        f"{style} transfers on {', '.join(m.name for comms, m in cases if comms == style)}"
        for style in dict.fromkeys(comms for comms, _ in cases)
    )

    def parts(deadline: Deadline) -> Iterator[int | None]:
        for comms, machine in cases:
            yield suffices(comms, machine, fall, deadline)
            yield is_needed(comms, machine, fall, deadline)

    statement = f"{_W} With {where}: a size is safe exactly when W >= 1 and W {condition}."
    torch = (TORCH_ASSUMPTION,) if fall is None else ()
    return _theorem(name, statement, (*MACHINE_ASSUMPTIONS, *torch), parts)


def _peak(deadline: Deadline) -> Iterator[int | None]:
    model = replace(_ANY, rules=(Rule("", number(1) <= _HERE),))
    proof = PeakJudge(model, [Bound(Formula("W", _HERE), exact=True)], deadline).verify(_SIZES)
    yield len(proof.queries) if proof else None


def _torch_placement(deadline: Deadline) -> Iterator[int | None]:
    for machine in MACHINES.values():
        yield len(Solver((), deadline).prove(lemma_obligations(machine), Sizes()) or ())


THEOREMS: Mapping[str, Callable[[float], Theorem]] = {
    **{
        name: _on_warmups(name, fall, condition)
        for name, fall, condition in (
            ("warmup-never-grows", None, "never grows from one rank to the next"),
            ("warmup-fused", 2, "falls by 0, 1 or 2 from each rank to the next"),
            ("warmup-adjacent", 0, "is the same on every rank"),
        )
    },
    "warmup-peak": _theorem(
        "warmup-peak", f"{_W} If W >= 1, the peak of activations on a rank is exactly W.", (), _peak
    ),
    "torch-placement": _theorem(
        "torch-placement",
        "If the order of compute has no cycle, then with torch transfers a schedule neither hangs "
        "nor mispairs, on any of the machines.",
        (*MACHINE_ASSUMPTIONS, TORCH_ASSUMPTION),
        _torch_placement,
    ),
}
