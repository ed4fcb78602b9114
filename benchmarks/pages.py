"""How the timeline responds at 64 ranks. Needs playwright, and chromium on PATH."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import report
from conformance.pages.browser import Tab, chromium
from pipeproof.commands.check import check
from pipeproof.core.settings import Settings
from pipeproof.render.html.page import page

SLOWEST_FRAME_MS = 100

# Halves the window until one operation fills it. Reading a pixel makes the browser finish drawing.
FRAME_TIMES = """() => Array.from({ length: 12 }, (_, level) => {
    show(data.extent / 2 - data.extent / 2 ** (level + 1), data.extent / 2 ** level);
    const times = [0, 1, 2].map(() => {
        const began = performance.now();
        paintTimeline(canvas);
        canvas.getContext("2d").getImageData(0, 0, 1, 1);
        return performance.now() - began;
    });
    return times.sort((a, b) => a - b)[1];
})"""


def main() -> None:
    with TemporaryDirectory() as folder, chromium() as browser:
        for comms in ("torch", "adjacent"):
            result = check("1f1b", Settings(pp=64, microbatches=256, comms=comms), timeline=True)
            path = Path(folder, f"{comms}.html")
            path.write_text(page(result), "utf-8")
            began = time.perf_counter()
            tab = Tab(browser, path)
            seconds, mib = time.perf_counter() - began, path.stat().st_size / 2**20
            what = f"{result.verdict}, {result.operations:,} operations"
            print(f"{what}: {mib:.1f} MiB, opens in {seconds:.1f} s")
            for rows in ("dense", "streams"):
                tab.page.select_option("#rows", rows)
                slowest = max(tab.value(FRAME_TIMES))
                met = slowest < SLOWEST_FRAME_MS
                report(f"slowest frame, {rows}", f"{slowest:.0f} ms", f"{SLOWEST_FRAME_MS} ms", met)
            tab.page.close()


if __name__ == "__main__":
    main()
