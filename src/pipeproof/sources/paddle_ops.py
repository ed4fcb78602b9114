"""Paddle op lists as a Program."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeproof.core.errors import InputError, quoted
from pipeproof.core.op_lists import NOP, OpList, PaddleOp
from pipeproof.core.operations import Op
from pipeproof.core.program import Program
from pipeproof.sources.paddle_files import read_op_lists

_SENDS = frozenset({"send_v2", "p_send", "partial_send"})
_RECEIVES = frozenset({"recv_v2", "p_recv", "partial_recv"})
# These name a ring, but move nothing between ranks.
_LOCAL = frozenset({"c_identity", "c_split", "c_sync_comm_stream", "c_wait_comm", "c_wait_compute"})
# Without a ring, these would pass for compute, and their waits would go unchecked.
_NEEDS_A_RING = re.compile(
    r"c_(allreduce|reduce)_\w+|c_(broadcast|allgather|reducescatter|scatter|concat)"
    r"|all_(reduce|gather|to_all)|alltoall|reduce|reduce_scatter|broadcast|barrier"
)
_LOCAL_SUFFIX = re.compile(r"(@(BroadCast|recv)_\d+)+$")


def read_folder(path: Path) -> Program:
    return program_of(read_op_lists(path))


def program_of(lists: Sequence[OpList]) -> Program:
    comms = _communicators(lists)
    sizes_of: dict[str, set[int]] = defaultdict(set)
    for op_list in lists:
        for name, size in op_list.sizes.items():
            sizes_of[name].add(size)
    ranks = []
    sizes: dict[str, int] = {}
    for op_list in lists:
        # Names are local to a rank, while a Program has one size for each.
        own = {n: f"{n}@rank{op_list.rank}" for n in op_list.sizes if len(sizes_of[n]) > 1}
        sizes |= {own.get(name, name): size for name, size in op_list.sizes.items()}
        ranks.append([_op(op, n, comms[op_list.rank], own) for n, op in enumerate(op_list.ops)])
    return Program.from_ops(
        ranks,
        members={
            name: sorted(ops.rings[ring]) for ops in lists for ring, name in comms[ops.rank].items()
        },
        variable_bytes=sizes,
        order="listed" if all(op_list.sequential for op_list in lists) else "chained",
    )


def nop_rows(program: Program) -> list[int]:
    """The operations that only carry a dependency, known by the names that they get here."""
    return [row for row, name in program.names.items() if name.startswith(f"{NOP}#")]


def _communicators(lists: Sequence[OpList]) -> list[dict[int, str]]:
    """For each rank, the names of the rings that it uses. One id may stand for several groups."""
    used = [
        {
            op.ring: sorted(ops.rings[op.ring])
            for op in ops.ops
            if op.ring is not None and op.type not in _LOCAL
        }
        for ops in lists
    ]
    groups: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    for rings in used:
        for ring, group in rings.items():
            groups[ring].add(tuple(group))
    return [
        {
            r: f"ring {r}" if len(groups[r]) == 1 else f"ring {r} {group}"
            for r, group in rings.items()
        }
        for rings in used
    ]


def _op(op: PaddleOp, position: int, comms: Mapping[int, str], own: Mapping[str, str]) -> Op:
    reads, writes = op.reads, op.writes
    local = Op(
        "compute",
        stream=op.stream,
        reads=tuple(own.get(name, name) for name in reads),
        writes=tuple(own.get(name, name) for name in writes),
        place=op.place,
    )
    transfers = op.type in _SENDS or op.type in _RECEIVES
    if op.ring is None and (transfers or _NEEDS_A_RING.fullmatch(op.type)):
        raise InputError(f"{quoted(op.type)} communicates, but has no ring_id", op.place)
    if op.ring is None or op.type in _LOCAL:
        return replace(local, name=f"{op.type}#{position}")
    carried = writes if op.type in _RECEIVES else op.inputs.get("X") or reads or writes
    data = _LOCAL_SUFFIX.sub("", carried[0]) if carried else ""
    shared = replace(local, comm=comms[op.ring], data=data)
    if not transfers:
        root = "" if op.root is None else f" (root {op.root})"
        return replace(shared, op="collective", kind=op.full_type + root)
    if op.peer is None:
        raise InputError(f"{quoted(op.type)} has no peer", op.place)
    return replace(shared, op="send" if op.type in _SENDS else "recv", peer=op.peer)
