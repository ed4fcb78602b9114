"""`gate` on this project's own specs: cold, and then with every claim in the cache."""

import json
import tempfile
from pathlib import Path

from benchmarks.measuring import measure, report

SPECS = Path(__file__).parent.parent / "specs"


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        arguments = ["gate", SPECS, "--no-reports", "--cache", cache, "--json"]
        cold = measure(arguments, runs=1)
        warm = measure(arguments)
    claims = json.loads(warm.output)["claims"]
    cached = sum(claim["cached"] for claim in claims)
    work = f"gate, cold, {len(claims)} claims"
    report(work, f"{cold.seconds:.0f} s", "under 180 s", cold.seconds < 180)
    met = warm.seconds < 2 and cached == len(claims)
    report(f"gate, {cached} of {len(claims)} claims cached", warm, "under 2 s", met)


if __name__ == "__main__":
    main()
