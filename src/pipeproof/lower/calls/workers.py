"""gloo's threads. They run a group's collectives side by side, so one may overtake another."""

from collections import defaultdict

from pipeproof.core.calls import How
from pipeproof.lower.calls.drafts import Draft, Frontier, Streams
from pipeproof.lower.calls.rows import Handle

_FILLED_BY_ITS_WAIT = "reduce_scatter ("  # of one tensor, and not of a list


class Workers:
    """One rank's. An asynchronous collective ends on a stream that nothing else waits for."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._count = 0
        self._idle: list[str] = []
        self._busy: dict[Handle, str] = {}
        # By communicator:
        self._fences: defaultdict[str, list[tuple[Handle, Draft]]] = defaultdict(list)
        self._for_a_barrier: defaultdict[str, Frontier] = defaultdict(dict)

    def before(self, draft: Draft) -> Frontier:
        """What a collective waits for besides its stream: a barrier, for the earlier ones."""
        # Its stream puts it after them, but its end must not seem to show what theirs would.
        for handle, earlier in () if draft.is_fence else self._fences.pop(draft.comm, ()):
            earlier.is_fence = handle not in self._busy
        return self._for_a_barrier.pop(draft.comm, {}) if draft.kind == "barrier" else {}

    def take(self, handle: Handle, draft: Draft) -> str:
        """Adds the operation with which the collective ends, and returns its stream."""
        self._count += not self._idle
        self._busy[handle] = worker = self._idle.pop() if self._idle else f"worker {self._count}"
        tail = Draft("compute", worker, draft.place, f"{draft.kind}, until its wait")
        end = self._streams.add(tail, handle.frontier)
        handle.frontier = handle.frontier | end
        if draft.is_fence:
            self._fences[draft.comm].append((handle, draft))
        if not (handle.row.how & How.ON_DEVICE or draft.kind.startswith(_FILLED_BY_ITS_WAIT)):
            self._for_a_barrier[draft.comm] |= end
        return worker

    def release(self, handle: Handle) -> None:
        if handle in self._busy:
            self._idle.append(self._busy.pop(handle))
