"""Each construct that the docs list is followed exactly, and each trap is exact or not followed."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings

from pipeproof.core.errors import Undecided
from tests.lifting import is_followed, lifted, require_same, written
from tests.operations import require_python_agrees
from tests.random_sources import programs

_HEAD = """
import itertools, math, os, random
from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple

WARMUP, SEEN = {"extra": 1}, []

class Kind(Enum):
    F = "F"
    B = "B"

class Step(NamedTuple):
    kind: Kind
    microbatch: int = 0

@dataclass
class Builder:
    rank: int
    cells: list = field(default_factory=list)

    @property
    def count(self):
        return len(self.cells)

    def add(self, kind, n):
        self.cells.append("%d%s%d" % (self.rank, kind, n))

class Counting(Builder):
    def add(self, kind, n):
        super().add(kind, n + self.count)

class Late(Builder):
    def __post_init__(self):
        self.rank += 1

def remembered(n, seen=[]):
    seen.append(n)
    return len(seen)

@lru_cache
def cached(n):
    return [n]

def schedule(pp, rank, m):
    out = []
    def F(n): out.append(f"{rank}F{n}")
"""

FOLLOWED = {
    "alias": "b = out\nfor i in range(m): b += [f'{rank}F{i}']",
    "copy": "F(0)\nb = out[:]\nfor i in range(m): b.append(f'{rank}F{i}')\nout += b",
    "lazy generator": "n = 0\ng = (n + i for i in range(m))\nn = pp\nfor i in g: F(i); n += 1",
    "interleaved generator": (
        "def g():\n for i in range(m): F(i); yield i\nfor i in g():\n if i == pp: break\n F(-i)"
    ),
    "late binding": "fs = [lambda: i for i in range(3)]\nfor f in fs: F(f())",
    "early binding": "fs = [lambda i=i: i for i in range(3)]\nfor f in fs: F(f())",
    "shadowed built-in": "min = max\nF(min(pp, m))",
    "loop variable afterwards": "i = -1\nfor i in range(pp, m): pass\nF(i)",
    "else of a loop": "for i in range(m):\n if i == 2 * pp: break\nelse: F(7)",
    "negative division": "for i in range(m): F((rank - i) // 3 + (i - pp) % -4)",
    "bools as ints": "F((pp > 2) + (rank == 0) * 2)\nF(rank and m or 9)",
    "stack": "s = list(range(m))\nwhile s: F(s.pop())",
    "slices and zip": (
        "xs = [2 * i for i in range(m)]\nfor a, b in zip(xs[pp:], xs): F(a + b)\n"
        "for a in xs[:-rank][::-1]: F(a)"
    ),
    "slice of two loops": (
        "for i in range(m):\n F(i)\n if i > pp: F(0)\nfor i in range(pp): F(i)\nout = out[rank:9]"
    ),
    "division by a product": "for i in range(m): F(i // (2 * pp) + 7 * (i % (2 * pp) // pp))",
    "index": "xs = [i + pp for i in range(m)] + [0]\nF(xs[-2])\nF(xs[rank])",
    "next": (
        "it, c = iter(range(m)), itertools.count(5)\nfor _ in range(pp): F(next(it, -1) + next(c))"
    ),
    "product and chain": (
        "for a, b in itertools.product(range(pp), range(2)): F(a - b)\n"
        "for i in itertools.chain(range(m), [4]): F(i)"
    ),
    "drain to a limit": (
        "q = deque()\nfor i in range(m):\n q.append(i)\n while len(q) > rank: F(q.popleft())"
    ),
    "dict of counters": (
        "d = defaultdict(int)\nfor i in range(m):\n for s in (rank, pp - 1):\n  F(d[s]); d[s] += 1"
    ),
    "dict of turns": (
        "d = {r: [r + i for i in range(m)] for r in range(pp)}\nfor n in d[rank]: F(n)"
    ),
    "tally": (
        "d = {}\nfor n in range(m):\n k = n // pp % 3\n F(d.get(k, 0))\n d[k] = d.get(k, 0) + 1"
    ),
    "classes": "b = Counting(rank)\nfor i in range(m): b.add('F', i)\nout = b.cells",
    "named tuples": (
        "steps = [Step(Kind.F, i)._replace(kind=Kind.B) for i in range(m)]\n"
        "out = ['{}{}{n}'.format(rank, k.value, n=n) for k, n in steps if k is Kind.B]"
    ),
    "constants": (
        "F(WARMUP['extra'] + sum(1 for i in range(m) if i > pp) + any(i > 4 for i in range(m)))"
    ),
    "refusal": "if m < pp: raise ValueError('too few')\nassert pp < 50\nF(0)",
    "late exception": "F(0)\nassert pp < 50\nF(1 // (m - 131))",
    "unbound": "if pp < 60: n = 1\nF(n)",
    "unbound after a loop": "for i in range(m):\n if i == 100: n = 1\nprint(n)",
    "keys that meet": "rows = [{0: 4, i: 5} for i in range(m)]\nF(rows[0].get(0, 9))",
    "__post_init__ that nothing calls": "F(Late(rank).rank)",
    "next of a view": "F(next(iter({1: 2}.keys())))\nif m > 100: next({1: 2}.keys())",
    "format of a number": "print(f'{m:>4d} {0.5:.1%} {out!r:>9}', end='')",
}

NOT_FOLLOWED = {
    "floats": ("F(int(m / 2))", "floats"),
    "math": ("F(math.isqrt(m))", "isqrt"),
    "global": ("global WARMUP\nF(0)", "keeps state between calls"),
    "global list": ("SEEN.append(1)\nF(len(SEEN))", "state is kept between calls"),
    "default argument": ("F(remembered(0))", "state is kept between calls"),
    "class attribute": ("Builder.made = 1", "state is kept between calls"),
    "cache": ("F(cached(m)[0])", "not supported"),
    "random": ("F(random.randint(0, m))", "not among the supported functions"),
    "environment": ("F(len(os.environ.get('X', '')))", "not"),
    "endless": ("n = m\nwhile n != 40: n -= 1", "not shown to end"),
    "endless for some": ("n = 0\nwhile n != m: n += 2", "not shown to end"),
    "collatz": ("n = m\nwhile n > 1: n = 3 * n + 1 if n % 2 else n // 2", "not shown to end"),
    "doubling": ("n = 1\nfor _ in range(m): F(n); n *= 2", "`n`"),
    "generator used twice": ("g = (i for i in range(m))\nlist(g)\nfor i in g: F(i)", "used before"),
    "list changes": (
        "xs = [0]\nfor x in xs:\n if len(xs) < m: xs.append(x)",
        "while it is iterated",
    ),
    "list changes in the last turn of a zip": (
        "xs = [0]\nfor x, _ in zip(xs, range(m)): xs.append(x)",
        "while it is iterated",
    ),
    "list changes before next": (
        "xs = []\nit = iter(xs)\nxs.append(5)\nF(next(it, 0))",
        "while it is iterated",
    ),
    "attribute that some turns set": (
        "o = SimpleNamespace()\nfor i in range(m):\n if i == 99: o.x = 1\nF(int(hasattr(o, 'x')))",
        "only some turns",
    ),
    "key that some turns set": (
        "d = {}\nfor i in range(m):\n if i > 99: d['k'] = [*range(i)]\nF(int('k' in d))",
        "an entry of a list or dict",
    ),
    "format that raises": ("if m > 100: print(f'{out:>9}')", "formatting"),
    "print to an object": ("print(0, file=Builder(0))", "printing to"),
    "generator that is closed": (
        "def g():\n try: yield 1\n except GeneratorExit: F(3)\nfor x in g(): break",
        "`yield` inside `try`",
    ),
    "shared rows": ("rows = [[] for _ in range(m)]\nrows[0].append(1)", "earlier turn"),
    "closure of a turn": ("fs = [lambda: i for i in range(m)]\nF(fs[0]())", "outlives the turn"),
    "identity of ints": ("F(pp is m)", "`is`"),
    "truth of a view": ("F(1 if {}.values() else 0)", "testing"),
    "sorting": ("for i in sorted(range(m), key=abs): F(i)", "sorted"),
    "tally out of step": (
        "d = defaultdict(int)\nfor n in range(1, m):\n F(d[n // pp % 3]); d[n // pp % 3] += 1",
        "dict of counts",
    ),
    "recursion": ("def down(n):\n if n: down(n - 1)\ndown(m)", "recursion"),
    "finally": ("try: F(0)\nfinally: F(1)", "`finally`"),
}


def _lifted(folder, body):
    lines = "".join(f"    {line}\n" for line in [*body.split("\n"), "return out"])
    return lifted(written(folder, _HEAD + lines))


@pytest.mark.parametrize("body", FOLLOWED.values(), ids=FOLLOWED)
def test_the_summary_is_what_python_does(tmp_path, body):
    function, families = _lifted(tmp_path, body)
    assert [stop.what for stop in families.stops if not stop.raises] == []
    require_same(function, families)


@pytest.mark.parametrize(("body", "words"), NOT_FOLLOWED.values(), ids=NOT_FOLLOWED)
def test_what_is_not_followed_is_named_with_its_line(tmp_path, body, words):
    stop = next(stop for stop in _lifted(tmp_path, body)[1].stops if not stop.raises)
    assert words in stop.what
    assert stop.place.file.startswith(str(tmp_path)) and stop.place.line


def test_a_wrong_call_is_not_taken_for_a_right_one(tmp_path):
    """conformance/ tries every operation on every kind of value."""
    cases = [
        ("hasattr(a, '__iter__')", "gen()", 0),
        ("isinstance(a, set)", "frozenset([1])", 0),
        ("a in {1}", "[1]", 0),
        ("{a} is None", "[1]", 0),
        ("list(range(1, a))", None, 0),
        ("sum([a], a)", "'F'", 0),
        ("defaultdict(a).get(1)", 0, 0),
        ("getattr(a, 'y', 1, 2)", "P()", 0),
        ("getattr(a, 'y', 1)", "P()", 0),
    ]
    assert require_python_agrees(tmp_path, cases) == 1


def test_an_exception_after_an_action_is_no_refusal(tmp_path):
    families = _lifted(tmp_path, "assert m > 1\nF(0)\nassert pp < 50")[1]
    assert (len(families.refusals), len(families.stops)) == (1, 1)


def test_an_exception_that_is_caught_is_no_refusal(tmp_path):
    families = _lifted(tmp_path, "try:\n assert pp < 50\nexcept AssertionError: F(1)")[1]
    assert (len(families.refusals), len(families.stops)) == (0, 1)


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(programs())
def test_random_programs(tmp_path_factory, source):
    with suppress(Undecided):  # a few take minutes; `unknown` is a right answer for any
        function, families = lifted(written(tmp_path_factory.getbasetemp(), source), seconds=2)
        if is_followed(families):
            require_same(function, families)
