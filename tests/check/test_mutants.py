"""A quick slice of the campaign in benchmarks/mutants.py."""

from collections import Counter

from tests.mutants import judged, mutants


def test_check_agrees_with_brute_force_on_mutants():
    seen = Counter()
    for mutant in mutants(600, seed=0):
        kinds = judged(mutant)
        assert mutant.checked() == kinds, mutant
        seen.update(kinds or ["ok"])
    assert min(seen[kind] for kind in ("ok", "deadlock", "mispaired", "incomplete")) >= 20
