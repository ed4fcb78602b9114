"""On a GPU each node of a backward runs on the stream of its forward, and autograd joins them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import here, thread
from pipeproof.sources.recorder.cuda.streams import switch_to
from pipeproof.sources.recorder.watch.storages import block_of, plain_parts

_NAME = "autograd's wait"
_running_node: Any = torch._C._current_autograd_node


class BackwardStreams:
    """Follows one backward, until it is closed. It must not hold the nodes."""

    def __init__(self, nodes: Iterable[Any]) -> None:
        self._caller, self._key, self._begun = thread.stream, object(), False
        self._outer_node, self._outer_catch_up = _running_node(), thread.catch_up
        streams, feeders = _streams_of(nodes, self._caller)
        self._used = set(streams.values())
        self._hooks: list[Any] = []
        if self._used <= {self._caller}:
            return
        for node, stream in streams.items():
            node.metadata[self._key] = stream, feeders[node] or {self._caller}
            self._hooks.append(node.register_prehook(_keep_for_the_stream))
        # The code's own hooks run before ours, so the node is looked up when its stream is needed.
        thread.catch_up = self._catch_up

    def close(self) -> None:
        switch_to(self._caller)
        thread.catch_up = self._outer_catch_up
        for hook in self._hooks:
            hook.remove()

    def _catch_up(self) -> None:
        node = _running_node()
        if node is self._outer_node and self._begun:
            thread.catch_up = self._outer_catch_up
            _go_on(self._caller, after=self._used)
        elif node is not None and (found := node.metadata.pop(self._key, None)):
            self._begun = True
            _go_on(found[0], after=found[1])


def _streams_of(nodes: Iterable[Any], caller: int) -> tuple[dict[Any, int], dict[Any, set[int]]]:
    """Each node's stream, and those of the nodes that feed it."""
    switches = thread.switches
    streams: dict[Any, int] = {}
    feeders: dict[Any, set[int]] = defaultdict(set)
    for node in sorted(nodes, key=lambda node: hasattr(node, "variable")) if switches else ():
        if hasattr(node, "variable"):
            streams[node] = min(feeders[node], default=caller)
            continue
        at = bisect_right(switches, node._sequence_nr(), key=lambda switch: switch[0])
        streams[node] = switches[at - 1][1] if at else 0
        for child, _ in node.next_functions:
            feeders[child].add(streams[node])
    return streams, feeders


def _keep_for_the_stream(gradients: Sequence[Tensor | None]) -> None:
    stream = thread.stream
    for gradient in gradients:
        for part in plain_parts(gradient) if gradient is not None else ():
            capture.now.writer.record_stream(block_of(part).number, stream)


def _go_on(stream: int, after: set[int]) -> None:
    switch_to(stream)
    writer = capture.now.writer
    for other in sorted(after - {stream}):
        writer.wait_event(_NAME, writer.event(other, here()), stream, here())
