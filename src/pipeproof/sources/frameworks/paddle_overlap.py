"""Paddle's `enable_backward_forward_overlap`, which cuts a backward and a forward into pieces.

It cuts at the tensor-parallel all-reduces of a real program, so it is given a small one.
"""

from contextlib import nullcontext
from typing import Any

from pipeproof.core.actions import Kind

_LAYERS = 4
_PHASES = ((Kind.RECV_B, Kind.B, Kind.SEND_B), (Kind.RECV_F, Kind.F, Kind.SEND_F))


def overlap_backward_with_forward(scheduler: Any) -> dict[str, list[Kind]]:
    """Have the pass interleave its steady phase, and return what each new type of job does."""
    import paddle

    scheduler._in_pir_mode = False  # only the older IR has the switch
    older_ir = getattr(paddle.pir_utils, "OldIrGuard", nullcontext)
    with older_ir(), paddle.base.framework._dygraph_guard(None):
        cut = scheduler._backward_forward_overlap(_stage_program(paddle), _stage_program(paddle))
    contents = {}
    for (receive, compute, send), names, pieces in zip(_PHASES, cut[::2], cut[1::2], strict=True):
        for name, piece in zip(names, pieces, strict=True):
            ops = {op.type for op in piece.global_block().ops}
            # The action stands at its first piece: that one waits, and the others cannot.
            starts = [receive, compute] if "recv_v2" in ops else []
            contents[name] = starts + ([send] if "send_v2" in ops else [])
    return contents


def _stage_program(paddle: Any) -> Any:
    program = paddle.base.framework.Program()
    block = program.global_block()
    layer = ("gelu", "gelu", "gelu", "c_allreduce_sum")
    value = block.create_var(name="input", shape=[1], dtype="float32")
    attributes = {"out_shape": [1], "dtype": value.dtype, "peer": 0}
    block.append_op(type="recv_v2", outputs={"Out": value}, attrs=attributes)
    for number, op_type in enumerate(layer * _LAYERS + layer[:-1]):
        result = block.create_var(name=f"value{number}", shape=[1], dtype="float32")
        op = block.append_op(type=op_type, inputs={"X": value}, outputs={"Out": result})
        op.dist_attr.execution_stream = "default"
        value = result
    block.append_op(type="send_v2", inputs={"X": value}, attrs={"peer": 0})
    return program
