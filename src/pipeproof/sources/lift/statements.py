"""Executes statements."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from pipeproof.formulas.expr import Expr
from pipeproof.processes.loader import place_of
from pipeproof.sources.lift import expressions, iteration, lists, objects, operators
from pipeproof.sources.lift.loops import repeat
from pipeproof.sources.lift.paths import Run
from pipeproof.sources.lift.scopes import Function, Scope
from pipeproof.sources.lift.stand_ins import NotFollowedError
from pipeproof.sources.lift.values import Live, Text, Value

_INSTEAD = {
    ast.Global: "`global` keeps state between calls; use a local variable",
    ast.Delete: "`del` is not supported; use pop(0) or pop()",
    ast.Match: "`match` is not supported; use `if`",
    ast.Try: "`finally` is not supported; put its statements after the `try`",
    ast.ClassDef: "a class inside a function is not supported; define it at the top of the module",
    **dict.fromkeys(
        (ast.Import, ast.ImportFrom),
        "an import inside a function is not supported; move it to the top of the module",
    ),
}
_OBJECTIONS = (ValueError, AssertionError)


def run_body(run: Run, function: Function, scope: Scope) -> Value:
    if isinstance(function, ast.Lambda):
        return expressions.evaluate(run, function.body, scope)
    for statement in function.body:
        if isinstance(statement, ast.Global):
            _execute(run, statement, scope)
    _block(run, function.body, scope)
    return None


def _block(run: Run, statements: Sequence[ast.stmt], scope: Scope) -> None:
    for statement in statements:
        refusals = len(run.refusals)
        _execute(run, statement, scope)
        if len(run.refusals) > refusals:
            run.settle_chunks()


def _execute(run: Run, node: ast.stmt, scope: Scope) -> None:
    def value(node: ast.expr) -> Value:
        return expressions.evaluate(run, node, scope)

    if scope.file:
        run.place = place_of(scope.file, node.lineno)
    match node:
        case ast.Pass() | ast.Nonlocal() | ast.AnnAssign(value=None):
            pass
        case ast.Expr(ast.YieldFrom(source)) if scope.consumer:
            iteration.iterate(run, value(source), scope.consumer)
        case ast.Expr(expression):
            value(expression)
        case ast.Assign(targets, assigned):
            result = value(assigned)
            for target in targets:
                assign(run, target, result, scope)
        case ast.AnnAssign(target, _, ast.expr() as assigned):
            assign(run, target, value(assigned), scope)
        case ast.AugAssign():
            _update(run, node, scope)
        case ast.If(condition, yes, no):
            holds = expressions.test(run, condition, scope)
            run.branch(holds, partial(_block, run, yes, scope), partial(_block, run, no, scope))
        case ast.For() | ast.While():
            _loop(run, node, scope)
        case ast.Break() | ast.Continue():
            run.leave(scope.loops[-1][isinstance(node, ast.Continue)])
        case ast.Return(result):
            run.leave(scope, None if result is None else value(result))
        case ast.Assert(condition, message):
            holds = expressions.test(run, condition, scope)
            run.branch(
                holds, lambda: None, partial(_raise, run, Live(AssertionError), [message], scope)
            )
        case ast.Raise(ast.Call(kind, args, []), None):
            _raise(run, value(kind), args, scope)
        case ast.Raise(ast.Name() as kind, None):
            _raise(run, value(kind), [], scope)
        case ast.FunctionDef(name, decorator_list=[]):
            assign(run, ast.Name(name), expressions.closure(run, node, scope), scope)
        case ast.With([ast.withitem(manager, None)], body):
            if (context := value(manager)) != expressions.NO_CONTEXT:
                run.cannot(context, "`with` on")
            _block(run, body, scope)
        case ast.Try(body, _, otherwise, []):
            # No exception is ever taken for caught, so the handlers count only if none can occur.
            parts = (part for statement in body for part in ast.walk(statement))
            if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in parts):
                # A generator that is left early gets an exception there.
                run.unsupported("`yield` inside `try` is not supported; put it after the `try`")
            run.handlers += 1
            try:
                _block(run, body, scope)
            finally:
                run.handlers -= 1
            _block(run, otherwise, scope)
        case _:
            line = ast.unparse(node).partition("\n")[0][:60]
            run.unsupported(
                _INSTEAD.get(type(node), f"`{line}` is not among the supported statements")
            )


def _raise(run: Run, kind: Value, args: Sequence[ast.expr | None], scope: Scope) -> None:
    cls = kind.thing if isinstance(kind, Live) else None
    if not (isinstance(cls, type) and issubclass(cls, BaseException)):
        run.cannot(kind, "raising")
    said = [expressions.evaluate(run, arg, scope) for arg in args if arg is not None]
    words = said[0] if said and isinstance(said[0], str | Text) else ""
    if isinstance(words, Text):
        words = "".join(part if isinstance(part, str) else "..." for part in words.parts)
    if cls is NotFollowedError:
        run.unsupported(words)
    exception = ": ".join(filter(None, (cls.__name__, " ".join(words.split())[:200])))
    run.fail(
        exception,
        objection=issubclass(cls, _OBJECTIONS)
        and cls.__init__ in (ValueError.__init__, AssertionError.__init__),
    )


def assign(run: Run, target: ast.expr, value: Value, scope: Scope) -> None:
    match target:
        case ast.Name(name):
            run.write(expressions.owner_of(scope, name).frame, name, value)
        case ast.Attribute(owner, name):
            objects.set_attribute(run, expressions.evaluate(run, owner, scope), name, value)
        case ast.Subscript(owner, index) if not isinstance(index, ast.Slice):
            whole, key = (expressions.evaluate(run, part, scope) for part in (owner, index))
            run.each_way(whole, lambda way: operators.set_item(run, way, key, value))
        case ast.Tuple(targets) | ast.List(targets):

            def unpack(items: list[Value]) -> None:
                if len(items) != len(targets) and ast.Starred not in map(type, targets):
                    run.fail("ValueError for the wrong number of values to unpack")
                for part, item in zip(targets, [*items, *targets], strict=False):
                    assign(run, part, item, scope)

            run.each_way(value, lambda way: iteration.with_items(run, way, unpack))
        case _:
            run.unsupported(f"assigning to `{ast.unparse(target)}` is not supported")


def _update(run: Run, node: ast.AugAssign, scope: Scope) -> None:
    """`+=` and its kin. A list is changed in place, so that every name for it sees the change."""
    evaluate = partial(expressions.evaluate, run, scope=scope)
    store: Callable[[Value], object]
    match node.target:
        case ast.Attribute(where, name):
            owner = evaluate(where)
            old = objects.attribute(run, owner, name)
            store = partial(objects.set_attribute, run, owner, name)
        case ast.Subscript(where, index):
            owner, key = evaluate(where), evaluate(index)
            old = run.each_way(owner, lambda way: operators.item_of(run, way, key))

            def store(new: Value) -> None:
                run.each_way(owner, lambda way: operators.set_item(run, way, key, new))

        case _:
            old, store = evaluate(node.target), partial(assign, run, node.target, scope=scope)
    operand = evaluate(node.value)

    def update(old: Value) -> Value:
        if lists.is_list(old):
            if not isinstance(node.op, ast.Add):
                run.cannot(old, "updating")
            iteration.extend(run, old, operand)
            return old
        return operators.binary(run, node.op, old, operand)

    new = run.each_way(old, update)
    if not (new is old and isinstance(node.target, ast.Name)):
        store(new)


def _loop(run: Run, node: ast.For | ast.While, scope: Scope) -> None:
    broken, ended, place = object(), object(), run.place

    def body() -> None:
        scope.loops.append((broken, turn_over := object()))
        try:
            run.catch(turn_over, partial(_block, run, node.body, scope))
        finally:
            scope.loops.pop()

    def with_item(item: Value) -> None:
        assert isinstance(node, ast.For)
        assign(run, node.target, item, scope)
        body()

    def while_true(_: Expr) -> None:
        assert isinstance(node, ast.While)
        run.place = place
        run.branch(expressions.test(run, node.test, scope), body, partial(run.leave, ended))

    def whole_loop() -> None:
        if isinstance(node, ast.For):
            iteration.iterate(run, expressions.evaluate(run, node.iter, scope), with_item)
        else:
            run.catch(ended, partial(repeat, run, while_true, None))
        _block(run, node.orelse, scope)

    run.catch(broken, whole_loop)
