// What the timeline holds, and where each part of it lies on the canvas.
// A span is an index into the columns of `data`.

const data = JSON.parse(document.getElementById("timeline-data").textContent);
const [FINISHES, HANGS, NEVER_STARTS] = [0, 1, 2];
const AXIS = 24;
const RIGHT_MARGIN = 14;
const FAULT_ROW = 54; // leaves room for the fault's arrows above and below its operations
const COMPUTE_LOOKS = new Set(["F", "B", "I", "W", "compute"]);
const ROW_HEIGHTS = {
  streams: { compute: 26, transfer: 19 },
  ranks: { compute: 28 },
  dense: { compute: 9 },
};

for (const fault of data.faults) fault.spans = new Set(fault.steps.map((step) => step.span));

const view = {
  from: 0,
  to: data.extent,
  width: 0,
  height: 0,
  gutter: 0,
  scroll: 0,
  rows: "streams",
  arrows: true,
  hovered: -1,
  lit: null, // the spans that stand out, while the others fade
  fault: data.faults.find((fault) => fault.steps.length) ?? null,
};

const computing = data.look.map((look) => COMPUTE_LOOKS.has(look));
const isCompute = (span) => computing[span];
const rankOf = (span) => lanes[data.lane[span]].rank;
const plotWidth = () => Math.max(view.width - view.gutter - RIGHT_MARGIN, 1);
const xOf = (time) => view.gutter + ((time - view.from) / (view.to - view.from)) * plotWidth();
const timeAt = (x) => view.from + ((x - view.gutter) / plotWidth()) * (view.to - view.from);
const yOf = (lane) => AXIS + lane.top - view.scroll;
const isOnScreen = (row) => yOf(row) + row.height > AXIS && yOf(row) < view.height;
const number = (value) => String(Number(value.toPrecision(8)));

const lanes = data.lanes.map(([rank, stream]) => ({ rank, stream, spans: [] }));
const stagesByRank = new Map(lanes.map((lane) => [lane.rank, new Set()]));
data.lane.forEach((index, span) => {
  const lane = lanes[index];
  lane.spans.push(span);
  lane[isCompute(span) ? "computes" : "communicates"] = true;
  if (data.stage[span] !== null) stagesByRank.get(lane.rank).add(data.stage[span]);
});
for (const lane of lanes) {
  lane.spans.sort((a, b) => data.left[a] - data.left[b] || data.right[a] - data.right[b]);
  let furthest = 0;
  lane.reach = lane.spans.map((span) => (furthest = Math.max(furthest, data.right[span])));
}

const chunkOfStage = new Map();
for (const stages of stagesByRank.values()) {
  [...stages].sort((a, b) => a - b).forEach((stage, chunk) => chunkOfStage.set(stage, chunk));
}
const hasChunks = [...stagesByRank.values()].some((stages) => stages.size > 1);
const isSchedule = chunkOfStage.size > 0;
const hangs = data.fate.some((fate) => fate !== FINISHES);

const messagesBySpan = new Map();
for (const message of data.messages) {
  for (const span of message) {
    if (!messagesBySpan.has(span)) messagesBySpan.set(span, []);
    messagesBySpan.get(span).push(message);
  }
}

let bands = []; // one for each rank
const rowOf = (lane) => (view.rows === "streams" ? lane : lane.rank);

// Gives every lane its top and height, and returns the height of them all.
function arrangeRows() {
  const heights = ROW_HEIGHTS[view.rows];
  const apart = view.rows === "streams";
  const inFault = new Set(view.fault?.steps.map((step) => rowOf(lanes[data.lane[step.span]])));
  let top = 0;
  bands = [];
  for (const lane of lanes) {
    const opens = bands.at(-1)?.rank !== lane.rank;
    if (opens) bands.push({ rank: lane.rank, top, height: 0 });
    const band = bands.at(-1);
    lane.top = apart ? top : band.top;
    lane.height = apart && !lane.computes && isSchedule ? heights.transfer : heights.compute;
    lane.pad = lane.height > 12 ? 2 : 0.5;
    if (inFault.has(rowOf(lane))) [lane.height, lane.pad] = [FAULT_ROW, 15];
    if (apart || opens) top += lane.height;
    band.height = top - band.top;
    band.firstRow ??= lane.height;
  }
  return top;
}

