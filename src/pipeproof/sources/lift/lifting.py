"""Lifts one function that gives a rank's cells."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pipeproof.core.actions import COMPUTE, FSDP, TRANSFERS, Kind
from pipeproof.formulas.algebra import normal, unknowns
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import FALSE, TRUE, Expr, all_of
from pipeproof.formulas.facts import Facts, Oracle
from pipeproof.formulas.families import Cell, Families, Part, Stop
from pipeproof.formulas.model import CHUNKS, MICROBATCHES, PP, RANK
from pipeproof.formulas.sequences import Item, Node, Repeat
from pipeproof.sources.lift import calls, lists
from pipeproof.sources.lift.code import Code, type_of
from pipeproof.sources.lift.paths import Ended, Run
from pipeproof.sources.lift.values import Frozen, Nodes, Text, Unfollowed, Value, mapped, ways_of
from pipeproof.sources.schedule_cells import OVERLAP

BATCH = "BATCH"  # as in (0SEND_F1;0RECV_B0)BATCH, which only the stand-ins write

_NUMBER = "(-[1-9][0-9]*|[0-9]+|<[0-9]+>)"
_ACTION = re.compile(f"{_NUMBER}([A-Z_]+){_NUMBER}?")
_GROUP = re.compile(rf"\(([^()]*)\)\s*({OVERLAP}|{BATCH})")


@dataclass(frozen=True)
class Entry:
    """`function(*arguments)` returns a list of one rank's cells, as text."""

    function: Callable[..., object]
    arguments: Sequence[Any]  # real objects, and formulas
    stand_ins: Mapping[int, tuple[str, Any]] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()  # what else is not lifted
    actions: tuple[type, ...] = ()  # the classes of the code's own actions
    given: Expr = TRUE  # about variables other than the sizes and the rank
    runs_transfers: bool = False  # the code calls them, and so may wait for its sends
    placement: str | None = None
    one_chunk: bool = False
    sealed: frozenset[str] = frozenset()  # methods that are taken on trust, and not lifted


def lift(entry: Entry, sizes: Expr, deadline: Deadline) -> Families:
    """Exact for the sizes at which the condition holds. Raises Undecided when time is up."""
    known = (PP >= 1) & (MICROBATCHES >= 1) & (CHUNKS >= 1) & (RANK >= 0) & (RANK < PP)
    code, oracle = Code(entry.stand_ins, entry.sealed), Oracle(deadline)
    run = Run(oracle, all_of([known, sizes, entry.given]), code, lambda v: _holds_action(v, entry))
    order: tuple[Node, ...] = ()
    try:
        if entry.one_chunk:
            more = partial(run.fail, "one stage runs on each rank", objection=True)
            run.branch(CHUNKS > 1, more, lambda: None)
        arguments = [code.value_of(argument) for argument in entry.arguments]
        cells = calls.call(run, code.value_of(entry.function), arguments, {})
        run.place = None
        reader = _Reader(run, entry.runs_transfers)
        order = tuple(
            reader.nodes(
                lists.view_of(run, cells).nodes, run.facts, {PP, MICROBATCHES, CHUNKS, RANK}
            )
        )
    except Ended:
        pass
    except RecursionError:
        run.stops.append(Stop(TRUE, "the code is nested too deeply", run.place))
    return Families(
        order,
        tuple(run.refusals),
        tuple(dict.fromkeys(run.stops)),
        tuple(dict.fromkeys(oracle.lemmas)),
        tuple(dict.fromkeys(run.branches)),
        entry.runs_transfers,
        entry.placement,
        (*code.used, *entry.assumed),
        code.files,
        code.digest,
    )


def _holds_action(value: Value, entry: Entry) -> bool:
    if not isinstance(value, Nodes):
        return False
    found: list[Value] = []
    mapped(value, found.append, whole=(Text, Frozen))
    return any(
        type_of(part) in entry.actions or (isinstance(part, str | Text) and _parsed(part))
        for part in found
    )


