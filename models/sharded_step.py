"""A training step with sharded parameters, as Paddle's auto-parallel passes lay it out.

Each parameter has one owner. With amp = "cast", the owner widens its gradient before the finite
check, as under fp16; with "direct", the check reads the reduced gradient itself.
"""

from pipeproof.passes import Family, Phase, Step, Var

weight, grad = Var("weight", 0), Var("grad", 0)
act, next_act = Var("act", 0), Var("act", 1)
delta, next_delta = Var("delta", 0), Var("delta", 1)
grads, scale, flag, norm = Var("grad", of="owned"), Var("loss_scale"), Var("flag"), Var("norm")

DATA_PARALLEL = "/auto_parallel/data_parallel"
SHARDING_RING, WORLD_RING = 1, 0
AMP, CLIP = {"amp": ["direct", "cast"]}, {"clip": [True]}


def in_place(name, op_type, variable, **more):
    return Family(name, op_type, {"X": variable}, {"Out": variable}, **more)


def shared(name, op_type, variable, rooted=True, **when):
    where = {"scope": DATA_PARALLEL, "ring": SHARDING_RING}
    return in_place(name, op_type, variable, rooted=rooted, when=when, **where)


def sync(name, op_type, variable, scope, ring, when):
    return in_place(name, op_type, variable, scope=f"/auto_parallel/{scope}", ring=ring, when=when)


gather = shared("gather", "c_broadcast", weight, stage=[3])

forward = [gather, Family("forward", "layer", {"W": weight, "X": act}, {"Out": next_act})]

loss = [
    Family(
        "loss",
        "loss_grad",
        {"Scale": scale, "X": Var("act", of="end")},
        {"Out": Var("delta", of="end")},
    )
]

backward = [
    gather,
    Family(
        "backward",
        "layer_grad",
        {"G": next_delta, "W": weight, "X": act},
        {"X@GRAD": delta, "Y@GRAD": grad},
    ),
    shared("reduce", "c_allreduce_sum", grad, rooted=False, stage=[1], average=[False]),
    shared("reduce", "c_allreduce_avg", grad, rooted=False, stage=[1], average=[True]),
    shared("reduce", "c_reduce_sum", grad, stage=[2, 3], average=[False]),
    shared("reduce", "c_reduce_avg", grad, stage=[2, 3], average=[True]),
    in_place("scale", "scale", grad, when={"average": [False]}),
]

widen = [in_place("cast", "cast", grad, owner_only=True, when={"amp": ["cast"]})]

agree = [
    Family(
        "finite check",
        "check_finite_and_unscale",
        {"Scale": scale, "X": grads},
        {"FoundInfinite": flag, "Out": grads},
        when=AMP,
    ),
    sync("flag sync", "c_allreduce_max", flag, "amp_flag_synchronization", SHARDING_RING, AMP),
    Family(
        "rescale",
        "update_loss_scaling",
        {"FoundInfinite": flag, "X": grads},
        {"LossScaling": scale, "Out": grads},
        when=AMP,
    ),
    Family("local norm", "squared_l2_norm", {"X": grads}, {"Out": norm}, when=CLIP),
    sync("norm sync", "c_allreduce_sum", norm, "global_norm_synchronization", WORLD_RING, CLIP),
]

clip = [
    Family(
        "clip", "elementwise_mul", {"X": grad, "Y": norm}, {"Out": grad}, owner_only=True, when=CLIP
    )
]

update = [
    Family(
        "optimizer", "adamw", {"Grad": grad, "Param": weight}, {"ParamOut": weight}, owner_only=True
    )
]

publish = [shared("broadcast", "c_broadcast", weight, stage=[1, 2])]

model = Step(
    switches={
        "stage": [1, 2, 3],
        "amp": ["off", "direct", "cast"],
        "clip": [False, True],
        "average": [False, True],
    },
    phases=[
        Phase(forward, "ascending"),
        Phase(loss),
        Phase(backward, "descending"),
        Phase(widen, "ascending"),
        Phase(agree),
        Phase(clip, "ascending"),
        Phase(update, "ascending"),
        Phase(publish, "ascending"),
    ],
)
