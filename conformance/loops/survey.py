"""What each statement and expression of a loop does in an unmutated run, on real processes."""

import ast
import builtins
import marshal
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.loops import oracle
from conformance.loops.catalogue import Loop
from conformance.loops.functions import Function, Site, functions_of

_VALUES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.Constant, ast.IfExp)
_ACTIONS = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.If, ast.For, ast.With)


@dataclass
class Survey:
    ran: set[Site] = field(default_factory=set)
    busy: set[Site] = field(default_factory=set)  # statements that computed, sent or waited
    tensors: set[Site] = field(default_factory=set)  # expressions that gave floating-point ones
    integers: dict[Site, set[int]] = field(default_factory=lambda: defaultdict(set))


@cache
def survey_of(loop: Loop) -> Survey:
    whole = Survey()
    for own in oracle.on_each_rank(loop, _surveyed, _probed(loop.framework)):
        whole.ran |= own.ran
        whole.busy |= own.busy
        whole.tensors |= own.tensors
        for site, values in own.integers.items():
            whole.integers[site] |= values
    return whole


@cache
def _probed(framework: str) -> bytes:
    return marshal.dumps([_with_probes(function) for function in functions_of(framework)])


def _with_probes(function: Function):
    wanted = {
        function.site(node)
        for node, parent in function.nodes()
        if isinstance(node, _ACTIONS + _VALUES)
        and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        and node is not getattr(parent, "func", None)
    }

    def probed(site, node):
        if site not in wanted:
            return node
        is_statement = isinstance(node, ast.stmt)
        probe = ast.Name("probe_statement" if is_statement else "probe_value", ast.Load())
        call = ast.Call(probe, [ast.Constant(site), *([] if is_statement else [node])], [])
        return ast.With([ast.withitem(call)], [node]) if is_statement else call

    return function.compiled(probed)


class _Counting(TorchDispatchMode):
    operators = 0

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        self.operators += 1
        return operator(*args, **kwargs or {})


def _has_floats(value):
    if type(value) in (list, tuple):
        return any(map(_has_floats, value))
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _surveyed(loop, probed, wire):
    seen, counting = Survey(), _Counting()

    def probe_value(site, value):
        seen.ran.add(site)
        if type(value) is int:
            seen.integers[site].add(value)
        elif _has_floats(value):
            seen.tensors.add(site)
        return value

    @contextmanager
    def probe_statement(site):
        seen.ran.add(site)
        before = counting.operators + wire.waits
        yield
        if counting.operators + wire.waits > before:
            seen.busy.add(site)

    builtins.probe_value, builtins.probe_statement = probe_value, probe_statement
    with counting:
        oracle.trained(loop, probed, wire)
    seen.integers = dict(seen.integers)
    return seen