// The spans of a lane that touch a stretch of time.
function* spansBetween(lane, from, to) {
  let [low, high] = [0, lane.spans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lane.reach[middle] < from) low = middle + 1;
    else high = middle;
  }
  for (let n = low; n < lane.spans.length && data.left[lane.spans[n]] <= to; n++) {
    if (data.right[lane.spans[n]] >= from) yield lane.spans[n];
  }
}

const stepsAt = (span) => view.fault?.steps.filter((step) => step.span === span) ?? [];

// With one row for each rank, a schedule's transfers would cover its compute; arrows stand for them.
function isDrawn(span) {
  if (view.rows === "streams" || !isSchedule || isCompute(span)) return true;
  return data.fate[span] !== FINISHES || Boolean(view.fault?.spans.has(span));
}

function boxOf(span) {
  const lane = lanes[data.lane[span]];
  const sharesRow = view.rows !== "streams" && data.fate[span] === HANGS;
  const left = xOf(sharesRow ? data.right[span] - data.slot : data.left[span]);
  const gap = data.fate[span] === FINISHES ? 0 : data.slot * 0.08;
  const width = xOf(data.right[span] - gap) - left;
  const box = { x: left, y: yOf(lane) + lane.pad, width, height: lane.height - 2 * lane.pad };
  const least = isCompute(span) ? 1 : 3;
  return width < least ? { ...box, x: left + (width - least) / 2, width: least } : box;
}

// What lies under the pointer, the likeliest first. Instant transfers often share one spot.
function spansAt(x, y) {
  if (x < view.gutter - 3 || y < AXIS) return [];
  const found = [];
  for (const lane of lanes.filter((row) => yOf(row) <= y && y < yOf(row) + row.height)) {
    for (const span of spansBetween(lane, timeAt(x - 4), timeAt(x + 4))) {
      const box = boxOf(span);
      const slack = box.width <= 3 && !isCompute(span) ? 2 : 0;
      const hit = box.x - slack <= x && x <= box.x + box.width + slack;
      const unseen = isCompute(span) && data.left[span] === data.right[span];
      if (hit && isDrawn(span)) found.push({ span, order: unseen ? Infinity : box.width });
    }
  }
  return found.sort((a, b) => a.order - b.order || 0).map(({ span }) => span);
}

function describe(span) {
  const lane = lanes[data.lane[span]];
  const [start, end] = [data.left[span], data.right[span]];
  const lines = [
    data.label[span],
    `rank ${lane.rank}, stream ${lane.stream}, operation ${data.position[span]}`,
  ];
  if (data.stage[span] !== null && data.microbatch[span] !== null) {
    lines.push(`stage ${data.stage[span]}, micro-batch ${data.microbatch[span]}`);
  }
  if (data.fate[span] === NEVER_STARTS) lines.push("never starts");
  else if (data.fate[span] === HANGS) lines.push(`starts at ${number(start)} and never finishes`);
  else lines.push(`from ${number(start)} to ${number(end)}`);
  if (data.alive[span] !== null) lines.push(`activations alive after it: ${data.alive[span]}`);
  for (const message of (messagesBySpan.get(span) ?? []).slice(0, 4)) {
    const partner = message[0] === span ? message[1] : message[0];
    lines.push(`meets rank ${rankOf(partner)}: ${data.label[partner]}`);
  }
  for (const step of stepsAt(span)) {
    lines.push(`step ${step.number} of the fault${step.reason ? `: ${step.reason}` : ""}`);
  }
  return lines;
}

function aliveAt(rank, time) {
  const spans = lanes.filter((lane) => lane.rank === rank).flatMap((lane) => lane.spans);
  const moment = (span) => (data.look[span] === "F" ? data.left[span] : data.right[span]);
  return data.alive[spans.findLast((span) => data.alive[span] !== null && moment(span) <= time)] ?? 0;
}
