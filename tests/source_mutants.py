"""Mutants of the frameworks' schedule code. Half of them differ only beyond 40 ranks or turns."""

import ast
import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from pathlib import Path

from pipeproof.check.schedule import faults_of
from pipeproof.commands.prove import prove
from pipeproof.core.errors import Refused
from pipeproof.core.findings import Size
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower_subject

_TORCH = "torch.distributed.pipelining.schedules"
_PADDLE = "paddle.distributed.passes.pipeline_scheduler_pass"
_ONE_RANK = "_calculate_single_rank_operations"
# The function, and an expression in it for the number of ranks. All of these run in this process.
TARGETS = {
    "torch:ZBVZeroBubble": (f"ScheduleZBVZeroBubble.{_ONE_RANK}", "self.pp_group_size"),
    "torch:LoopedBFS": (f"ScheduleLoopedBFS.{_ONE_RANK}", "self.pp_group_size"),
    "torch:DualPipeV": (f"ScheduleDualPipeV.{_ONE_RANK}", "self.pp_group_size"),
    "paddle:1F1B": ("_create_job_list_in_pir", "self.get_attr('pp_degree')"),
    "paddle:ZBH1": ("_create_job_list", "self.get_attr('pp_degree')"),
    "deepspeed:TrainSchedule": ("TrainSchedule.steps", "self.stages"),
}
_SIZES = [(pp, m) for pp in (1, 2, 3, 4) for m in (1, 2, 3, 5, 8, 9)] + [(41, 3), (41, 83)]
_SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Eq: ast.NotEq}


def _function(subject):
    prefix, _, name = subject.partition(":")
    if prefix == "paddle":
        import_module(_PADDLE)
        passes = import_module("paddle.distributed.passes.pass_base").PassBase._REGISTERED_PASSES
        owner = passes[f"pipeline_scheduler_{name}"]
    elif prefix == "deepspeed":
        owner = import_module("pipeproof.sources.frameworks.deepspeed_pipe").schedule_module()[1]
    else:
        owner = import_module(_TORCH)
    for part in TARGETS[subject][0].split("."):
        owner = getattr(owner, part)
    return owner


def _changes(node) -> Iterator[ast.stmt]:
    """Other statements that might have been written."""
    if isinstance(node, ast.Expr | ast.AugAssign):
        yield ast.Pass()
    own = [getattr(node, name) for name in ("test", "iter", "value") if getattr(node, name, None)]
    for index in range(len(list(ast.walk(own[0]))) if own else 0):
        changed = deepcopy(node)
        field = next(n for n in ("test", "iter", "value") if getattr(changed, n, None))
        part = list(ast.walk(getattr(changed, field)))[index]
        if isinstance(part, ast.Constant) and type(part.value) is int:
            part.value += 1
        elif isinstance(part, ast.BinOp) and type(part.op) in _SWAPS:
            part.op = _SWAPS[type(part.op)]()
        elif isinstance(part, ast.Compare) and type(part.ops[0]) in _SWAPS:
            part.ops[0] = _SWAPS[type(part.ops[0])]()
        else:
            continue
        yield changed


def mutants(subject, count, seed=0):
    """The source of a class that holds the changed function."""
    text = "class Mutant:\n" + inspect.getsource(_function(subject))
    statements = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.stmt)][2:]
    choices = [(n, new) for n, old in enumerate(statements, 2) for new in _changes(old)]
    choices = [(n, new) for n, new in choices if not isinstance(statements[n - 2], ast.While)]
    chosen = random.Random(seed).sample(choices, min(count, len(choices)))
    for number, (place, new) in enumerate(chosen):
        tree = ast.parse(text)
        old = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)][place]
        if number % 2:
            rare = ast.parse(f"{TARGETS[subject][1]} > 40", mode="eval").body
            new = ast.If(rare, [new], [old])
        yield ast.unparse(ast.fix_missing_locations(_Swap(old, new).visit(tree)))


class _Swap(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


@contextmanager
def planted(subject, source, path: Path):
    """The framework's function runs this code, which the lifter finds in the file."""
    function = _function(subject)
    path.write_text(source)
    code = compile(source, str(path), "exec", dont_inherit=True)
    for _ in ("class", "function"):
        code = next(part for part in code.co_consts if inspect.iscode(part))
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


def judged(subject, seconds=600):
    """The verdict. Fails if a schedule is proved and `check` finds a fault."""
    result = prove(subject, Settings(solver_seconds=seconds), claims=["deadlock-free"])
    for size in _SIZES if result.verdict == "ok" else ():
        chunks = 2 if subject.startswith("torch") else 1
        try:
            faults = faults_of(lower_subject(subject, Settings().at(Size(*size, chunks))))
        except Refused as refusal:
            faults = refusal.fault.steps or refusal.fault.kind != "refused"
        assert not faults, f"{subject} is proved, yet fails at {size}"
    return result
