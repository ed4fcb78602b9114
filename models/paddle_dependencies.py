"""PaddlePaddle's pass auto_parallel_supplement_explicit_dependencies."""

from pipeproof.passes import Pass, Rule, before_first, last, ops, previous

# Paddle 2 and Paddle 3 name these types differently, and 2 misspells "synchronization".
is_reduce = ops(
    *("c_reduce_sum", "c_allreduce_sum", "c_reduce_avg", "c_allreduce_avg"),
    *("reduce:sum", "all_reduce:sum", "reduce:avg", "all_reduce:avg"),
    scope="auto_parallel/data_parallel",
)
is_flag_sync = ops("c_allreduce_max", "all_reduce", scope="auto_parallel/amp_flag_synch")
is_norm_sync = ops("c_allreduce_sum", "all_reduce:sum", scope="auto_parallel/global_norm_synch")
is_optimizer = ops(
    *("adam", "adamax", "adamw", "decayed_adagrad", "lamb", "sgd"),
    *("momentum", "dgc_momentum", "lars_momentum", "merged_momentum"),
)

chain = previous(lambda op: is_flag_sync(op) or is_norm_sync(op), "Out", otherwise=last(is_reduce))

rules = [
    Rule(
        "amp_flag_sync_dep",
        "the AMP flag sync follows the last data-parallel reduce, on its own stream",
        target=is_flag_sync,
        prior=chain,
        post="X",
        stream="flags_sync_stream",
    ),
    Rule(
        "global_norm_sync_dep",
        "the global-norm sync follows the sync or reduce before it",
        target=is_norm_sync,
        prior=chain,
        post="X",
    ),
    Rule(
        "check_finite_dep",
        "the finite check follows the last backward",
        target=ops("check_finite_and_unscale"),
        prior=before_first(lambda op: op.ring is None),
        post="Scale",
    ),
    Rule(
        "optimizer_order_dep",
        "the optimizer updates the parameters in a fixed order",
        target=is_optimizer,
        prior=previous(is_optimizer, "ParamOut"),
        post="Param",
    ),
]

model = Pass("paddle", rules, applies=lambda rank: rank.sharded and not rank.sequential)
