"""Builds one rank of a small sharded model with Paddle's own passes, and exports it.

Its arguments are FOLDER RANK SETTINGS_JSON. It writes FOLDER/before and FOLDER/after,
around Paddle's dependency pass. Nothing is executed, and no rank connects to another.
"""

import json
import os
import sys
from pathlib import Path

RANKS = 2


def main(folder, rank, stage=0, amp=False, clip=False, overlap=False, apply_pass=True):
    endpoints = [f"127.0.0.1:{61700 + r}" for r in range(RANKS)]
    os.environ.update(
        FLAGS_enable_pir_api="0",
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(RANKS),
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank],
    )
    import paddle
    from paddle.distributed.auto_parallel.static.cluster import Cluster
    from paddle.distributed.fleet import auto
    from paddle.distributed.passes import auto_parallel_supplement_explicit_dependencies as module

    from pipeproof.paddle_export import export_program

    paddle.enable_static()
    mesh = auto.ProcessMesh(list(range(RANKS)), dim_names=["dp"])

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = paddle.nn.Linear(8, 16), paddle.nn.Linear(16, 8)

        def forward(self, x):
            auto.shard_tensor(x, mesh, ["dp", None])
            return self.second(self.first(x))

    strategy = auto.Strategy()
    strategy.auto_mode = "semi"
    strategy.amp.enable = amp
    sharding = strategy.sharding
    sharding.enable, sharding.stage, sharding.degree = stage > 0, max(stage, 1), RANKS
    sharding.enable_overlap = overlap
    net, cluster = Net(), Cluster()
    cluster.gen_default_config_cluster(device_count=RANKS)
    grad_clip = paddle.nn.ClipGradByGlobalNorm(1.0) if clip else None
    optimizer = paddle.optimizer.AdamW(0.1, grad_clip=grad_clip)
    engine = auto.Engine(net, paddle.nn.MSELoss(), optimizer, cluster=cluster, strategy=strategy)
    paddle.set_flags({"FLAGS_new_executor_sequential_run": 0})

    paddles_own = module.AutoParalSupplementDepPass._apply_single_impl

    def export_around(self, main_program, *rest):
        export_program(main_program, folder / "before")
        if apply_pass:
            paddles_own(self, main_program, *rest)
            export_program(main_program, folder / "after")

    module.AutoParalSupplementDepPass._apply_single_impl = export_around
    engine._inputs_spec = [paddle.static.InputSpec([4, 8], "float32", "x")]
    engine._labels_spec = [paddle.static.InputSpec([4, 8], "float32", "y")]
    for step in (engine._build, engine._plan, engine._parallel):
        step("train")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), **json.loads(sys.argv[3]))
