"""Scripts that are right by construction.

All ranks make their calls in one order of exchanges, and a wait comes only after the exchange
that it is for. So the first exchange that is not over can always end. Whatever is under way on
some memory is waited for before anything else uses it. They may still run into gloo's own limits.
"""

from collections import Counter
from itertools import count, permutations

from conformance.gloo.scripts import (
    BARRIERS,
    COLLECTIVES,
    ROOTED,
    WORLD,
    Batch,
    Call,
    Fill,
    NewGroup,
    Read,
    Script,
    View,
    Wait,
)

STEPS = ("transfer",) * 10 + ("batch",) * 4 + ("group",) * 3 + COLLECTIVES
WIDE = ("float32", "float64", "int32", "int64")  # in these, every sum is exact
_NARROW = ("bfloat16", "uint8")


class _Rank:
    def __init__(self, random):
        self.random, self.statements = random, []
        self.under_way = []
        self._ends, self._used = Counter(), []
        self._taken = set()  # by the step at hand

    def view(self, dtype, shape):
        """New memory, or some that an earlier exchange has used."""
        view = View(dtype, self._ends[dtype], shape)
        if earlier := [old for old in self._used if old.dtype == dtype]:
            start = self.random.choice(earlier).start + self.random.choice([0, 0, 1])
            if self.random.random() < 0.4 and self._is_free(again := View(dtype, start, shape)):
                view = again
        self._ends[dtype] = max(self._ends[dtype], view.start + view.size)
        self._used.append(view)
        self._taken.update(view.cells)
        self._make_way(view)
        return view

    def payload(self, dtype, shape):
        """Now and then it is what the memory holds already, such as an earlier message."""
        is_new = self._ends[dtype]
        view = self.view(dtype, shape)
        if view.start >= is_new or self.random.random() < 0.6:
            self.statements.append(Fill(view, self.random.randrange(97)))
        return view

    def make(self, calls, batched=False):
        self.statements += [Batch(tuple(calls))] if batched else calls
        self.under_way += calls
        for call in calls:
            if call.blocks:
                self._finish(call)

    def end_step(self, chance):
        self._taken = set()
        for call in self.random.sample(self.under_way, len(self.under_way)):
            if self.random.random() < chance:
                self._finish(call)

    def _is_free(self, view):
        return self._taken.isdisjoint(view.cells)

    def _make_way(self, view):
        for call in list(self.under_way):
            if not set(view.cells).isdisjoint(c for other in call.views for c in other.cells):
                self._finish(call)

    def _finish(self, call):
        self.under_way.remove(call)
        self.statements += [Wait(call.handle)] * (not call.blocks)
        self.statements += [Read(view) for view in call.outputs if self.random.random() < 0.9]
        for view in set(call.inputs[:1]) - set(call.outputs):
            # torch promises nothing of what `reduce` leaves on the other ranks.
            if call.kind == "reduce" or self.random.random() < 0.3:
                self.statements.append(Fill(view, self.random.randrange(97)))


