"""Makes docs/timeline.png from a real page. Run it as `python -m docs.draw_timeline`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from conformance.pages.browser import Tab, chromium
from pipeproof.commands.check import check
from pipeproof.core.settings import Settings
from pipeproof.render.html.page import page

PICTURE = Path(__file__).with_name("timeline.png")
CONTROLS = "#timeline > p, #timeline .toolbar, #overview, [data-fault]"


def main() -> None:
    result = check("eager-1f1b", Settings(pp=3, microbatches=6, comms="adjacent"), timeline=True)
    with TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder, "page.html")
        path.write_text(page(result), "utf-8")
        tab = Tab(browser, path, width=1080, scale=1.5)
        tab.page.locator(CONTROLS).evaluate_all("all => all.forEach(each => each.remove())")
        tab.value("show(0, data.stop + 4 * data.slot)")
        tab.settle()
        first, last = (tab.page.locator(name).bounding_box() for name in ("#faults", "#timeline"))
        top, bottom = first["y"] - 12, last["y"] + last["height"] + 12
        area = {
            "x": first["x"] - 12,
            "y": top,
            "width": first["width"] + 24,
            "height": bottom - top,
        }
        tab.page.screenshot(path=PICTURE, full_page=True, clip=area)
    print(f"wrote {PICTURE}")


if __name__ == "__main__":
    main()
