"""cvc5 confirms what z3 proves of the built-in models."""

import pytest

from pipeproof.commands.prove import prove
from pipeproof.core.settings import Settings
from pipeproof.sources.model_file import BUILT_IN

PEAKS = {
    "fthenb": "microbatches",
    "1f1b": "min(pp - rank, microbatches)",
    "eager-1f1b": "2 * (pp - rank) - 1",
    "zb-h1": "min(pp, microbatches)",
    "looped-bfs": "chunks * microbatches",
    "interleaved-1f1b": "min(2 * (pp - rank - 1) + (chunks - 1) * pp + 1, chunks * microbatches)",
    "zb-v": "min(2 * pp, 2 * microbatches, microbatches + rank + 1)",
    "dualpipe-v": "2 * pp + 1",
    "zb-h2": "min(2 * pp - 1, microbatches)",
    "v-half": (
        "min(2 * (pp // 2 + 1), microbatches + (pp // 2 - (pp - rank) // 2 + 1), 2 * microbatches)"
    ),
    "v-min": (
        "min(2 * ((pp + 4) // 3) - (1 if pp % 3 - rank % 3 == 2 else 0), "
        "microbatches + (rank + 5 - (1 if pp % 3 == 1 else 0)) // 3, 2 * microbatches)"
    ),
}


@pytest.mark.parametrize("name", BUILT_IN[::-1])  # the dearest first
def test_the_peak_is_proved_and_cvc5_confirms_it_all(name):
    result = prove(name, Settings(solver_seconds=300), cross_check=True)
    assert (result.verdict, result.peak_formula) == ("ok", PEAKS[name])
    assert all(t.evidence[-1] == "cvc5 agrees on every obligation." for t in result.theorems)
