"""Exports a live PaddlePaddle program as the op list that `check` and `repair` read."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeproof.core.errors import InputError
from pipeproof.core.op_lists import DEFAULT_STREAM, OpList
from pipeproof.sources.paddle_files import paddle_op, write_op_list

__all__ = ["export_program"]

_ATTRIBUTES = (
    *("ring_id", "op_role", "op_namescope", "use_calc_stream"),
    *("peer", "root", "root_id", "reduce_type"),
)


def export_program(
    program: Any,
    folder: str | Path,
    *,
    rank: int | None = None,
    rings: Mapping[int, Sequence[int]] | None = None,
    batch_size: int | None = None,
    sequential: bool = False,
) -> Path:
    """Writes `folder`/rankN.json from a `paddle.static.Program`, and returns that path.

    By default, the rank is this process's, and the rings are auto-parallel's process groups.
    `batch_size` stands for every dimension of -1; without it, such variables get no size.
    Pass `sequential` if the executor will run the operations one by one.
    """
    import paddle
    from paddle.distributed.auto_parallel.static.process_group import get_all_process_groups

    if not hasattr(program, "desc"):
        raise InputError(
            "this is not a program with named variables; on Paddle 3, build it with "
            "FLAGS_enable_pir_api=0 in the environment"
        )
    if rank is None:
        rank = paddle.distributed.get_rank()
    if rings is None:
        rings = {group.id: group.ranks for group in get_all_process_groups()}
    groups = {int(ring): tuple(map(int, members)) for ring, members in sorted(rings.items())}
    block, *inner_blocks = program.blocks
    for op in (op for inner in inner_blocks for op in inner.ops if op.has_attr("ring_id")):
        raise InputError(f"{op.type} communicates under control flow, which an op list cannot hold")
    ops = tuple(paddle_op(_record(op), rank, groups) for op in block.ops)
    names = dict.fromkeys(name for op in ops for name in (*op.reads, *op.writes))
    sizes = {name: _bytes(block.vars.get(name), batch_size) for name in names}
    known = {name: size for name, size in sizes.items() if size is not None}
    op_list = OpList(rank, ops, groups, paddle.__version__, known, sequential)
    return write_op_list(Path(folder), op_list)


def _record(op: Any) -> dict[str, object]:
    stream = op.dist_attr.execution_stream if op.dist_attr else None
    return {
        "type": op.type,
        "inputs": {slot: op.input(slot) for slot in op.input_names if op.input(slot)},
        "outputs": {slot: op.output(slot) for slot in op.output_names if op.output(slot)},
        "execution_stream": stream or DEFAULT_STREAM,
        **{name: op.attr(name) for name in _ATTRIBUTES if op.has_attr(name)},
    }


def _bytes(variable: Any, batch_size: int | None) -> int | None:
    from paddle.base import core

    if variable is None or not str(variable.type).endswith(("LOD_TENSOR", "DENSE_TENSOR")):
        return None
    shape = [batch_size if length < 0 else length for length in variable.shape]
    lengths = [length for length in shape if length is not None]
    if len(lengths) < len(shape):
        return None
    return int(math.prod(lengths) * core.size_of_dtype(variable.dtype))
