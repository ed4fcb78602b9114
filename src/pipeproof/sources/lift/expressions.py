"""Evaluates expressions, in Python's order."""

import ast
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from pipeproof.formulas.algebra import ZERO, normal
from pipeproof.formulas.expr import FALSE, Expr
from pipeproof.formulas.sequences import sites
from pipeproof.sources.lift import (
    calls,
    dicts,
    iteration,
    lists,
    objects,
    operators,
    statements,
    text,
)
from pipeproof.sources.lift.code import HEAD, NODES, TAIL
from pipeproof.sources.lift.lists import View
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Closure, Function, Scope, Stream
from pipeproof.sources.lift.values import (
    Frozen,
    Live,
    Nodes,
    Ref,
    Value,
    bound_part,
    is_bound,
)

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
NO_CONTEXT = Frozen(nullcontext, ())


def owner_of(scope: Scope, name: str) -> Scope:
    while scope.outer is not None and name not in scope.names:
        scope = scope.outer
    return scope


def _named(run: Run, scope: Scope, name: str) -> Value:
    owner = owner_of(scope, name)
    if owner.frame is not None:
        value = run.read(owner.frame, name)
        run.require(is_bound(value), f"UnboundLocalError for `{name}`")
        return bound_part(value)
    names = next((names for names in owner.real if name in names), None)
    return run.fail(f"NameError for `{name}`") if names is None else run.code.value_of(names[name])


def test(run: Run, node: ast.expr, scope: Scope) -> Expr:
    """Whether it is true."""
    if isinstance(node, ast.BoolOp):
        first, *others = node.values
        rest = partial(test, run, ast.BoolOp(node.op, others) if others[1:] else others[0], scope)
        holds = test(run, first, scope)
        if isinstance(node.op, ast.And):
            return normal(run.branch(holds, rest, lambda: FALSE))
        return normal(~run.branch(~holds, lambda: normal(~rest()), lambda: FALSE))
    return operators.truth(run, evaluate(run, node, scope))


def evaluate(run: Run, node: ast.expr, scope: Scope) -> Value:
    def value(node: ast.expr | None) -> Value:
        return None if node is None else evaluate(run, node, scope)

    match node:
        case ast.Constant(constant):
            return run.code.value_of(constant)
        case ast.Name(name):
            return _named(run, scope, name)
        case ast.Attribute(owner, name):
            return objects.attribute(run, value(owner), name)
        case ast.BinOp(left, op, right):
            return operators.binary(run, op, value(left), value(right))
        case ast.UnaryOp(ast.Not(), operand):
            return normal(~test(run, operand, scope))
        case ast.UnaryOp(op, operand):
            number = operators.whole(run, value(operand))
            return normal({ast.USub: -number, ast.UAdd: number, ast.Invert: -number - 1}[type(op)])
        case ast.BoolOp(op, [first, *others]):
            own = value(first)
            rest = partial(value, ast.BoolOp(op, others) if others[1:] else others[0])
            holds = operators.truth(run, own)
            goes_on = holds if isinstance(op, ast.And) else ~holds
            return run.branch(goes_on, rest, lambda: run.narrowed(own))
        case ast.Compare(left, ops, rights):
            return _chain(run, value(left), ops, rights, scope)
        case ast.IfExp(condition, yes, no):
            return run.branch(test(run, condition, scope), partial(value, yes), partial(value, no))
        case ast.NamedExpr(ast.Name(name) as target, assigned) if name in scope.names:
            statements.assign(run, target, result := value(assigned), scope)
            return result
        case ast.Subscript(owner, ast.Slice(low, high, step)):
            whole, *bounds = map(value, (owner, low, high, step))
            return run.each_way(whole, lambda way: operators.slice_of(run, way, *bounds))
        case ast.Subscript(owner, index):
            whole, key = value(owner), value(index)
            return run.each_way(whole, lambda way: operators.item_of(run, way, key))
        case ast.JoinedStr(pieces):
            return text.joined(run, [value(piece) for piece in pieces])
        case ast.FormattedValue(shown, conversion, spec):
            letter = chr(conversion) if conversion > 0 else ""
            return text.as_text(run, value(shown), "" if spec is None else value(spec), letter)
        case ast.Call():
            return _call(run, node, scope)
        case ast.Lambda():
            return closure(run, node, scope)
        case ast.Yield(item) if scope.consumer:
            place = run.place
            scope.consumer(value(item))
            run.place = place
            return None
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _comprehension(run, node, scope)
    return _display(run, node, scope)


def _display(run: Run, node: ast.expr, scope: Scope) -> Value:
    match node:
        case ast.Tuple(items):
            return _with_values(run, items, scope, tuple)
        case ast.List(items) | ast.Set(items):
            made = lists.new_list(run, View(()))
            for item in items:
                if isinstance(item, ast.Starred):
                    iteration.extend(run, made, evaluate(run, item.value, scope))
                else:
                    lists.append(run, made, evaluate(run, item, scope))
            return as_set(run, made) if isinstance(node, ast.Set) else made
        case ast.Dict(keys, values) if None not in keys:
            table = dicts.new_dict(run)
            for pair in zip(filter(None, keys), values, strict=True):
                dicts.put(run, table, *(evaluate(run, part, scope) for part in pair))
            return table
    return run.unsupported(f"`{ast.unparse(node)[:60]}` is not among the supported expressions")


