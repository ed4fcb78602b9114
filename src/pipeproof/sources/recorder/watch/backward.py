"""What the autograd graphs show: the activations, and which gradient belongs to which message."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Variable

from pipeproof.core.calls import Role
from pipeproof.sources.recorder import capture
from pipeproof.sources.recorder.capture import here, put, thread
from pipeproof.sources.recorder.watch.backward_streams import BackwardStreams
from pipeproof.sources.recorder.watch.lineage import (
    Value,
    overwrite,
    values_to_follow,
    values_under,
)
from pipeproof.sources.recorder.watch.storages import assign, block_of, plain_parts

_next_node: Any = torch._C._autograd._get_sequence_nr
_ACTIVATION, _VALUES = "pipeproof activation", "pipeproof values"  # in a node's metadata


class Graphs:
    def __init__(self) -> None:
        self.activations: list[list[int]] = []  # when each begins and ends, by the count of nodes
        self.running = False
        self.gradient: Value | None = None  # what the running backward writes
        # For each node: the tensors that it was given which held messages, by id, with the rows.
        self._read: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def note_read(self, tensor: Tensor, values: Iterable[Value]) -> None:
        """At the forward, since the buffer may hold another message by the backward."""
        for value in values:
            if value.received is not None:
                self._read[_next_node() - 1].append((id(tensor), value.received))

    def enter(self, roots: Sequence[Any]) -> tuple[list[Any], list[Tensor], dict[int, set[int]]]:
        """A backward's nodes, its leaves, and the receives that filled each tensor of it."""
        nodes = _nodes_of(roots)
        known = [node.metadata[_ACTIVATION] for node in nodes if _ACTIVATION in node.metadata]
        joined = known[0] if nodes and len(known) == len(nodes) else None
        activation = joined or [_next_node(), 0]
        activation[1] = _next_node()
        leaves = [root for root in roots if isinstance(root, Tensor) and root.grad_fn is None]
        filled: dict[int, set[int]] = defaultdict(set)
        for node in (graph := list(_graph(nodes))):
            if (leaf := getattr(node, "variable", None)) is not None:
                leaves.append(leaf)
                continue
            for tensor, row in self._read.get(node._sequence_nr(), ()):
                filled[tensor].add(row)
            # A node that micro-batches share, such as a cached cast, counts for the first.
            if node.metadata.setdefault(_ACTIVATION, activation) is activation:
                activation[0] = min(activation[0], node._sequence_nr())
        if nodes and not joined:
            self.activations.append(activation)
        return graph, leaves, filled


def keep_values(tensor: Tensor) -> None:
    """Frameworks free a sent output with `.data =`, and later start a backward from it."""
    node: Any = tensor.grad_fn
    if node is not None:
        values = [v for p in plain_parts(tensor) for v in values_to_follow(*_bytes_of(p))]
        node.metadata.setdefault((_VALUES, tensor.output_nr), values)


def _nodes_of(roots: Sequence[Any]) -> list[Any]:
    edges = (root.grad_fn if isinstance(root, Tensor) else root.node for root in roots)
    return [node for node in edges if node is not None]


def _graph(roots: list[Any]) -> Iterator[Any]:
    seen, todo = set(roots), list(roots)
    while todo:
        yield (node := todo.pop())
        for child, _ in node.next_functions:
            if child is not None and child not in seen:
                seen.add(child)
                todo.append(child)


def _bytes_of(part: Tensor) -> tuple[Any, Any]:
    block = block_of(part)
    return block, block.region(part)


def _values(tensor: object) -> list[Value]:
    if not isinstance(tensor, Tensor):
        return []
    node: Any = tensor.grad_fn
    if node and (kept := node.metadata.get((_VALUES, tensor.output_nr))):
        return list(kept)
    return [value for part in plain_parts(tensor) for value in values_under(*_bytes_of(part))]


def _note_given(roots: Sequence[Any], gradients: Sequence[Any]) -> None:
    for root, gradient in zip(roots, gradients, strict=False):
        if isinstance(root, Tensor):
            sent = sorted({row for value in _values(root) for row in value.sent})
            for row in {value.received for value in _values(gradient)}:
                if row is not None:
                    capture.now.writer.gradient(row, sent, here())


def _note_results(results: Iterable[tuple[Any, Any]], filled: dict[int, set[int]]) -> None:
    """Each input's gradient is that of its own message, whatever else the backward wrote."""
    written = []
    for tensor, gradient in results:
        if isinstance(tensor, torch.nn.Parameter):
            assign(tensor, Role.WEIGHTS)
            assign(gradient, Role.GRADIENTS)
        for part in plain_parts(gradient) if gradient is not None else ():
            overwrite(*_bytes_of(part))
            written.append((part, filled.get(id(tensor))))
    for part, rows in written:  # two inputs may share one gradient
        if rows:
            block, region = _bytes_of(part)
            block.values.append((region, Value(gradient_of=tuple(sorted(rows)))))


class _Engine:
    """Stands for autograd's engine, which some schedules call directly."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        now = capture.now
        if not thread.watched:
            return self._engine.run_backward(*args, **kwargs)
        names = ("tensors", "grad_tensors", "keep_graph", "create_graph", "inputs")
        given = dict(zip(names, args, strict=False)) | kwargs
        if now.graphs.running:  # as in a reentrant checkpoint
            with closing(BackwardStreams(_graph(_nodes_of(given["tensors"])))):
                return self._engine.run_backward(*args, **kwargs)
        now.steps.before_work()
        now.training = True
        _note_given(given["tensors"], given["grad_tensors"])
        graph, leaves, filled = now.graphs.enter(given["tensors"])
        streams = BackwardStreams(graph)
        del graph
        rows = tuple(sorted(next(iter(filled.values())))) if len(filled) == 1 else ()
        now.graphs.running, now.graphs.gradient = True, Value(gradient_of=rows) if rows else None
        phase, now.writer.phase = now.writer.phase, "backward"
        try:
            result = self._engine.run_backward(*args, **kwargs)
        finally:
            now.graphs.running, now.graphs.gradient, now.writer.phase = False, None, phase
            streams.close()
        if result is None:
            _note_results(((leaf, leaf.grad) for leaf in leaves), filled)
        else:
            _note_results(zip(given["inputs"], result, strict=True), filled)
        return result


def install() -> None:
    put(Variable, _execution_engine=_Engine(Variable._execution_engine))