class _Writer:
    def __init__(self, random, ranks, labelled):
        self.random, self._labelled = random, labelled
        self.ranks = [_Rank(random) for _ in range(ranks)]
        self._groups = {WORLD: tuple(range(ranks))}
        self._numbers = count(1)
        self._dtypes = [random.choice(WIDE), random.choice(WIDE + _NARROW)]

    def add(self, step):
        group = self.random.choice(list(self._groups))
        members = self._groups[group]
        if step == "group":
            self._new_group()
        elif step == "transfer":
            for rank, call in self._transfer(group, *self.random.sample(members, 2), lone=True):
                self.ranks[rank].make([call])
        elif step == "batch":
            self._batch(group, members)
        else:
            self._collective(step, group, members)

    def _new_group(self):
        size = self.random.randint(2, len(self.ranks))
        members = tuple(sorted(self.random.sample(range(len(self.ranks)), size)))
        self._groups[name := f"group{len(self._groups)}"] = members
        for rank in self.ranks:
            rank.statements.append(NewGroup(name, members))
        self.settle(name)

    def settle(self, group):
        """Else a rank may end before the others have made the group, which is gloo's own race."""
        if self.random.random() < 0.8:
            call = Call("barrier", next(self._numbers), group)
            for member in self._groups[group]:
                self.ranks[member].make([call])

    def _exchange(self):
        number = next(self._numbers)
        half = self.random.choice([2, 2, 2, 3]) if self._labelled else number
        half *= self.random.random() > 0.03
        shape = (2, half) if self.random.random() < 0.4 else (2 * half,)
        return number, self.random.choice([*self._dtypes, self._dtypes[0]]), shape

    def _transfer(self, group, source, target, lone):
        number, dtype, shape = self._exchange()
        random, tag = self.random, self.random.choice([0, 0, 0, 0, 1, 2])
        blocks = [lone and random.random() < 0.3 for _ in range(2)]
        sent = self.ranks[source].payload(dtype, shape)
        filled = self.ranks[target].view(dtype, random.choice([shape, (sent.size,)]))
        named = None if lone and len(self._groups[group]) == 2 and random.random() < 0.1 else source
        return (
            (source, Call("send", number, group, (sent,), (), target, tag, blocks=blocks[0])),
            (target, Call("recv", number, group, (), (filled,), named, tag, blocks=blocks[1])),
        )

    def _batch(self, group, members):
        links = list(zip(members, members[1:] + members[:1], strict=True))
        if self.random.random() < 0.6:
            links = self.random.choices(list(permutations(members, 2)), k=self.random.randint(1, 3))
        ends = [end for link in links for end in self._transfer(group, *link, lone=False)]
        for member in members:
            if calls := [call for rank, call in ends if rank == member]:
                self.ranks[member].make(calls, batched=self.random.random() < 0.8)

    def _collective(self, kind, group, members):
        number, dtype, shape = self._exchange()
        root = self.random.choice(members) if kind in ROOTED else None
        reduction = self.random.choice(["SUM", "SUM", "MAX"] if dtype in WIDE else ["MAX", "MIN"])
        for member in members:
            rank = self.ranks[member]
            inputs, outputs = _buffers(rank, kind, dtype, shape, len(members), member == root)
            blocks = kind == "monitored_barrier" or self.random.random() < 0.45
            rank.make([Call(kind, number, group, inputs, outputs, root, 0, reduction, blocks)])


def _buffers(rank, kind, dtype, shape, members, is_root):
    """A collective's inputs and outputs."""
    if kind in BARRIERS:
        return (), ()
    if kind in ("all_reduce", "reduce"):
        own = (rank.payload(dtype, shape),)
        return own, own * (kind == "all_reduce" or is_root)
    one, each, joined = [shape], [shape] * members, [(members * shape[0], *shape[1:])]
    gives, gets = {
        "broadcast": (one * is_root, one * (not is_root)),
        "all_gather": (one, each),
        "all_gather_into_tensor": (one, joined),
        "gather": (one, each * is_root),
        "scatter": (each * is_root, one),
        "reduce_scatter": (each, one),
        "reduce_scatter_tensor": (joined, one),
        "all_to_all": (each, each),
        "all_to_all_single": (joined, joined),
    }[kind]
    return tuple(rank.payload(dtype, s) for s in gives), tuple(rank.view(dtype, s) for s in gets)


def right_script(random, ranks, steps, labelled):
    writer = _Writer(random, ranks, labelled)
    eagerness = random.choice([0.1, 0.3, 0.7])
    writer.settle(WORLD)
    for step in steps:
        writer.add(step)
        for rank in writer.ranks:
            rank.end_step(eagerness)
    for rank in writer.ranks:
        rank.end_step(1)
    return Script(tuple(tuple(rank.statements) for rank in writer.ranks), labelled)
