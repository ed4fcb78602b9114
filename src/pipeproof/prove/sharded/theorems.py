"""The theorems on Paddle's dependency pass. Each reads the model files anew."""

from collections.abc import Callable, Mapping
from functools import partial

from pipeproof.core.passes import Pass
from pipeproof.core.step import Step
from pipeproof.core.theorem import Theorem
from pipeproof.prove.sharded.averaging_memory import averaging_saves_memory
from pipeproof.prove.sharded.common_order import common_order
from pipeproof.prove.sharded.orderings import (
    Ordering,
    named,
    no_cycle,
    ordering_theorem,
    own_stream,
)
from pipeproof.prove.sharded.safety import chained_is_safe, pass_makes_safe, races_remain
from pipeproof.sources.pass_file import load_pass, load_sharded_step

Prover = Callable[[str, Step, Pass, float], Theorem]

ORDERINGS = {
    "pass-orders-flag-sync": Ordering(
        "After the pass, the AMP flag sync waits for the last data-parallel reduce.",
        first=named("reduce"),
        then=named("flag sync"),
    ),
    "pass-orders-norm-sync": Ordering(
        "After the pass, the global-norm sync waits for the flag sync, or without AMP for the last "
        "data-parallel reduce.",
        first=named("reduce", "flag sync"),
        then=named("norm sync"),
    ),
    "pass-orders-finite-check": Ordering(
        "After the pass, the finite check waits for the last backward, if no cast is between.",
        first=named("backward"),
        then=named("finite check"),
        when={"amp": ["direct"]},
        assumptions=(
            "No cast stands between the backward and the check. With one, the rule ties the check "
            "to that cast, which it waits for anyway.",
        ),
    ),
    "pass-orders-optimizer": Ordering(
        "After the pass, each optimizer operation of a rank waits for the one listed before it.",
        first=named("optimizer"),
        then=named("optimizer"),
    ),
}

PROVERS: Mapping[str, Prover] = {
    **{name: partial(ordering_theorem, ordering) for name, ordering in ORDERINGS.items()},
    "pass-gives-flag-sync-a-stream": own_stream,
    "pass-creates-no-cycle": no_cycle,
    "pass-mends-sync-races": pass_makes_safe,
    "pass-leaves-races": races_remain,
    "chained-step-is-safe": chained_is_safe,
}


def _on_models(name: str, prover: Prover, rules: str) -> Callable[[float], Theorem]:
    return lambda seconds: prover(name, load_sharded_step(), load_pass(rules), seconds)


_COMMON_ORDER, _AVERAGING = "common-order-cannot-hang", "averaging-dependency-saves-memory"

THEOREMS: Mapping[str, Callable[[float], Theorem]] = {
    **{name: _on_models(name, prover, "paddle") for name, prover in PROVERS.items()},
    _COMMON_ORDER: partial(common_order, _COMMON_ORDER),
    _AVERAGING: _on_models(_AVERAGING, averaging_saves_memory, "paddle-averaging"),
}
