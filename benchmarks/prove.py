"""How long proofs take, each as a whole process."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import measure, report
from pipeproof.sources.model_file import BUILT_IN

# As a warm-up, the general theorem's ranking proves it. As slots, the ranking has to be found.
AS_WARMUP = """
from pipeproof.model import warmup_model
model = warmup_model("new", lambda pp, rank: 2 * (pp - rank) + 1)
"""
AS_SLOTS = """
from pipeproof.model import slot_model
model = slot_model(
    "new",
    forward=lambda microbatch: 2 * microbatch,
    backward=lambda pp, rank, microbatch: 2 * (microbatch + 2 * (pp - rank) + 1) - 1,
    peak=lambda pp, rank, microbatches: min(2 * (pp - rank) + 1, microbatches),
    comms="fused",
)
"""


def main() -> None:
    total = 0.0
    for name in BUILT_IN:
        measured = measure(["prove", name], runs=3)
        if "synthesis" in measured.output:
            raise SystemExit(f"the certificate of {name} is out of date")
        total += measured.seconds
        report(f"prove {name}", measured, "under 3 s", measured.seconds < 3)
    report("the catalogue, from its certificates", f"{total:.2f} s", "under 20 s", total < 20)

    for how, text in (("a warm-up model", AS_WARMUP), ("slots, by synthesis", AS_SLOTS)):
        with TemporaryDirectory() as folder:
            path = Path(folder, "new.py")
            path.write_text(text, "utf-8")
            measured = measure(["prove", path, "--no-store"], runs=3)
        report(f"a new warm-up, as {how}", measured, "under 15 s", measured.seconds < 15)


if __name__ == "__main__":
    main()
