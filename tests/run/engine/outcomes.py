"""Reading what an execution did, and holding it against the checker."""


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
