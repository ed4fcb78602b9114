"""Every operation that the lifter knows, on every kind of value, held against Python.

Most of the pairs are mistakes. Where Python raises, the lifter must stop too.
"""

import runpy

from pipeproof.core.findings import Size
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import TRUE
from pipeproof.sources.lift.lifting import Entry, lift
from tests.lifting import written

_HEAD = """
import itertools
from collections import deque, defaultdict
from enum import Enum
from typing import NamedTuple
class K(str, Enum):
    F = "F"
class E(Enum):
    A = 0
class N(NamedTuple):
    a: int
    b: int
class P:
    x = 1
class Q:
    def __len__(self): return 0
    def __getitem__(self, n): return [7][n]
    def __ne__(self, o): return False
class It:
    def __iter__(self): return iter([1, 0])
def gen():
    yield 1
    yield 0
def flat(x):
    if x is None: return [1]
    if isinstance(x, str): return [2, len(x)]
    if isinstance(x, int): return [3, x, isinstance(x, bool) + 0]
    if isinstance(x, (list, tuple, dict)):
        return [4, isinstance(x, list) + 2 * isinstance(x, tuple)] + [n for i in x for n in flat(i)]
    return [5]
"""


def _listed(text):
    return [part.strip() for part in text.split(";")[:-1]]


VALUES = _listed(
    """
    None; 0; -2; True; "F"; ""; (1, 0); [1, 0]; []; [[1]]; deque([1, 0]); {1: 0}; {1: 0}.keys();
    {1}; range(2); K.F; E.A; N(1, 0); P(); Q(); It(); gen(); iter([1, 0]); P; gen; 1.5;
    """
)
ON_ONE = _listed(
    """
    not a; -a; ~a; len(a); bool(a); int(a); str(a); abs(a); list(a); tuple(a); sum(a); any(a);
    all(a); min(a); max(a); sorted(a); next(a); set(a); list(iter(a)); list(reversed(a));
    list(enumerate(a)); list(zip(a)); list(range(a)); list(deque(a)); list(itertools.chain(a));
    list(itertools.product(a)); f"{a}"; f"{a!r}"; [f"{a:>3}"][:0]; [f"{a:d}"][:0]; "%s" % a;
    "%d" % a; "{}".format(a); "".join(a); a[0]; a[-1]; a[1:]; a[::-1]; [*a]; (*a,); {a: 1};
    a.pop(); a.copy(); a.clear(); a.get(1); list(a.items()); hasattr(a, "__len__");
    hasattr(a, "__iter__"); hasattr(a,"x"); hasattr(a,"add"); hasattr(a,"__call__");
    hasattr(a,"__name__"); a(); type(a) is list; isinstance(a, set); isinstance(a, P);
    isinstance(1, a); print(a); print(sep=a); [x for x, y in [a]]; (x for x in a) is None;
    map(abs, a) is None; enumerate(a) is None; itertools.chain(a) is None;
    defaultdict(a).get(1); dict(**a); sum([], a); sum([a], a); [1].pop(a); setattr(a,"y",1);
    list(enumerate([1], a)); list(zip([1],[1,2],strict=a)); next(itertools.count(a));
    "F".startswith(a); N(1,0)._replace(a=a); range(1, a)[:0] is None; a in {1}; {a} is None;
    """
)
ON_TWO = _listed(
    """
    a + b; a * b; a == b; a != b; a < b; a is b; a in b; a[b]; a % b; a & b; a[:b]; max(a, b);
    a.extend(b) or a;
    """
)


def require_python_agrees(folder, cases):
    """Each case is an operation and the values of `a` and `b`. Gives how many were followed."""
    functions = (
        f"def f{n}():\n a = {a}; b = {b}\n return [f'0F{{n}}' for n in flat({operation})]\n"
        for n, (operation, a, b) in enumerate(cases)
    )
    names, followed = runpy.run_path(str(written(folder, _HEAD + "".join(functions)))), 0
    for n, case in enumerate(cases):
        families = lift(Entry(names[f"f{n}"], ()), TRUE, Deadline.after(600))
        if not families.stops:
            cells = [f"0F{action.microbatch}" for (action,) in families.cells(Size(1, 1), 0)]
            assert cells == names[f"f{n}"](), case
            followed += 1
    return followed
