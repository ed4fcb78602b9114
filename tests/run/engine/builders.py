"""Short ways to write programs and to read their outcomes."""

from pipeproof.core.operations import Op
from pipeproof.core.program import Program


def compute(name=None, **fields):
    return Op("compute", name=name, **fields)


def send(peer, data, **fields):
    return Op("send", peer=peer, data=data, **fields)


def recv(peer, data, **fields):
    return Op("recv", peer=peer, data=data, **fields)


def batch(*parts, **fields):
    return Op("batch", parts=parts, **fields)


def collective(data, kind="sum", **fields):
    return Op("collective", data=data, kind=kind, **fields)


def program(*ranks, **settings):
    return Program.from_ops(ranks, **settings)


def crossed_sends(**settings):
    return program([send(1, "a"), recv(1, "b")], [send(0, "b"), recv(0, "a")], **settings)


def kinds(faults):
    return {fault.kind for fault in faults}


def assert_agree(executed, checked):
    """An execution cannot see the mispairings that lie behind a deadlock."""
    assert ("deadlock" in kinds(executed)) == ("deadlock" in kinds(checked))
    assert kinds(executed) <= kinds(checked)
    if "deadlock" not in kinds(checked):
        assert kinds(executed) == kinds(checked)


def listed_issues(program):
    """What each rank must issue, in the form of `really_issued`."""
    return [
        [
            (position, part.op, op.stream, op.comm if op.communicates else "", part.peer, part.data)
            for position, op in enumerate(ops)
            for part in op.transfers or (op,)
        ]
        for ops in program.ops()
    ]


def really_issued(execution):
    return [
        [
            (entry.position, entry.op, entry.stream, entry.comm, entry.peer, entry.data)
            for entry in sorted(entries, key=lambda entry: entry.position)
        ]
        for entries in execution.issued
    ]
