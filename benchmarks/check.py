"""`check` on a small file and at cluster scale, side by side with PyTorch's own simulator."""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measuring import measure, report

RANKS, CHUNKS, MICROBATCHES = 64, 4, 512
SMALL = Path(__file__).parent.parent / "tests/data/torch/Interleaved1F1B_4_2_8_compute_comms.csv"


def simulate_with_pytorch(path: Path) -> tuple[int, float]:
    """Write PyTorch's schedule, and time its simulator alone: no import and no reading."""
    from types import SimpleNamespace

    from torch.distributed.pipelining import schedules

    stages = [
        SimpleNamespace(
            stage_index=chunk * RANKS,
            num_stages=RANKS * CHUNKS,
            group_size=RANKS,
            group_rank=0,
            submod=None,
        )
        for chunk in range(CHUNKS)
    ]
    schedule = schedules.ScheduleInterleaved1F1B(stages, MICROBATCHES)
    # The simulator does not accept the FSDP actions.
    order = {
        rank: [action for action in actions if action.microbatch_index is not None]
        for rank, actions in schedule.pipeline_order_with_comms.items()
    }
    path.write_text("".join(",".join(map(str, actions)) + "\n" for actions in order.values()))
    count = sum(map(len, order.values()))
    began = time.perf_counter()
    schedules._simulate_comms_compute(order, lambda stage: stage % RANKS, RANKS * CHUNKS)
    return count, time.perf_counter() - began


def write_ten_times_larger(path: Path) -> None:
    """The built-in model has PyTorch's order, which PyTorch itself takes very long to lower."""
    from pipeproof.core.actions import FSDP
    from pipeproof.core.settings import Settings
    from pipeproof.lower.inserting import without
    from pipeproof.lower.lowering import lower_subject
    from pipeproof.sources.schedule_csv import plan_text

    size = Settings(pp=RANKS, microbatches=10 * MICROBATCHES, chunks=CHUNKS)
    placed = lower_subject("interleaved-1f1b", size).placed
    assert placed
    path.write_text(plan_text(without(placed, placed.actions.are(*FSDP))))


def write_with_a_fault(clean: Path, path: Path) -> None:
    """Halfway through the middle rank, a receive is posted before a send that it depends on."""
    rows = [line.split(",") for line in clean.read_text().splitlines()]
    rank, microbatch = RANKS // 2, MICROBATCHES // 2
    row, receive = rows[rank], f"{rank}RECV_B{microbatch}"
    row.remove(receive)
    row.insert(row.index(f"{rank}SEND_F{microbatch}"), receive)
    path.write_text("".join(",".join(row) + "\n" for row in rows))


def main() -> None:
    small = measure(["check", SMALL], runs=11)
    report("check, small file", small, "under 0.33 s", small.seconds < 0.33)
    # A child's peak memory starts from its parent's, so this process stays small.
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        clean, faulty, larger = (Path(folder, f"{name}.csv") for name in ("a", "b", "c"))
        with ProcessPoolExecutor(1, context) as pool:
            actions, peer = pool.submit(simulate_with_pytorch, clean).result()
            pool.submit(write_with_a_fault, clean, faulty).result()
            pool.submit(write_ten_times_larger, larger).result()
        print(f"PyTorch's _simulate_comms_compute, {actions:,} actions: {peer:.1f} s")
        base = measure(["check", clean, "--json"])
        speedup = peer / base.seconds
        met = speedup >= 20 and base.peak_mib < 1024
        report("check, the same", f"{base}, {speedup:.1f} times faster", "20 times, 1 GiB", met)

        fault = measure(["check", faulty, "--json"], status=1)
        steps = len(json.loads(fault.output)["faults"][0]["steps"])
        ratio = fault.seconds / base.seconds
        measured = f"{fault}, {ratio:.2f} times as long, explained in {steps} steps"
        report("check, with one fault", measured, "twice as long", ratio <= 2)

        large = measure(["check", larger, "--json"], runs=3)
        ratios = large.seconds / base.seconds, large.peak_mib / base.peak_mib
        measured = f"{large}, {ratios[0]:.1f} times the time and {ratios[1]:.1f} times the memory"
        report("check, ten times the actions", measured, "12 times", max(ratios) <= 12)


if __name__ == "__main__":
    main()
