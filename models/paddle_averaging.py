"""The dependency that PaddlePaddle adds after an averaging reduce, on all ranks but its root.

Paddle's motive is its allocator, which reuses memory at once only if it is freed on the stream
that took it.
"""

from pipeproof.passes import Pass, Rule, itself, ops

is_averaging_reduce = ops("c_reduce_avg", "reduce:avg", scope="auto_parallel/data_parallel")

rule = Rule(
    "sharding_reduce_avg_dep",
    "the compute stream releases a bucket that this rank does not own",
    target=lambda op: is_averaging_reduce(op) and op.root != op.rank,
    prior=itself(),
    post="X",
    side="after",
)

model = Pass("paddle-averaging", [rule])