def as_set(run: Run, items: Ref) -> Frozen:
    """It can be searched and compared, and no more."""
    nodes = Nodes(lists.view_of(run, items).nodes)
    for site in sites(nodes.nodes):
        dicts.require_hashable(run, site.value)
    return Frozen(set, ((NODES, nodes), (HEAD, ZERO), (TAIL, ZERO)))


def _chain(
    run: Run, left: Value, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr], scope: Scope
) -> Value:
    right = evaluate(run, rights[0], scope)
    holds = operators.compared(run, ops[0], left, right)
    rest = partial(_chain, run, right, ops[1:], rights[1:], scope)
    return run.branch(holds, rest, lambda: FALSE) if ops[1:] else holds


def _with_values(
    run: Run,
    nodes: Sequence[ast.expr],
    scope: Scope,
    go: Callable[[list[Value]], Value],
    done: Sequence[Value] = (),
) -> Value:
    values = list(done)
    for n, node in enumerate(nodes):
        if isinstance(node, ast.Starred):
            later = partial(_with_values, run, nodes[n + 1 :], scope, go)
            spread = evaluate(run, node.value, scope)
            return iteration.with_items(run, spread, lambda items: later([*values, *items]))  # noqa: B023
        values.append(evaluate(run, node, scope))
    return go(values)


def _call(run: Run, node: ast.Call, scope: Scope) -> Value:
    function = evaluate(run, node.func, scope)
    if function == Live(super) and not node.args and isinstance(scope.first_argument, Ref):
        return objects.Super(_named(run, scope, "__class__").thing, scope.first_argument)

    def go(args: list[Value]) -> Value:
        named: list[tuple[Value, Value]] = []
        for keyword in node.keywords:
            given = evaluate(run, keyword.value, scope)
            named += [(keyword.arg, given)] if keyword.arg else _keywords(run, given)
        if len(dict(named)) < len(named):
            run.fail("TypeError for a repeated argument")
        return calls.call(run, function, args, dict(named))

    return _with_values(run, node.args, scope, go)


def _keywords(run: Run, table: Value) -> list[tuple[Value, Value]]:
    names = dicts.keys_of(run, table).plain if dicts.is_dict(table) else None
    if names is None or not all(isinstance(name, str) for name in names):
        run.cannot(table, "`**` on")
    return [(name, operators.item_of(run, table, name)) for name in names]


def closure(run: Run, node: Function, scope: Scope) -> Closure:
    takes = node.args
    positional = (*takes.posonlyargs, *takes.args)
    pairs = [*zip(positional[len(positional) - len(takes.defaults) :], takes.defaults, strict=True)]
    pairs += [(a, d) for a, d in zip(takes.kwonlyargs, takes.kw_defaults, strict=True) if d]
    defaults = {arg.arg: evaluate(run, default, scope) for arg, default in pairs}
    return Closure(node, scope, defaults, run.now())


def _comprehension(run: Run, node: Comprehension, outer: Scope) -> Value:
    loops = node.generators
    if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
        run.unsupported("`:=` inside a comprehension is not supported; write a `for` loop")
    targets = (part for loop in loops for part in ast.walk(loop.target))
    names = frozenset(part.id for part in targets if isinstance(part, ast.Name))
    scope = Scope(outer.file, outer, run.new(Scope, {}), names)

    def passes(tests: Sequence[ast.expr], go: Callable[[], object]) -> None:
        if tests:
            run.branch(test(run, tests[0], scope), partial(passes, tests[1:], go), lambda: None)
        else:
            go()

    def step(depth: int, emit: Callable[[], object], item: Value) -> None:
        def inner() -> None:
            source = evaluate(run, loops[depth + 1].iter, scope)
            iteration.iterate(run, source, partial(step, depth + 1, emit))

        statements.assign(run, loops[depth].target, item, scope)
        passes(loops[depth].ifs, inner if loops[depth + 1 :] else emit)

    first = evaluate(run, loops[0].iter, outer)
    if isinstance(node, ast.DictComp):
        table, pair = dicts.new_dict(run), (node.key, node.value)
        entry = lambda: dicts.put(run, table, *(evaluate(run, part, scope) for part in pair))  # noqa: E731
        iteration.iterate(run, first, partial(step, 0, entry))
        return table
    element = partial(evaluate, run, node.elt, scope)
    if not isinstance(node, ast.GeneratorExp):
        made = lists.new_list(run, View(()))
        iteration.iterate(run, first, partial(step, 0, lambda: lists.append(run, made, element())))
        return as_set(run, made) if isinstance(node, ast.SetComp) else made

    def generator(first: Value) -> Ref:
        source = iteration.stream_of(run, first)

        def at(index: Expr) -> Value:
            assert source.at is not None
            statements.assign(run, loops[0].target, source.at(index), scope)
            return element()

        stream = Stream(
            lambda consume: source.each(partial(step, 0, lambda: consume(element()))),
            runs_code=True,
        )
        one_for_one = source.at is not None and not loops[1:] and not loops[0].ifs
        mapping = replace(stream, at=at, length=source.length)
        return iteration.new_iterator(run, mapping if one_for_one else stream)

    return run.each_way(first, generator)
