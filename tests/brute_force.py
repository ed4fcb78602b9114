"""The meaning of a program in listed order, by trying every timing. Written apart from `check`."""

from collections import defaultdict, deque
from itertools import combinations, groupby


class Meaning:
    """An operation is (rank, position), and an event is ("start" | "finish", operation)."""

    def __init__(self, program):
        self.ops = {(r, i): op for r, ops in enumerate(program.ops()) for i, op in enumerate(ops)}
        self.needs = {("start", key): set() for key in self.ops}
        self.needs |= {("finish", key): {("start", key)} for key in self.ops}
        self.mispaired = False
        self._add_local_waits()
        self._add_transfers(program.buffer)
        self._add_collectives(program)

    def _add_local_waits(self):
        for _, of_a_rank in groupby(self.ops.items(), lambda item: item[0][0]):
            for (first, a), (then, b) in combinations(of_a_rank, 2):
                if (
                    a.stream == b.stream
                    or (a.comm == b.comm and a.communicates and b.communicates)
                    or first[1] in b.after
                    or (a.writes and set(a.writes) & {*b.reads, *b.writes})
                    or (a.reads and set(a.reads) & set(b.writes))
                ):
                    self.needs["start", then].add(("finish", first))

    def _await(self, key, others, index):
        need = ("start", others[index][0]) if index < len(others) else "never"
        self.needs["finish", key].add(need)

    def _add_transfers(self, buffer):
        channels = defaultdict(lambda: {"send": [], "recv": []})
        for key, op in self.ops.items():
            for part in op.transfers:
                ends = (key[0], part.peer) if part.op == "send" else (part.peer, key[0])
                channels[op.comm, ends][part.op].append((key, part.data))
        for channel in channels.values():
            sends, receives = channel["send"], channel["recv"]
            for k, (key, _) in enumerate(receives):
                self._await(key, sends, k)
            for k, (key, data) in enumerate(sends):
                if k >= buffer:
                    self._await(key, receives, k - buffer)
                if k < len(receives):
                    self.mispaired |= data != receives[k][1]
                else:
                    self.mispaired |= k - buffer < len(receives)

    def _add_collectives(self, program):
        calls = defaultdict(list)
        for key, op in self.ops.items():
            if op.op == "collective":
                calls[op.comm, key[0]].append((key, (op.kind, op.data)))
        for (comm, _), own in list(calls.items()):
            for k, (key, label) in enumerate(own):
                for member in program.members_of(comm):
                    theirs = calls[comm, member]
                    self._await(key, theirs, k)
                    self.mispaired |= k < len(theirs) and theirs[k][1] != label

    def possible(self, done):
        return [e for e, needs in self.needs.items() if e not in done and needs <= done]

    def states(self):
        """Every set of events that some timing passes through."""
        seen, todo = {frozenset()}, [frozenset()]
        while todo:
            done = todo.pop()
            yield done
            fresh = {done | {event} for event in self.possible(done)} - seen
            seen |= fresh
            todo += fresh

    def hangs_in_some_timing(self):
        return any(
            len(done) < len(self.needs) and not self.possible(done) for done in self.states()
        )

    def hangs_in_one_timing(self):
        done, waiting = set(), deque(self.needs.items())
        passed_over = 0
        while passed_over < len(waiting):
            event, needs = waiting.popleft()
            if needs <= done:
                done.add(event)
                passed_over = 0
            else:
                waiting.append((event, needs))
                passed_over += 1
        return bool(waiting)


def outcomes(program, every_timing=False):
    """Which of "deadlock" and "mispaired" apply. One timing decides it; a test shows that."""
    meaning = Meaning(program)
    hangs = meaning.hangs_in_some_timing() if every_timing else meaning.hangs_in_one_timing()
    return {
        kind for kind, found in (("deadlock", hangs), ("mispaired", meaning.mispaired)) if found
    }
