// Zooming, moving, hovering and finding.

const element = (id) => document.getElementById(id);
const [canvas, viewport, overview] = ["canvas", "viewport", "overview"].map(element);
const TALLEST = 720;
let frame = 0;
let litWords = "";

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    view.scroll = viewport.scrollTop;
    const arrowsLeftOut = paintTimeline(canvas);
    paintOverview(overview);
    const share = (100 * (view.to - view.from)) / data.extent;
    const sentences = [
      share > 99.99 ? "Showing the whole step." : `Showing ${Number(share.toPrecision(2))}% of the step.`,
      arrowsLeftOut ? `Zoom in to see its ${arrowsLeftOut.toLocaleString("en")} arrows.` : "",
      litWords,
    ];
    element("status").textContent = sentences.filter(Boolean).join(" ");
  });
}

function resize() {
  const whole = AXIS + arrangeRows() + 2;
  view.height = Math.min(whole, TALLEST);
  element("sheet").style.height = `${whole}px`;
  viewport.style.height = `${view.height + 2}px`;
  view.width = viewport.clientWidth;
  view.gutter = gutterWidth();
  redraw();
}

const allowedLength = (length) =>
  Math.min(Math.max(length, data.slot / 100, data.extent * 1e-9), data.extent);

function show(from, wanted) {
  const length = allowedLength(wanted);
  view.from = Math.min(Math.max(from, 0), data.extent - length);
  view.to = view.from + length;
  redraw();
}

function zoom(factor, anchor = (view.from + view.to) / 2) {
  const before = view.to - view.from;
  const after = allowedLength(before / factor);
  show(anchor - (anchor - view.from) * (after / before), after);
}

function move(pixels) {
  const length = view.to - view.from;
  show(view.from + (pixels / plotWidth()) * length, length);
}

// Brings spans into view, with a few operations of room on each side.
function reveal(spans) {
  const starts = spans.map((s) => (data.fate[s] === HANGS ? data.stop : data.left[s]));
  const from = starts.reduce((a, b) => Math.min(a, b));
  const to = spans.reduce((most, span) => Math.max(most, data.right[span]), 0);
  const length = Math.max((to - from) * 1.25, to - from + 5 * data.slot);
  show((from + to - length) / 2 - data.slot / 2, length);
  const top = spans.reduce((least, span) => Math.min(least, lanes[data.lane[span]].top), Infinity);
  viewport.scrollTop = top - 60;
}

function light(chosen, words) {
  const spans = chosen ? [...data.lane.keys()].filter(chosen) : null;
  view.lit = spans && new Set(spans);
  litWords = spans ? words(spans.length) : "";
  redraw();
}

function follow(span) {
  element("find").value = "";
  const microbatch = data.microbatch[span] ?? null;
  if (microbatch === null) light(null);
  else light((other) => data.microbatch[other] === microbatch, () => `Following micro-batch ${microbatch}.`);
}

function pointIn(target, event) {
  const corner = target.getBoundingClientRect();
  return [event.clientX - corner.left, event.clientY - corner.top];
}

function hover(event) {
  const [span = -1, ...others] = spansAt(...pointIn(canvas, event));
  if (span !== view.hovered) redraw();
  view.hovered = span;
  if (span < 0) return hideTip();
  const also = others.slice(0, 4).map((other) => `also here: ${data.label[other]}`);
  showTip([...describe(span), ...also], event.clientX, event.clientY);
}

let drag = null;
canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, distance: 0 };
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", (event) => {
  if (!drag) return hover(event);
  const [across, down] = [drag.x - event.clientX, drag.y - event.clientY];
  drag = { x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(across, down) };
  hideTip();
  viewport.scrollTop += down;
  move(across);
});
canvas.addEventListener("pointerup", (event) => {
  if (drag?.distance < 4) {
    hover(event);
    follow(view.hovered);
  }
  drag = null;
});
canvas.addEventListener("pointercancel", () => (drag = null));
canvas.addEventListener("pointerleave", () => {
  view.hovered = -1;
  redraw();
});
canvas.addEventListener("dblclick", (event) => {
  light(null);
  zoom(event.shiftKey ? 1 / 3 : 3, timeAt(pointIn(canvas, event)[0]));
});

