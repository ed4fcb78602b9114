"""Opens pages from local files in the Chromium on PATH, and watches what they do."""

import os
import shutil
from contextlib import contextmanager

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]


def chromium_path():
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    return os.environ.get("PIPEPROOF_CHROMIUM") or next(
        filter(None, map(shutil.which, names)), None
    )


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium_path(), args=FLAGS, timeout=300_000
        )
        yield browser
        browser.close()


class Tab:
    """One page. `trouble` collects its errors, dialogs, and requests for anything but itself."""

    def __init__(self, browser, path, scheme="light", width=1200, scale=1, **options):
        self.trouble = []
        self.page = page = browser.new_page(
            viewport={"width": width, "height": 900},
            color_scheme=scheme,
            device_scale_factor=scale,
            offline=True,
            **options,
        )
        page.set_default_timeout(120_000)
        url = path.as_uri()
        page.on("request", lambda request: request.url == url or self.trouble.append(request.url))
        page.on("console", lambda message: self.trouble.append(message.text))
        page.on("pageerror", lambda error: self.trouble.append(str(error)))
        page.on("dialog", lambda dialog: (self.trouble.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        self.settle()

    def settle(self):
        self.page.evaluate(
            "new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )

    def value(self, expression, argument=None):
        self.settle()
        return self.page.evaluate(expression, argument)

    def point_at(self, label):
        """Moves the pointer to the middle of the first span with this label, and says where."""
        self.page.locator("#canvas").scroll_into_view_if_needed()
        x, y = self.value(
            """label => {
                const box = cropped(boxOf(data.label.indexOf(label)));
                const corner = canvas.getBoundingClientRect();
                return [corner.left + box.x + box.width / 2, corner.top + box.y + box.height / 2];
            }""",
            label,
        )
        self.page.mouse.move(x, y)
        return x, y

    def tip(self):
        tip = self.page.locator("#tip")
        return tip.inner_text().splitlines() if tip.is_visible() else []

    def pixels_of(self, colour):
        """How many pixels of the timeline have one of the style sheet's colours."""
        return self.value(
            """name => {
                const want = colour(name).match(/[0-9a-f]{2}/g).map(pair => parseInt(pair, 16));
                const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
                copy.drawImage(canvas, 0, 0);
                const all = copy.getImageData(0, 0, canvas.width, canvas.height).data;
                let count = 0;
                for (let n = 0; n < all.length; n += 4) {
                    count += all[n + 3] === 255 && want.every((part, k) => all[n + k] === part);
                }
                return count;
            }""",
            colour,
        )
