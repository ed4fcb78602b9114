"""A quick slice of the campaign in benchmarks/mutants.py."""

from collections import Counter
from itertools import islice

from tests.mutants import judged, mutants


def test_check_agrees_with_brute_force_on_mutants():
    seen = Counter()
    for mutant in islice(mutants(seed=0), 400):
        kinds = judged(mutant)
        assert mutant.checked() == kinds, mutant
        seen.update(kinds or ["ok"])
    assert min(seen[kind] for kind in ("ok", "deadlock", "mispaired", "incomplete")) >= 20