// A plain wheel scrolls, as it does everywhere else. A trackpad's pinch arrives with Ctrl set.
canvas.addEventListener(
  "wheel",
  (event) => {
    const pixels = event.deltaMode ? 30 : 1;
    if (event.ctrlKey || event.metaKey) {
      const turn = Math.max(-60, Math.min(event.deltaY * pixels, 60));
      zoom(Math.exp(-turn / 120), timeAt(pointIn(canvas, event)[0]));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      move((event.deltaX || event.deltaY) * pixels);
    } else return;
    hideTip();
    event.preventDefault();
  },
  { passive: false },
);

const KEYS = new Map([
  ["+", () => zoom(2)],
  ["=", () => zoom(2)],
  ["-", () => zoom(1 / 2)],
  ["0", () => show(0, data.extent)],
  ["ArrowLeft", () => move(-plotWidth() / 5)],
  ["ArrowRight", () => move(plotWidth() / 5)],
  ["Escape", () => follow(-1)],
]);
canvas.addEventListener("keydown", (event) => {
  if (!KEYS.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS.get(event.key)();
});

function centreOn(event) {
  if (!event.buttons) return;
  const length = view.to - view.from;
  show(((pointIn(overview, event)[0] - view.gutter) / plotWidth()) * data.extent - length / 2, length);
}
overview.addEventListener("pointermove", centreOn);
overview.addEventListener("pointerdown", (event) => {
  overview.setPointerCapture(event.pointerId);
  centreOn(event);
});

element("zoom-in").addEventListener("click", KEYS.get("+"));
element("zoom-out").addEventListener("click", KEYS.get("-"));
element("zoom-all").addEventListener("click", KEYS.get("0"));
element("arrows").addEventListener("change", (event) => {
  view.arrows = event.target.checked;
  redraw();
});
element("rows").addEventListener("change", (event) => {
  // The rank in the middle stays in the middle.
  const middle = viewport.scrollTop + (view.height - AXIS) / 2;
  const kept = bands.findLastIndex((band) => band.top <= middle);
  view.rows = event.target.value;
  resize();
  viewport.scrollTop = bands[kept].top - (view.height - AXIS) / 2;
});

let matchesVisited = 0;
element("find").addEventListener("input", (event) => {
  const text = event.target.value.trim().toLowerCase();
  const matches = (span) => data.label[span].toLowerCase().includes(text);
  matchesVisited = 0;
  light(text && matches, (count) => `Found ${count}${count ? "; Enter goes to the next" : ""}.`);
});
element("find").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !view.lit?.size) return;
  reveal([[...view.lit][matchesVisited++ % view.lit.size]]);
});

for (const button of document.querySelectorAll("[data-fault]")) {
  button.addEventListener("click", () => {
    view.fault = data.faults[button.dataset.fault];
    resize();
    reveal([...view.fault.spans]);
    element("timeline").scrollIntoView({ block: "nearest" });
  });
}

for (const chart of document.querySelectorAll("svg[data-rank]")) {
  chart.addEventListener("pointermove", (event) => {
    const time = (pointIn(chart, event)[0] / chart.getBoundingClientRect().width) * data.stop;
    const rank = Number(chart.dataset.rank);
    const lines = [`${aliveAt(rank, time)} alive`, `rank ${rank}, at time ${Number(time.toPrecision(3))}`];
    showTip(lines, event.clientX, event.clientY);
  });
}

viewport.addEventListener("scroll", () => {
  hideTip();
  redraw();
});
new ResizeObserver(resize).observe(element("picture").querySelector(".legend"));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  colours = new Map();
  paintLegend();
  redraw();
});

// Start with the most detail that shows every rank at once.
for (view.rows of Object.keys(ROW_HEIGHTS)) if (AXIS + arrangeRows() + 2 <= TALLEST) break;
element("rows").value = view.rows;
view.arrows = element("arrows").checked;
resize();
paintLegend();
if (view.fault) reveal([...view.fault.spans]);
