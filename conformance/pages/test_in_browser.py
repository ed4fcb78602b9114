"""The pages as a person uses them. Every test also fails on a request or a console message."""

import os
from importlib.util import find_spec

import pytest

from conformance.pages.browser import Tab, chromium, chromium_path
from pipeproof.render.html.page import page
from tests.render.html import samples
from tests.render.html.samples import HOSTILE, checked

pytestmark = pytest.mark.xdist_group("browser")
WINDOW = "[view.from, view.to]"


@pytest.fixture(scope="module")
def browser():
    if not (chromium_path() and find_spec("playwright")):
        required = os.environ.get("PIPEPROOF_REQUIRE_BROWSER") == "1"
        (pytest.fail if required else pytest.skip)("needs playwright, and chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    tabs = []

    def show(result, **options):
        path = tmp_path / f"{len(tabs)}.html"
        path.write_text(result if isinstance(result, str) else page(result), "utf-8")
        tabs.append(Tab(browser, path, **options))
        return tabs[-1]

    yield show
    for tab in tabs:
        tab.settle()
        tab.page.close()
        assert tab.trouble == []


@pytest.fixture(scope="module")
def small():
    return checked("1f1b", pp=4, microbatches=8, comms="adjacent", machine="gloo")


def test_hovering_gives_details(show, small):
    tab = show(small)
    tab.point_at("1B2")
    assert tab.tip()[0] == "1B2"
    assert tab.tip()[1].startswith("rank 1, stream main")
    assert tab.tip()[2:] == [
        "stage 1, micro-batch 2",
        "from 14 to 16",
        "activations alive after it: 2",
    ]
    tab.point_at("recv 1F0 from rank 1")
    assert "meets rank 1: send 1F0 to rank 2" in tab.tip()
    tab.page.hover("svg[data-rank='0']")
    assert tab.tip() == ["4 alive", "rank 0, at time 16.5"]
    tab.page.hover("h1")
    assert tab.tip() == []


def test_zooming_keeps_the_spot_under_the_pointer_and_dragging_moves(show, small):
    tab = show(small)
    assert tab.value(WINDOW) == [0, 33]
    x, y = tab.point_at("1B2")
    tab.page.mouse.wheel(0, 0)
    tab.page.keyboard.down("Control")
    tab.page.mouse.wheel(0, -100)
    tab.page.keyboard.up("Control")
    tab.page.wait_for_selector("#status:has-text('% of the step')")
    assert tab.point_at("1B2")[0] == pytest.approx(x, abs=2)

    start, end = tab.value(WINDOW)
    tab.page.mouse.down()
    tab.page.mouse.move(x - 100, y)
    tab.page.mouse.up()
    moved = tab.value(WINDOW)
    assert moved[0] > start
    assert moved[1] - moved[0] == pytest.approx(end - start)

    tab.page.keyboard.press("0")
    tab.page.keyboard.press("+")
    assert tab.value(WINDOW) == [8.25, 24.75]
    tab.page.click("#overview", position={"x": 5, "y": 10})
    assert tab.value(WINDOW) == [0, 16.5]
    tab.page.click("#zoom-out")
    tab.page.click("#zoom-out")
    assert tab.value(WINDOW) == [0, 33]


def test_arrows_and_following_and_finding_change_the_picture(show, small):
    tab = show(small)
    with_arrows = tab.pixels_of("backward")
    tab.page.uncheck("#arrows")
    everything = tab.pixels_of("backward")
    assert everything > with_arrows > 5000

    tab.page.mouse.click(*tab.point_at("1B2"))
    assert tab.pixels_of("backward") == pytest.approx(everything / 8, rel=0.1)
    assert "Following micro-batch 2." in tab.page.inner_text("#status")
    tab.page.fill("#find", "3b7")
    tab.page.press("#find", "Enter")
    start, end = tab.value(WINDOW)
    assert 0 < start < 27 < end < 33
    assert "Found 3" in tab.page.inner_text("#status")


def test_a_deadlocks_cycle_is_drawn_and_in_view(show, small):
    result = checked("1f1b", pp=4, microbatches=8, comms="adjacent")
    tab = show(result)
    assert tab.pixels_of("fault") > 1000
    assert show(small).pixels_of("fault") == 0
    tab.page.click("#zoom-all")
    tab.page.click("[data-fault]")
    for number, step in enumerate(result.faults[0].steps, 1):
        tab.point_at(step.operation)
        assert f"step {number} of the fault: {step.reason}" in tab.tip()
        assert "never" in tab.tip()[3]


def test_64_ranks_fit_at_once_and_zoom_down_to_one_operation(show):
    result = checked("1f1b", pp=64, microbatches=64, comms="torch")
    assert len(result.timeline.spans) > 24_000
    tab = show(result)
    assert tab.value("bands.filter(isOnScreen).length") == 64
    assert "Zoom in to see its 8,064 arrows." in tab.page.inner_text("#status")

    tab.page.select_option("#rows", "streams")
    tab.page.fill("#find", "50F40")
    tab.page.press("#find", "Enter")
    tab.page.fill("#find", "")
    tab.point_at("50F40")
    assert tab.tip()[0] == "50F40"
    assert "arrows" not in tab.page.inner_text("#status")
    # A frame costs what is on screen, not what is in the step.
    painted = tab.value(
        """() => {
            let count = 0;
            const real = paintLook;
            paintLook = (...parts) => (count++, real(...parts));
            paintTimeline(canvas);
            return count;
        }"""
    )
    assert 10 < painted < 500


def test_the_dark_scheme_repaints_the_timeline(show, small):
    tab = show(small)
    light = tab.value("colour('forward')"), tab.pixels_of("forward")
    tab.page.emulate_media(color_scheme="dark")
    assert tab.value("colour('forward')") != light[0]
    assert tab.pixels_of("forward") == pytest.approx(light[1], rel=0.05)


def test_hostile_names_stay_text_on_the_timeline(show, tmp_path):
    tab = show(samples.crossed_sends(tmp_path, HOSTILE))
    tab.point_at(HOSTILE)
    assert tab.tip()[0] == HOSTILE
    assert f"send {HOSTILE} to rank 1" in tab.page.inner_text("#faults")
    assert tab.page.locator("img, h1 b").count() == 0
    assert tab.page.locator("script").count() == 2


@pytest.mark.parametrize("sample", [samples.swept, samples.ran, samples.gated])
def test_hostile_names_stay_text_on_a_narrow_screen(show, sample):
    hostile, plain = show(sample(HOSTILE), width=420), show(sample("plain"), width=420)
    tags = "[...document.querySelectorAll('*')].map(e => e.tagName + e.getAttributeNames())"
    assert hostile.value(tags) == plain.value(tags)
    assert HOSTILE in hostile.page.inner_text("main")
    assert hostile.value("document.documentElement.scrollWidth") <= 420


def test_a_size_on_the_map_explains_itself(show):
    tab = show(samples.swept(HOSTILE))
    assert tab.page.locator(".map tbody td").all_inner_texts() == ["✓", "D", "M", "·", "?", ""]
    tab.page.hover(".map td:text-is('D')")
    assert tab.tip() == ["pp=2, microbatches=2: deadlock", HOSTILE]


def test_a_point_of_a_loss_curve_gives_both_losses(show):
    tab = show(samples.ran("mine"))
    tab.page.locator(".own-mark").last.hover()
    assert tab.tip() == ["step 2", "pipeline: 3", "one process: 2.5"]


def test_the_gates_failures_come_first_and_claims_can_be_narrowed(show):
    tab = show(samples.gated("mine"))
    names = tab.page.locator(".claim:visible > summary b")
    assert names.all_inner_texts() == ["sizes", "slow", "proof", "losses", "injected"]
    assert not tab.page.is_visible("text=Assumed: mine")
    tab.page.click("#open-all")
    assert tab.page.is_visible("text=Assumed: mine")
    tab.page.check("#only-failing")
    assert names.all_inner_texts() == ["sizes", "slow"]
    tab.page.fill("#find-claim", "SLOW")
    assert names.all_inner_texts() == ["slow"]


def test_the_pages_policy_stops_a_script_that_got_in_and_the_watch_notices(show):
    tab = show(
        page(samples.swept("mine")).replace("<main>", "<script>window.ran = 1</script><main>")
    )
    assert tab.value("window.ran") is None
    assert "Content Security Policy" in tab.trouble.pop()
