"""Brute force over every launch order, written apart from `races`, and programs small enough."""

from dataclasses import replace
from itertools import combinations, permutations, product

from hypothesis import strategies as st

from pipeproof.core.operations import Op
from pipeproof.core.program import Program
from tests.brute_force import Meaning, outcomes


def orders_of(ops, order):
    def must_precede(i, j):
        a, b = ops[i], ops[j]
        return (
            order == "listed"
            or (order == "chained" and a.communicates and b.communicates)
            or i in b.after
            or set(a.writes) & {*b.reads, *b.writes}
            or set(a.reads) & set(b.writes)
        )

    pairs = [pair for pair in combinations(range(len(ops)), 2) if must_precede(*pair)]
    for launch in permutations(range(len(ops))):
        if all(launch.index(i) < launch.index(j) for i, j in pairs):
            yield launch


def relisted(ops, launch):
    return [replace(ops[i], after=tuple(map(launch.index, ops[i].after))) for i in launch]


class Listing:
    """As much of a Program as the listed-order brute force reads."""

    def __init__(self, program, ranks):
        self.buffer, self.members_of, self.ops = program.buffer, program.members_of, lambda: ranks


def distinct_listings(ops, order):
    """One for each way to order the operations that share a stream or a communicator."""
    sharing = [
        (i, j)
        for (i, a), (j, b) in combinations(enumerate(ops), 2)
        if a.stream == b.stream or (a.communicates and b.communicates and a.comm == b.comm)
    ]
    launches = {
        tuple(launch.index(i) < launch.index(j) for i, j in sharing): launch
        for launch in orders_of(ops, order)
    }
    return [relisted(ops, launch) for launch in launches.values()]


def listings(program):
    choices = [distinct_listings(ops, program.order) for ops in program.ops()]
    return (Listing(program, ranks) for ranks in product(*choices))


def is_safe(program):
    return not any(map(outcomes, listings(program)))


def worst_bytes(program):
    peaks = [0] * program.ranks
    for listing in listings(program):
        ranks = listing.ops()
        variables = [list(_variables(program, rank, ops)) for rank, ops in enumerate(ranks)]
        for done in Meaning(listing).states():
            for rank, own in enumerate(variables):
                alive = sum(
                    size
                    for size, resident, users in own
                    if resident
                    or (
                        ("start", users[0]) in done
                        and any(("finish", user) not in done for user in users)
                    )
                )
                peaks[rank] = max(peaks[rank], alive)
    return tuple(peaks)


def _variables(program, rank, ops):
    for name, size in program.variable_bytes.items():
        users = [i for i, op in enumerate(ops) if name in (*op.reads, *op.writes)]
        if users:
            yield size, name in ops[users[0]].reads, [(rank, i) for i in users]


def build_program(choose, most=4, orders=("any", "chained"), sized=False):
    """A program that is mostly safe as listed, with few labels, so that hangs decide the verdict.

    `choose` picks one item of a sequence.
    """
    everyone = range(choose((2, 2, 2, 3)))
    members = {"a": tuple(everyone), "b": tuple(everyone), "c": (0, everyone[-1]), "d": (0,)}
    labels = choose(("x", "x", "xy"))
    streams = choose((None, None, ("main", "side"), ("main", "side", "third")))
    ranks = [[] for _ in everyone]
    for _ in range(choose(range(2, 2 * most))):
        comm = choose("aabbccd")
        event = _event(choose, members[comm], labels)
        if all(len(ranks[rank]) + len(ops) <= most for rank, ops in event.items()):
            for rank, ops in event.items():
                for op in ops:
                    usual = comm if op.communicates else "main"
                    stream = choose(streams or (usual, usual, usual, "main"))
                    ranks[rank].append(replace(op, comm=comm, stream=stream))
    for ops in ranks:
        if len(ops) > 1 and choose((False, False, False, True)):
            at = choose(range(len(ops) - 1))
            ops[at : at + 2] = ops[at + 1], ops[at]
    names = [(), ("u",), ("v",), ("w",), ("u", "v")] if sized else [(), (), (), (), ("u",), ("v",)]
    return Program.from_ops(
        [
            [
                replace(
                    op,
                    after=choose([(), (), *((earlier,) for earlier in range(position))]),
                    reads=choose(names) if position or not sized else (),
                    writes=choose(names[:4] if sized else names),
                )
                for position, op in enumerate(ops)
            ]
            for ops in ranks
        ],
        members=members,
        variable_bytes={name: choose((1, 2, 4, 7)) for name in "uvw"} if sized else None,
        buffer=choose((0, 0, 1, 2)),
        order=choose(orders),
    )


def _event(choose, group, labels):
    kind = choose(("collective", "collective", "compute", "compute", "message", "batch"))
    if kind == "compute":
        return {rank: [Op("compute")] for rank in group if choose((True, False))}
    if kind == "collective":
        op = Op("collective", kind="sum", data=choose(labels))
        return {rank: [op] for rank in group}
    parts = {}
    for _ in range(choose((1, 2, 3)) if kind == "batch" else 1):
        source, data = choose(group), choose(labels)
        others = [rank for rank in group if rank != source]
        target = choose(others * 5 + [source])
        parts.setdefault(source, []).append(Op("send", peer=target, data=data))
        parts.setdefault(target, []).append(Op("recv", peer=source, data=data))
    if kind == "message":
        return parts
    return {rank: [Op("batch", parts=tuple(own))] for rank, own in parts.items()}


@st.composite
def racy_programs(draw, **how):
    return build_program(lambda items: draw(st.sampled_from(items)), **how)
