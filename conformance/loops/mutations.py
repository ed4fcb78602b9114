"""The mutants of a loop. Each changes one place that the unmutated run reaches."""

import ast
import hashlib
import marshal
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from conformance.loops.catalogue import Loop
from conformance.loops.functions import Function, functions_of
from conformance.loops.survey import Survey, survey_of

KINDS = ("wait", "swap", "scale", "peer", "index", "call")  # a wait or another call is dropped

_WAIT = re.compile(r"wait|synchronize")
_QUEUEING = re.compile(r"\.(append|extend|pop|popleft|clear|put|update)\(")
_FACTOR = re.compile(r"scale|factor")
_PEER = re.compile(r"(?<!num_)(rank|peer|src|dst|dest|source)(?!s)")
_INDEX = re.compile(r"index|idx|_id\b|_mb\b|phase|^[ijk]$")
_OPPOSITE = {"prev": "next", "next": "prev"}
_FACTORS = (2, 0.5, -1, 1.001)

Change = tuple[str, dict[ast.AST, ast.AST]]  # its kind, and what takes the place of what


@dataclass(frozen=True, eq=False)
class Mutant:
    loop: Loop
    kind: str
    function: Function
    replacements: dict[ast.AST, ast.AST]

    @property
    def place(self) -> str:
        first = next(iter(self.replacements))
        return f"{self.function.file.name}:{first.lineno}:{first.col_offset}"

    @property
    def change(self) -> str:
        old, new = (" ".join(ast.unparse(n).split()) for n in next(iter(self.replacements.items())))
        return f"{old[:150]}  {'<->' if self.kind == 'swap' else '->'}  {new[:150]}"

    @property
    def name(self) -> str:
        text = f"{self.loop} {self.place} {self.change}"
        return hashlib.sha256(text.encode()).hexdigest()[:10]

    def changed(self) -> bytes:
        """For `plant`."""
        new = {self.function.site(old): new for old, new in self.replacements.items()}
        return marshal.dumps([self.function.compiled(new.get)])


def mutants_of(loops: Iterable[Loop], seed: int = 0) -> list[Mutant]:
    """Shuffled so that any first few are spread over frameworks and kinds.

    Where several loops reach a place, it is mutated for one of them. Waits are few, and are
    dropped for each.
    """
    chance, by_place, groups = random.Random(seed), defaultdict(list), defaultdict(list)
    for loop in loops:
        for function in functions_of(loop.framework):
            for kind, replacements in _changes(function, survey_of(loop), loop):
                mutant = Mutant(loop, kind, function, replacements)
                owner = loop if kind == "wait" else loop.framework
                by_place[owner, kind, *replacements].append(mutant)
    for rivals in by_place.values():
        loop = chance.choice(rivals).loop
        groups[loop.framework, rivals[0].kind] += [each for each in rivals if each.loop == loop]
    turns = []
    for group in groups.values():
        chance.shuffle(group)
        turns += [(turn + chance.random(), mutant) for turn, mutant in enumerate(group)]
    return [mutant for _, mutant in sorted(turns, key=lambda pair: pair[0]) if _is_python(mutant)]


def _is_python(mutant: Mutant) -> bool:
    """A swap can put an assignment before its `nonlocal`."""
    lines = [node.lineno for node in mutant.replacements]
    return not any(min(lines) < line < max(lines) for line in mutant.function.nonlocal_lines)


def _changes(function: Function, survey: Survey, loop: Loop) -> Iterator[Change]:
    if not any(function.site(node) in survey.ran for node in function.tree.body):
        return
    yield from _swaps(function, survey)
    for node, parent in function.nodes():
        if not hasattr(node, "lineno") or (site := function.site(node)) not in survey.ran:
            continue
        if isinstance(node, ast.stmt):
            found = _of_statement(node, site in survey.busy)
        elif site in survey.integers:
            found = _of_integer(node, parent, sorted(survey.integers[site]), loop)
        else:
            found = _of_value(node, parent, site in survey.tensors)
        for kind, text in found:
            new = ast.parse(text).body[0]
            new = new if isinstance(node, ast.stmt) else new.value
            for each in ast.walk(new):
                ast.copy_location(each, node)
            yield kind, {node: new}


def _is_wait(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_WAIT.search(ast.unparse(node.func).split(".")[-1]))


