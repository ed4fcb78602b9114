"""How long `compare` takes for Llama-70B, and its bytes against `check --shapes-only`.

With names of rows, it runs only those; with `all`, every row, which takes several minutes.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import measure, report
from pipeproof import api

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "benchmarks/llama_training.py"
CONFIGS = ROOT / "examples/configs"

# PyTorch's schedule, the built-in model of it, and what both the script and compare are told.
ROWS = {
    "1f1b": ("1F1B", "1f1b", {}),
    "fthenb": ("GPipe", "fthenb", {}),
    "interleaved": ("Interleaved1F1B", "interleaved-1f1b", {"chunks": 3}),
    "zb-v": ("ZBVZeroBubble", "zb-v", {"chunks": 2}),
    "recompute": ("1F1B", "1f1b", {"recompute": True}),
    "recompute-fthenb": ("GPipe", "fthenb", {"recompute": True}),
    "dualpipe-v": ("DualPipeV", "dualpipe-v", {"chunks": 2}),
    "fsdp": ("1F1B", "1f1b", {"dp": 2}),
    "fsdp-zb-v": ("ZBVZeroBubble", "zb-v", {"chunks": 2, "dp": 2}),
    "fsdp-dualpipe-v": ("DualPipeV", "dualpipe-v", {"chunks": 2, "dp": 2}),
    "fsdp-interleaved": ("Interleaved1F1B", "interleaved-1f1b", {"chunks": 2, "dp": 2}),
    "fsdp-looped": ("LoopedBFS", "looped-bfs", {"chunks": 2, "dp": 2}),
    "tp": ("1F1B", "1f1b", {"dp": 2, "tp": 2}),
    "whole": ("1F1B", "1f1b", {}),
}
LLAMA_70B = (
    "--sequence-length 4096 --pp 8 --tp 8 --dp 4 --sharding 1 --amp bf16 "
    "--microbatches 16..64:16 --chunks 2,5,7 --memory-limit 80GiB"
)


def model_options(row: str, folder: Path) -> dict[str, object]:
    """The script's replicas use FSDP with mixed precision; alone, it trains in plain bf16."""
    if "dp" not in ROWS[row][2]:
        return {"model": f"{SCRIPT}:{'whole_task' if row == 'whole' else 'task'}"}
    config = json.loads((CONFIGS / "llama-8b.json").read_text()) | {"num_hidden_layers": 8}
    (folder / "config.json").write_text(json.dumps(config))
    return {"model": folder, "sequence_length": 4096, "amp": "bf16", "sharding": 3}


def hold_against_the_script(row: str) -> None:
    theirs, ours, shared = ROWS[row]
    pp, layers = (4, 32) if row == "whole" else (2, 8)
    flags = " ".join(f"--{name} {value}".removesuffix(" True") for name, value in shared.items())
    copies = shared.get("dp", 1) * shared.get("tp", 1)
    script = f"script:{SCRIPT} {theirs} --layers {layers} {flags}"
    checked = api.check(script, ranks=pp * copies, shapes_only=True)
    if checked.verdict != "ok":
        why = [fault.message for fault in checked.faults] or checked.notes
        raise SystemExit(f"{row}: the script's check is {checked.verdict}: {why}")
    real = [max(checked.peak_bytes[rank * copies : (rank + 1) * copies]) for rank in range(pp)]
    with tempfile.TemporaryDirectory() as folder:
        model = model_options(row, Path(folder))
        (entry,) = api.compare(ours, pp=pp, microbatches=8, **shared, **model).ranked
    by_rank = [planned / held - 1 for planned, held in zip(entry.rank_bytes, real, strict=True)]
    difference = entry.peak_bytes / max(real) - 1
    figures = (
        f"{entry.peak_bytes / 2**30:.2f} GiB against {max(real) / 2**30:.2f}, {difference:+.1%}; "
        f"by rank {', '.join(f'{share:+.1%}' for share in by_rank)}"
    )
    report(f"{layers} layers of Llama-8B, {row}", figures, "within 5%", abs(difference) <= 0.05)


def main() -> None:
    rows = list(ROWS) if sys.argv[1:] == ["all"] else sys.argv[1:]
    if not rows:
        config = CONFIGS / "llama-70b.json"
        took = measure(["compare", "--model", config, *LLAMA_70B.split()], runs=1)
        report("Llama-70B, 60 choices", f"{took.seconds:.1f} s", "30 s", took.seconds <= 30)
    for row in rows or ["1f1b"]:
        hold_against_the_script(row)


if __name__ == "__main__":
    main()
