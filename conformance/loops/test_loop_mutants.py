"""A seeded slice of `python -m benchmarks.loop_mutants`: one mutant of each kind."""

from conformance.loops.catalogue import LOOPS
from conformance.loops.mutations import KINDS, mutants_of
from conformance.loops.trial import require_sound, tried

SEED = 0


def test_a_mutant_of_a_real_loop_is_caught_or_trains_the_same(framework):
    framework("megatron:1f1b")
    loops = [LOOPS["torch:GPipe"], LOOPS["megatron:overlapped"]]
    for loop in loops:
        require_sound(loop)
    mutants = mutants_of(loops, SEED)
    trials = [tried(next(each for each in mutants if each.kind == kind)) for kind in KINDS]
    assert not [str(trial) for trial in trials if trial.escapes]
    # A slice that only crashed, or only passed, would show nothing.
    assert {"ok", "hazard", "numerics"} <= {trial.outcome for trial in trials}
    assert "check: hazard; on gloo differs" in {trial.finding for trial in trials}
