"""The search over launch orders, from reading the file to printing the verdict."""

import json
import tempfile
from pathlib import Path

from benchmarks.measuring import measure, report

RANKS = 8
TARGET = "under 5 s and 2 GiB"


def step(operations: int, *, order: str = "any", lanes: int = 1, race: str | None = None) -> str:
    """Backwards, each followed by a reduce. The reduces of a lane are chained on its communicator.

    With `race`, one rank lacks one link of the chain. That reduce stays on the communicator for a
    mispairing, or has one of its own for a deadlock.
    """
    layers = operations // 2
    ranks = []
    for rank in range(RANKS):
        ops: list[dict[str, object]] = []
        for layer in range(layers):
            grad, racing = f"grad{layer}", race is not None and layer == layers - 7
            chained = order == "any" and layer >= lanes and not (racing and rank == RANKS - 3)
            backward = {"op": "compute", "reads": ["delta"], "writes": ["delta", grad]}
            reduce = {
                **{
                    "op": "collective",
                    "kind": "reduce_sum",
                    "data": grad,
                    "name": f"reduce{layer}",
                },
                "stream": f"lane{layer % lanes}",
                "comm": "own" if racing and race == "deadlock" else f"lane{layer % lanes}",
                **{"reads": [grad], "writes": [grad]},
                "after": [f"reduce{layer - lanes}"] if chained else [],
            }
            ops += [backward, reduce]
        ranks.append(ops)
    return json.dumps({"format": "pipeproof.program/1", "order": order, "ranks": ranks})


def main() -> None:
    cases = {
        "8 x 10,000 in a common order, any": (step(10_000), None),
        "8 x 10,000 in a common order, chained": (step(10_000, order="chained"), None),
        "8 x 10,000 on two independent lanes": (step(10_000, lanes=2), None),
        "a mispairing among 8 x 1,000": (step(1_000, race="mispaired"), "mispaired"),
        "a deadlock among 8 x 1,000": (step(1_000, race="deadlock"), "deadlock"),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "step.json")
        for work, (text, kind) in cases.items():
            path.write_text(text)
            measured = measure(["check", path, "--json"], status=int(bool(kind)), runs=3)
            faults = json.loads(measured.output)["faults"]
            if kind and not (faults[0]["kind"] == kind and faults[0]["launch"]):
                raise SystemExit(f"{work}: expected a witness of kind {kind}")
            report(work, measured, TARGET, measured.seconds < 5 and measured.peak_mib < 2048)


if __name__ == "__main__":
    main()
