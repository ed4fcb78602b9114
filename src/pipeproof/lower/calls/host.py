"""One rank's calls, as operations on streams.

Whatever holds the host is an operation on the host's own stream, and all that the host launches
later comes after it. So the rules of a Program need no more to cover it.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from pipeproof.core.actions import Action, Kind
from pipeproof.core.calls import DEFAULT_STREAM, DEVICE, HOST, Call, How, RankCalls
from pipeproof.core.columns import NONE
from pipeproof.core.machines import Lane, Machine, Route
from pipeproof.core.operations import HOST_STREAM, MAIN
from pipeproof.lower.calls.batches import RULE_OF_UNITS, chains_of
from pipeproof.lower.calls.drafts import Draft, Frontier, Line, Message, Objection, Streams, joined
from pipeproof.lower.calls.groups import RoutedGroup
from pipeproof.lower.calls.openings import Openings
from pipeproof.lower.calls.rows import Handle, Row, Rules, is_fence, is_header
from pipeproof.lower.calls.threads import Threads
from pipeproof.lower.calls.workers import Workers

_FREEING = "freeing a storage"


class Host:
    def __init__(
        self,
        rank: int,
        calls: RankCalls,
        groups: Sequence[RoutedGroup],
        openings: Openings,
        members: dict[str, tuple[int, ...]],
        by_offset: set[str],
        rules: Rules,
    ) -> None:
        self.rank, self.calls, self.groups = rank, calls, groups
        self.streams, self.threads = Streams(), Threads(rank)
        self.positions: dict[int, int] = {}  # the operation of each row that has one
        self.frees: dict[int, int] = {}  # a FREE row's, on the stream that owns the storage
        self.handles: dict[int, Handle] = {}
        self.callers: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)  # of a comm
        self.objections: list[Objection] = []
        self.doubts: list[str] = []
        self.lost_handles: list[tuple[Handle, Row]] = []  # of gloo's transfers, before their wait
        self.ends_its_process = False
        self.last = Row(NONE, NONE, 0, 0, DEFAULT_STREAM, NONE, NONE, NONE, None)
        self._openings, self._members, self._by_offset = openings, members, by_offset
        self._rules = rules
        self._events: dict[int, Frontier] = {}
        self._off_device: set[str] = set()
        self._under_way: defaultdict[str, deque[Message]] = defaultdict(deque)
        self._workers = Workers(self.streams)
        self._has_gpu = bool(calls.storages.on_gpu.any())
        self._has_streams = any(g.used and not g.machine.library.on_host for g in groups)
        self._touching = set(calls.uses.row.tolist())

    def run(self, reading_on_host: set[int]) -> None:
        """`reading_on_host` are the marks that read what came by gloo."""
        columns = [column.tolist() for column in vars(self.calls.rows).values()]
        columns[-1] = [self.calls.places[place] for place in columns[-1]]
        batch: list[Row] = []
        for row in map(Row, range(len(self.calls)), *columns):
            if batch and not row.how & How.JOINED:
                self._transfers(batch)
                batch = []
            if row.call in (Call.SEND, Call.RECV):
                batch.append(row)
            else:
                self._carry_out(row, row.number in reading_on_host)
        if batch:
            self._transfers(batch)

    def end_with_optimizer(self) -> None:
        action = Action(Kind.OPTIMIZER)
        self.streams.add(Draft("compute", MAIN, None, action=action), self.behind(HOST_STREAM))

    def behind(self, *streams: str) -> Frontier:
        frontier: Frontier = {}
        for stream in streams:
            frontier = joined(frontier, self.streams.frontier(stream))
        return frontier

    def _carry_out(self, row: Row, reads_on_host: bool) -> None:
        match row.call:
            case Call.COMPUTE:
                self._compute(row)
            case Call.MARK:
                what = self.calls.marks[row.target].what
                action, name = (what, None) if isinstance(what, Action) else (None, what)
                done = self._add(row, Draft("compute", row.lane, row.place, name, action=action))
                if reads_on_host or not (self._has_streams or self._has_gpu):
                    self.streams.join(row.host, done)
            case Call.COLLECTIVE:
                self._collective(row)
            case Call.GROUP if not self._rules.bare:
                draft = self._openings.of_group(self.groups[row.group], row.place)
                draft.stream = row.host
                self._add(row, draft)
            case Call.WAIT:
                self._wait(row, self.handles[row.target])
            case Call.EVENT:
                self._events[row.number] = self.behind(row.lane, row.host)
                self.threads.record(row.host, row.number)
            case Call.WAIT_EVENT if row.stream == HOST:
                self.threads.wait(row.host, row.target)
                self._hold_host(row, self.calls.names[row.text], self._events[row.target])
            case Call.WAIT_EVENT:
                self.streams.join(row.lane, self._events[row.target])
            case Call.SYNCHRONIZE:
                self._synchronize(row)
            case Call.DROP:
                self._lose(row, self.handles[row.target], "dropping a handle")
            case Call.FREE if not self._rules.bare:
                self._free(row)
            case Call.EXIT:
                self._exit(row)

    def _add(self, row: Row, draft: Draft) -> Frontier:
        self.positions[row.number], self.last = len(self.streams.drafts), row
        return self.streams.add(draft, self.streams.frontier(row.host))

    def _compute(self, row: Row) -> None:
        trifling = row.stream == HOST and self._has_gpu and row.number not in self._touching
        if not (self._rules.bare or trifling):
            self._add(row, Draft("compute", row.lane, row.place, self.calls.names[row.text]))

    def _free(self, row: Row) -> None:
        """For gloo the memory is gone at once; for streams, when its own stream gets there."""
        if self._off_device:
            self._add(row, Draft("compute", row.host, row.place, _FREEING))
        home = row._replace(stream=int(self.calls.storages.stream[row.target]))
        self.frees[row.number] = len(self.streams.drafts)
        self.streams.add(Draft("compute", home.lane, row.place, _FREEING), self.behind(row.host))

    def _exit(self, row: Row) -> None:
        self.ends_its_process = True
        lost = {handle for handle, _ in self.lost_handles}
        for handle in self.handles.values():
            is_pending = not (handle.waits or handle in lost or handle.row.call == Call.COLLECTIVE)
            if is_pending:
                self._lose(row, handle, "the end of the process")

    def _lose(self, row: Row, handle: Handle, name: str) -> None:
        """gloo holds a pending transfer only through its handle."""
        if handle.machine.library.on_host:
            if row.number not in self.positions:
                self._add(row, Draft("compute", row.host, row.place, name))
            self.lost_handles.append((handle, row))

    def _hold_host(self, row: Row, name: str | None, until: Frontier) -> None:
        """With no name, the call that is waited for speaks for the wait."""
        news = self.streams.news(row.host, until)
        self.streams.join(row.host, news)
        if name and news.keys() - {row.host} and not self._rules.bare:
            self._add(row, Draft("compute", row.host, row.place, name))

    def _synchronize(self, row: Row) -> None:
        streams = [row.lane]
        if row.stream == DEVICE:
            on_device = (s for s in self.streams.all() if s not in self._off_device)
            streams = [stream for stream in on_device if not stream.startswith(HOST_STREAM)]
            for stream in streams:
                self._arrive(row, self.streams.frontier(stream))
        self._hold_host(row, self.calls.names[row.text], self.behind(*streams))

    def _wait(self, row: Row, handle: Handle) -> None:
        library, called = handle.machine.library, handle.row
        if library.on_host and called.call != Call.COLLECTIVE:
            self._require_one_wait(row, handle)
        self._workers.release(handle)
        handle.waits.append(row)
        self._arrive(row, handle.frontier)
        payload = handle.message.payload
        is_barrier = payload is not None and payload.kind == "barrier"
        name = None if row.place == called.place else "wait()"
        if library.on_host or row.how & (How.ON_HOST | How.POLLED):
            self._hold_host(row, name, handle.frontier)
            return
        self.streams.join(row.lane, handle.frontier)
        if is_barrier:
            self._hold_host(row, name, self.behind(row.lane))

    def _require_one_wait(self, row: Row, handle: Handle) -> None:
        where = f" at {row.place}" if row.place else ""
        if row.how & How.POLLED:
            self.doubts.append(
                f"Rank {self.rank} saw `is_completed()` answer yes{where}, and on gloo that of a "
                "transfer never does before `wait()`."
            )
        elif sum(not wait.how & How.POLLED for wait in handle.waits) == 1:
            message = f"on gloo a second `wait()` for a transfer never ends, as on rank {self.rank}"
            line = Line(self.rank, handle.message.position, f"is waited for again{where}.")
            self.objections.append(Objection("deadlock", message, (line,), row.place))

    def _arrive(self, row: Row, frontier: Frontier) -> None:
        for stream, last in frontier.items():
            queue = self._under_way[stream]
            while queue and queue[0].position <= last:
                queue.popleft().awaited_at = row.number

    def _transfers(self, rows: list[Row]) -> None:
        routed = self.groups[rows[0].group]
        if len(rows) > 1 and not routed.machine.batch:
            for row in rows:
                self._transfers([row])
            return
        first, machine = rows[0], routed.machine
        handles = [self._handle(row, machine) for row in rows]
        parts = [handle.message for handle in handles]
        batched = bool(first.how & How.BATCHED and machine.batch)
        route = machine.route(sends=parts[0].sends, batched=batched)
        ends = (self.rank, first.target) if parts[0].sends else (first.target, self.rank)
        tag = self.calls.payloads[first.text].tag if machine.library.matches_tags else 0
        stream, comm = self._lanes(first, route, ends, f" tag {tag}" if tag else "")
        is_open = self._rules.warmed_up and route == machine.send
        if self._rules.first_step and machine.library.opens_on_first_use and not is_open:
            self._open(first, comm, parts)
        after = self._launched_after(first, machine)
        if route.stream is not Lane.MAIN and not (parts[0].sends or batched):
            after = after if machine.receives_wait_for_compute else {}
        after, done = joined(after, self.streams.frontier(stream)), Frontier()
        chains = {"": [tuple(parts)]}
        if machine.library.batches_in_units and (len(parts) > 1 or comm in self._by_offset):
            chains = chains_of(parts, self._members[comm], by_offset=comm in self._by_offset)
        for suffix, units in chains.items():
            self._members[comm + suffix] = self._members[comm]
            self.callers[comm + suffix] = self.callers[comm]
            for unit in units:
                draft = Draft("batch", stream + suffix, first.place, None, comm + suffix, unit)
                draft.rule = RULE_OF_UNITS if len(units) > 1 else ""
                if not batched:
                    draft.op = "send" if unit[0].sends else "recv"
                done = done | self._launch(first, draft, after, route)
        self.streams.join(stream, done)
        for handle in handles:
            handle.frontier = done
            self.positions[handle.row.number] = handle.message.position

    def _collective(self, row: Row) -> None:
        machine = self.groups[row.group].machine
        library, route = machine.library, machine.collective
        handle = self._handle(row, machine)
        stream, comm = self._lanes(row, route, (NONE, NONE))
        if self._rules.first_step and library.opens_on_first_use:
            self._open(row, comm, [])
        after = joined(self._launched_after(row, machine), self.streams.frontier(stream))
        payload = self.calls.payloads[row.text]
        inline = not (row.how & How.ASYNC or library.on_host)
        draft = Draft("collective", row.lane if inline else stream, row.place, None, comm)
        draft.messages, draft.kind = (handle.message,), payload.kind
        draft.is_fence = is_fence(payload)
        after = joined(after, self._workers.before(draft))
        handle.frontier = self._launch(row, draft, after, route)
        self.streams.join(stream, handle.frontier)
        self.positions[row.number] = handle.message.position
        if not row.how & How.ASYNC:
            self._wait(row, handle)
        elif library.on_host and not self._rules.bare:
            self.positions[row.number] = len(self.streams.drafts)
            self._off_device.add(self._workers.take(handle, draft))

    def _handle(self, row: Row, machine: Machine) -> Handle:
        payload, sends = self.calls.payloads[row.text], row.call == Call.SEND
        slack = machine.library.header_slots * (self._rules.headers and is_header(payload))
        message = Message(self.rank, "", sends, row.target, payload, row.number, slack * sends)
        self.handles[row.number] = handle = Handle(row, machine, message)
        return handle

    def _lanes(
        self, row: Row, route: Route, ends: tuple[int, int], suffix: str = ""
    ) -> tuple[str, str]:
        routed = self.groups[row.group]
        on_host = routed.machine.library.on_host
        comm = routed.qualify(route.comm, *ends) + suffix
        stream = routed.qualify(route.stream, *ends) + suffix
        self._members[comm] = routed.members_of(route.comm, *ends)
        self.callers[comm].add((row.host, row.host if on_host else row.lane))
        shared = [f"communicator {comm}"] + ([] if on_host else [f"the CUDA stream `{row.lane}`"])
        self.threads.use(row.host, row.number, shared, row.place)
        if on_host:
            self._off_device.add(stream)
        return row.lane if route.stream is Lane.MAIN else stream, comm

    def _launched_after(self, row: Row, machine: Machine) -> Frontier:
        if machine.library.on_host and not row.how & How.ON_DEVICE:
            return self.behind(row.host)
        return self.behind(row.host, row.lane)

    def _launch(self, row: Row, draft: Draft, after: Frontier, route: Route) -> Frontier:
        self.last, done = row, self.streams.add(draft, after)
        self._under_way[draft.stream] += draft.messages
        if route.stream is Lane.MAIN:
            self._arrive(row, done)
        return done

    def _open(self, row: Row, comm: str, parts: list[Message]) -> None:
        routed = self.groups[row.group]
        call = "batch" if row.how & How.BATCHED else Call(row.call).name.lower()
        name = f"for its first {call if parts else self.calls.payloads[row.text].kind.split()[0]}"
        for draft in self._openings.of_communicator(routed, comm, row.place, collective=not parts):
            draft.stream, draft.name = row.host, name
            self.streams.add(draft, {})
        before = self.streams.frontier(row.host)
        for number, draft in enumerate(self._openings.of_links(comm, parts, row.place)):
            draft.stream, draft.name = row.host + ", too" * number, name
            self.streams.join(row.host, self.streams.add(draft, before))