def _parsed(cell: str | Text) -> tuple[str, list[tuple[str, Expr, Expr | None]]] | None:
    """What joins its parts, and the kind, stage and micro-batch of each."""
    pieces = cell.parts if isinstance(cell, Text) else (cell,)
    if any(isinstance(piece, str) and ("<" in piece or not piece.isascii()) for piece in pieces):
        return None
    text = "".join(p if isinstance(p, str) else f"<{n}>" for n, p in enumerate(pieces))
    group = _GROUP.fullmatch(text := text.strip().upper())
    found = [_ACTION.fullmatch(part.strip()) for part in (group[1].split(";") if group else [text])]

    def number(word: str) -> Any:
        return pieces[int(word[1:-1])] if word.startswith("<") else normal(int(word))

    if not all(found):
        return None
    parts = [(m[2], number(m[1]), number(m[3]) if m[3] else None) for m in found if m]
    return group[2] if group else "", parts


@dataclass(frozen=True)
class _Reader:
    """From the nodes of a list of texts to those of cells, with the formulas tidied."""

    run: Run
    has_batches: bool

    def nodes(self, nodes: Sequence[Node], facts: Facts, bound: set[Expr]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Item):
                for guard, value in ways_of(node.value):
                    yield from self._cell(facts.tidy(node.guard & guard), value, facts, bound)
                continue
            guard = facts.tidy(node.guard)
            if not facts.possible(guard & (node.count > 0)):
                continue
            if facts.given(~guard).sure(node.count.equals(0)):
                guard = TRUE
            loop = Repeat(guard, node.turn, facts.given(guard).tidy(node.count), ())
            body = tuple(self.nodes(node.body, facts.given(loop.running), bound | {node.turn}))
            if body and self._is_closed([loop.guard, loop.count], facts, bound):
                yield replace(loop, body=body)

    def _cell(self, guard: Expr, value: Value, facts: Facts, bound: set[Expr]) -> Iterator[Item]:
        if guard == FALSE or (isinstance(value, str) and not value.strip()):
            return
        facts = facts.given(guard)
        cell = self._read(value, facts)
        if isinstance(cell, str):
            self.run.stops.append(Stop(all_of(facts.known), cell, None))
        elif self._is_closed(
            [guard, *(n for p in cell.parts for n in (p.stage, p.microbatch))], facts, bound
        ):
            yield Item(guard, cell)

    def _read(self, value: Value, facts: Facts) -> Cell | str:
        """Or why it cannot be."""
        if isinstance(value, Unfollowed):
            return value.why
        joint, found = (_parsed(value) if isinstance(value, str | Text) else None) or ("", [])
        kinds = [Kind.__members__.get(name) for name, _, _ in found]
        if any(kind in FSDP for kind in kinds):
            return "FSDP's cells are not supported in a proof; leave them to the runtime"
        allowed = {"": COMPUTE + TRANSFERS, OVERLAP: COMPUTE, BATCH: TRANSFERS * self.has_batches}
        parts = tuple(
            Part(kind, facts.tidy(stage), facts.tidy(microbatch))
            for kind, (_, stage, microbatch) in zip(kinds, found, strict=True)
            if kind in allowed[joint] and kind is not None and microbatch is not None
        )
        if not parts or len(parts) < len(found):
            return 'a cell is not shown to have the form f"{stage}F{microbatch}"'
        return Cell(parts, batched=joint == BATCH)

    def _is_closed(self, formulas: Sequence[Expr], facts: Facts, bound: set[Expr]) -> bool:
        open_ones = sorted(u.name for formula in formulas for u in unknowns(formula) - bound)
        if causes := [self.run.unsolved[name] for name in open_ones if name in self.run.unsolved]:
            self.run.stops.append(replace(causes[0], guard=all_of(facts.known)))
        elif open_ones:
            why = "the order depends on the rank that works it out; use only the rank it is for"
            self.run.stops.append(Stop(all_of(facts.known), why, None))
        return not open_ones