def _of_statement(node: ast.stmt, is_busy: bool) -> Iterator[tuple[str, str]]:
    text = ast.unparse(node)
    if isinstance(node, ast.AugAssign) and not re.match("logging|total_num_tokens", text):
        yield "scale" if isinstance(node.op, ast.Mult | ast.Div) else "index", "pass"
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        matters = is_busy or _QUEUEING.search(text) or re.search("sync|clear|reset|flush", text)
        if matters and not _is_wait(node.value) and "super()" not in text:
            yield "call", "pass"


def _of_value(node: ast.expr, parent: ast.AST, has_floats: bool) -> Iterator[tuple[str, str]]:
    text = ast.unparse(node)
    if _is_wait(node):
        # Its arguments may start the transfer, or take the handle from a queue.
        inner = [ast.unparse(each) for each in node.args if isinstance(each, ast.Call)]
        yield "wait", ", ".join(inner) or "None"
    if _is_passed(node, parent) and has_floats:
        yield "scale", f"scaled({text}, {random.Random(f'{node.lineno}{text}').choice(_FACTORS)})"


def _is_passed(node: ast.expr, parent: ast.AST) -> bool:
    """Whether the value goes somewhere, and is not only looked at."""
    if isinstance(parent, ast.Call):
        return ast.unparse(parent.func) not in ("len", "isinstance", "type", "enumerate", "hasattr")
    return isinstance(parent, ast.keyword | ast.Assign | ast.AnnAssign | ast.Return)


def _of_integer(
    node: ast.expr, parent: ast.AST, values: list[int], loop: Loop
) -> Iterator[tuple[str, str]]:
    text = ast.unparse(node)
    name = text if isinstance(node, ast.Name | ast.Attribute) else ""
    callee = ast.unparse(parent.func).split(".")[-1] if isinstance(parent, ast.Call) else ""
    is_factor = isinstance(parent, ast.AugAssign) and isinstance(parent.op, ast.Mult | ast.Div)
    if is_factor or callee in ("div_", "mul_") or _FACTOR.search(f"{name} {callee}"):
        yield from (("scale", f"({text}) {change}") for change in ("+ 1", "* 2", "* 1.001"))
    elif _PEER.search(name.split(".")[-1]) and max(values) < loop.ranks:
        ranks = loop.pp if max(values) < loop.pp else loop.ranks
        yield from (("peer", f"({text} {sign} 1) % {ranks}") for sign in "+-"[: ranks - 1])
        opposite = re.sub("prev|next", lambda word: _OPPOSITE[word[0]], text)
        if opposite != text:
            yield "peer", opposite
    elif callee == "pop" and values == [0]:
        yield "index", "-1"
    elif callee == "range" or (isinstance(node, ast.Constant) and isinstance(parent, ast.BinOp)):
        yield from (("index", f"({text}) {sign} 1") for sign in "+-")
    elif len(values) > 1 and (_INDEX.search(name) or node is getattr(parent, "slice", None)):
        # An index that the place also takes is less often out of range than one more or less.
        before, last = values[-2:]
        yield "index", f"{{{before}: {last}, {last}: {before}}}.get({text}, {text})"
        yield "index", f"min({text}, {before})"


def _swaps(function: Function, survey: Survey) -> Iterator[Change]:
    def acts(node: ast.stmt) -> bool:
        site = function.site(node)
        is_simple = not hasattr(node, "body")
        queues = site in survey.ran and is_simple and _QUEUEING.search(ast.unparse(node))
        return bool(site in survey.busy or queues)

    owners = [function.tree, *(node for node, _ in function.nodes() if isinstance(node, ast.stmt))]
    for block in (getattr(owner, name, []) for owner in owners for name in ("body", "orelse")):
        for first, second in pairwise(filter(acts, block)):
            between = block[block.index(first) : block.index(second)]
            if not _needs(second, between, function) and not _needs_first(between, function):
                yield "swap", {first: second, second: first}


def _needs_first(statements: list[ast.stmt], function: Function) -> bool:
    return any(_needs(each, statements[:1], function) for each in statements[1:])


def _needs(user: ast.stmt, makers: list[ast.stmt], function: Function) -> bool:
    """Whether it reads a name that only these bind. One bound before has a stale value instead."""

    def names(trees: Iterable[ast.AST], context: type) -> Iterator[ast.Name]:
        nodes = (node for tree in trees for node in ast.walk(tree))
        return (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context))

    earlier = {n.id for n in names([function.tree], ast.Store) if n.lineno < makers[0].lineno}
    earlier |= {node.arg for node in ast.walk(function.tree) if isinstance(node, ast.arg)}
    made = {name.id for name in names(makers, ast.Store)} - earlier
    return any(name.id in made for name in names([user], ast.Load))
