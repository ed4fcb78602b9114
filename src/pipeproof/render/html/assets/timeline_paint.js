// Draws only what is on screen, and at most one span for each pixel of a lane.

const MOST_ARROWS = 1500;
const LETTER_WIDTH = 6.7;
const LOOK_COLOURS = { F: "forward", B: "backward", I: "backward", W: "weight" };
const LOOK_SIGNS = { send: "s", recv: "r", batch: "⇄", collective: "◆", compute: "" };
let colours = new Map();

function colour(name) {
  if (!colours.has(name)) {
    colours.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  }
  return colours.get(name);
}

// Sizes a canvas in CSS pixels, sharp on any screen, and clears it.
function penOf(canvas, width, height) {
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = `11px ${colour("mono")}`;
  pen.textBaseline = "middle";
  pen.textAlign = "center";
  return pen;
}

function fillBox(pen, { x, y, width, height }, name) {
  pen.fillStyle = colour(name);
  pen.fillRect(x, y, width, height);
}

function outline(pen, { x, y, width, height }, name, thickness = 1, dashes = []) {
  pen.strokeStyle = colour(name);
  pen.lineWidth = thickness;
  pen.setLineDash(dashes);
  pen.strokeRect(x + 0.5, y + 0.5, Math.max(width - 1, 0.1), height - 1);
  pen.setLineDash([]);
}

// Writes the first of the texts that fits.
function write(pen, box, texts, name) {
  if (box.width < 8 || box.height < 11) return;
  const text = texts.find((choice) => pen.measureText(choice).width <= box.width - (choice.length > 4 ? 8 : 2));
  pen.fillStyle = colour(name);
  if (text) pen.fillText(text, box.x + box.width / 2, box.y + box.height / 2 + 0.5);
}

// Looks differ in lightness and in shape as well as in colour. Returns the colour for its text.
function paintLook(pen, box, look, fate, secondChunk) {
  if (fate === HANGS) {
    fillBox(pen, box, "fault-wash");
    outline(pen, box, "fault");
    return "ink";
  }
  if (fate === NEVER_STARTS) {
    const small = box.width < 4 || box.height < 11;
    fillBox(pen, box, small ? "line" : "card");
    if (!small) outline(pen, box, "transfer", 1, [3, 2]);
    return "quiet";
  }
  if (look in LOOK_COLOURS) {
    const name = LOOK_COLOURS[look];
    fillBox(pen, box, secondChunk ? `${name}-2` : name);
    const edge = Math.min(3, box.height / 5);
    if (look === "I") fillBox(pen, { ...box, y: box.y + box.height - edge, height: edge }, "weight");
    if (look === "W") fillBox(pen, { ...box, height: edge }, "backward");
    return `${name}-ink`;
  }
  if (look === "compute") {
    fillBox(pen, box, "compute");
    return "forward-ink";
  }
  const name = look === "collective" ? "collective" : "transfer";
  if (box.width <= 4) fillBox(pen, box, name);
  else {
    fillBox(pen, box, "card");
    outline(pen, box, name, look === "collective" ? 2 : 1);
  }
  return look === "collective" ? name : "quiet";
}

function textsOf(span, width) {
  const [look, label, microbatch] = [data.look[span], data.label[span], data.microbatch[span]];
  if (look in LOOK_COLOURS) {
    const short = [`${look}${microbatch}`, `${microbatch}`];
    return hasChunks ? [`${data.stage[span]}${short[0]}`, ...short] : short;
  }
  const brief = label.replace(/ (to|from) rank \d+/g, "");
  const bare = brief.replace(/^batch \[(.*)\]$/, "$1");
  const signed = bare.replace(/\b(send|recv) /g, (_, verb) => `${LOOK_SIGNS[verb]} `);
  const room = Math.floor((width - 8) / LETTER_WIDTH) - 1;
  return [label, bare, signed, room > 5 ? `${signed.slice(0, room)}…` : LOOK_SIGNS[look]];
}

// Keeps a box's middle, where its text goes, within the plot.
function cropped(box) {
  const x = Math.max(box.x, view.gutter - 6);
  return { ...box, x, width: Math.min(box.x + box.width, view.width + 6) - x };
}

function paintSpan(pen, span, box) {
  pen.globalAlpha = view.lit && !view.lit.has(span) ? 0.22 : 1;
  const secondChunk = chunkOfStage.get(data.stage[span]) % 2 === 1;
  const ink = paintLook(pen, box, data.look[span], data.fate[span], secondChunk);
  if (box.width >= 8) write(pen, box, textsOf(span, box.width), ink);
}

function paintLane(pen, lane, computes) {
  let lastPixel = -1;
  let blur = null; // operations that never start, too small to tell apart, as one box
  for (const span of spansBetween(lane, timeAt(view.gutter - 3), timeAt(view.width))) {
    if (isCompute(span) !== computes || !isDrawn(span)) continue;
    if (computes && isSchedule && data.left[span] === data.right[span]) continue;
    const [left, right] = [xOf(data.left[span]), xOf(data.right[span])];
    const plain = !view.lit?.has(span) && data.fate[span] !== HANGS;
    if (plain && data.fate[span] === NEVER_STARTS && right - left < 3) {
      blur ??= cropped(boxOf(span));
      blur.width = right - blur.x;
    } else if (!plain || Math.round(right) !== lastPixel || right - left > 1) {
      lastPixel = Math.round(right);
      const box = cropped(boxOf(span));
      paintSpan(pen, span, box.width > 4 ? { ...box, width: box.width - 1 } : box);
    }
  }
  pen.globalAlpha = 0.5;
  if (blur) fillBox(pen, blur, "line");
  pen.globalAlpha = 1;
}

function paintArrow(pen, [x1, y1], [x2, y2], bend, head) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1;
  const viaX = (x1 + x2) / 2 + (bend * (y2 - y1)) / length;
  const viaY = (y1 + y2) / 2 - (bend * (x2 - x1)) / length;
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.quadraticCurveTo(viaX, viaY, x2, y2);
  pen.stroke();
  const angle = Math.atan2(y2 - viaY, x2 - viaX);
  pen.beginPath();
  pen.moveTo(x2, y2);
  for (const turn of [-0.45, 0.45]) {
    pen.lineTo(x2 - head * Math.cos(angle + turn), y2 - head * Math.sin(angle + turn));
  }
  pen.fill();
}

function paintMessage(pen, [send, receive]) {
  const [from, to] = [lanes[data.lane[send]], lanes[data.lane[receive]]];
  const inset = view.rows === "streams" ? 0 : Math.sign(to.top - from.top) * from.height * 0.2;
  const start = [xOf(data.left[send]), yOf(from) + from.height / 2 + inset];
  const end = [xOf(data.right[receive]), yOf(to) + to.height / 2 - inset];
  paintArrow(pen, start, end, 0, view.rows === "dense" ? 3.5 : 5.5);
}

const arrives = ([send, receive]) => data.fate[send] !== NEVER_STARTS && data.fate[receive] === FINISHES;

function crossesScreen([send, receive]) {
  if (data.left[send] > view.to || data.right[receive] < view.from) return false;
  const [a, b] = [yOf(lanes[data.lane[send]]), yOf(lanes[data.lane[receive]])];
  return Math.max(a, b) > 0 && Math.min(a, b) < view.height;
}

// Returns how many arrows were left out because they would hide the rest.
function paintMessages(pen) {
  const wanted = (message) => !view.lit || message.some((span) => view.lit.has(span));
  const all = view.arrows ? data.messages : [];
  const shown = all.filter((message) => crossesScreen(message) && arrives(message) && wanted(message));
  pen.strokeStyle = pen.fillStyle = colour("arrow");
  pen.lineWidth = 1;
  pen.globalAlpha = 0.65;
  if (shown.length <= MOST_ARROWS) for (const message of shown) paintMessage(pen, message);
  pen.globalAlpha = 1;
  pen.strokeStyle = pen.fillStyle = colour("accent");
  pen.lineWidth = 2;
  for (const message of messagesBySpan.get(view.hovered) ?? []) {
    if (arrives(message)) paintMessage(pen, message);
  }
  return shown.length <= MOST_ARROWS ? 0 : shown.length;
}

// The part of a span that a fault's arrows point at: for one that hangs, its place in the queue.
function targetOf(span) {
  const box = boxOf(span);
  if (data.fate[span] !== HANGS) return box;
  const x = xOf(data.right[span] - data.slot);
  return { ...box, x, width: box.x + box.width - x };
}

// Where an arrow between two boxes touches the first.
function edgeOf(box, other, below) {
  const lean = Math.sign(other.x - box.x || other.y - box.y) * box.width * 0.2;
  return [box.x + box.width / 2 + lean, below ? box.y + box.height : box.y];
}

function paintFault(pen) {
  const { steps, closed } = view.fault;
  const boxes = steps.map((step) => targetOf(step.span));
  for (const step of steps) outline(pen, cropped(boxOf(step.span)), "fault", 2);
  pen.fillStyle = colour("fault");
  boxes.slice(0, closed ? undefined : -1).forEach((box, n) => {
    const next = boxes[(n + 1) % boxes.length];
    if (next.x === box.x && next.y === box.y) return;
    if (next.y !== box.y) {
      const [from, to] = [edgeOf(box, next, next.y > box.y), edgeOf(next, box, next.y < box.y)];
      return paintArrow(pen, from, to, 4, 10);
    }
    // Along one row, an arrow arches away from the fault's other rows.
    const below = boxes.every((other) => other.y <= box.y);
    const bend = Math.sign(next.x - box.x) * (below ? -26 : 26);
    paintArrow(pen, edgeOf(box, next, below), edgeOf(next, box, below), bend, 10);
  });
  const badges = new Map();
  for (const step of steps) badges.set(step.span, [...(badges.get(step.span) ?? []), step.number]);
  for (const [span, numbers] of badges) {
    const [box, text] = [targetOf(span), numbers.join(",")];
    const width = Math.max(16, pen.measureText(text).width + 8);
    const badge = { x: box.x - width / 2 + 2, y: box.y - 10, width, height: 16 };
    pen.fillStyle = colour("fault");
    pen.beginPath();
    pen.roundRect(badge.x, badge.y, width, 16, 8);
    pen.fill();
    write(pen, badge, [text], "card");
  }
}

function paintAxis(pen) {
  fillBox(pen, { x: 0, y: 0, width: view.width, height: AXIS }, "card");
  fillBox(pen, { x: 0, y: AXIS - 1, width: view.width, height: 1 }, "line");
  const rough = ((view.to - view.from) * 90) / plotWidth();
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((times) => times * power >= rough) ?? 10);
  const first = Math.ceil(view.from / step);
  for (let n = 0; n < 100 && (first + n) * step <= Math.min(view.to, data.stop); n++) {
    const time = (first + n) * step;
    fillBox(pen, { x: xOf(time), y: AXIS - 5, width: 1, height: 5 }, "quiet");
    pen.fillText(number(time), xOf(time), 11);
  }
  pen.textAlign = "left";
  pen.fillStyle = colour("quiet");
  pen.fillText("time", 8, 11);
  if (hangs && view.to > data.stop) {
    pen.fillStyle = colour("fault");
    const x = Math.max(xOf(data.stop), view.gutter) + 28;
    pen.fillText(`hangs at time ${number(data.stop)}`, x, 11);
  }
}

function paintGutter(pen) {
  pen.textAlign = "left";
  let free = -Infinity;
  for (const band of bands.filter(isOnScreen)) {
    const middle = yOf(band) + band.firstRow / 2 + 0.5;
    if (middle < free || (band.height < 12 && band.rank % 2)) continue;
    pen.fillStyle = colour("ink");
    pen.fillText(`rank ${band.rank}`, 8, middle);
    free = middle + 11;
  }
  if (view.rows !== "streams") return;
  pen.textAlign = "right";
  pen.fillStyle = colour("quiet");
  for (const lane of lanes.filter(isOnScreen)) {
    const name = lane.stream.length > 18 ? `${lane.stream.slice(0, 17)}…` : lane.stream;
    pen.fillText(name, view.gutter - 10, yOf(lane) + lane.height / 2 + 0.5);
  }
}

function gutterWidth() {
  const longest = lanes.reduce((most, lane) => Math.max(most, lane.stream.length), 0);
  const streams = view.rows === "streams" ? Math.min(longest, 18) + 1 : 0;
  return Math.ceil((`rank ${lanes.at(-1).rank}`.length + streams) * LETTER_WIDTH) + 20;
}

function paintTimeline(canvas) {
  const pen = penOf(canvas, view.width, view.height);
  bands.forEach((band, n) => {
    const box = { x: 0, y: yOf(band), width: view.width, height: band.height };
    if (n % 2 && isOnScreen(band)) fillBox(pen, box, "band");
  });
  pen.save();
  pen.beginPath();
  pen.rect(view.gutter - 4, AXIS, view.width, view.height);
  pen.clip();
  if (hangs) {
    const x = Math.max(xOf(data.stop), 0);
    pen.globalAlpha = 0.4;
    fillBox(pen, { x, y: 0, width: view.width, height: view.height }, "fault-wash");
    pen.globalAlpha = 1;
    fillBox(pen, { x: x - 1, y: 0, width: 1, height: view.height }, "fault");
  }
  // A stream's instant transfers go over its compute. Where streams share a row, compute is on top.
  for (const computes of view.rows === "streams" ? [true, false] : [false, true]) {
    const holding = lanes.filter((lane) => (computes ? lane.computes : lane.communicates));
    for (const lane of holding.filter(isOnScreen)) paintLane(pen, lane, computes);
  }
  const arrowsLeftOut = paintMessages(pen);
  if (view.hovered >= 0) outline(pen, cropped(boxOf(view.hovered)), "ink", 2);
  if (view.fault) paintFault(pen);
  pen.restore();
  paintGutter(pen);
  pen.textAlign = "center";
  paintAxis(pen);
  return arrowsLeftOut;
}

// How many ranks compute at each moment of the whole step, in a fixed number of buckets.
const busy = new Float64Array(400);
data.left.forEach((left, span) => {
  if (!isCompute(span) || data.fate[span] !== FINISHES) return;
  const [from, to] = [left, data.right[span]].map((time) => (time / data.extent) * busy.length);
  for (let n = Math.floor(from); n < to; n++) busy[n] += Math.min(to, n + 1) - Math.max(from, n);
});

function paintOverview(canvas) {
  const height = 26;
  const pen = penOf(canvas, view.width, height);
  const across = (time) => view.gutter + 1 + (time / data.extent) * plotWidth();
  fillBox(pen, { x: across(0), y: 0, width: plotWidth(), height }, "band");
  const most = Math.max(...busy, 1);
  busy.forEach((count, n) => {
    const [width, tall] = [plotWidth() / busy.length, (count / most) * (height - 4)];
    fillBox(pen, { x: across(0) + n * width, y: height - tall, width: width + 0.6, height: tall }, "line");
  });
  const x = across(view.from);
  outline(pen, { x, y: 0.5, width: Math.max(across(view.to) - x, 4), height: height - 1 }, "accent", 2);
  pen.textAlign = "left";
  pen.fillStyle = colour("quiet");
  pen.fillText("busy", 9, height / 2);
}

function paintLegend() {
  for (const canvas of document.querySelectorAll("canvas[data-look]")) {
    const look = canvas.dataset.look;
    const box = { x: 0, y: 0, width: 26, height: 18 };
    const pen = penOf(canvas, box.width, box.height);
    const fate = { hangs: HANGS, never: NEVER_STARTS }[look] ?? FINISHES;
    const ink = paintLook(pen, box, look === "chunk" ? "F" : look, fate, look === "chunk");
    write(pen, box, [look in LOOK_COLOURS ? look : (LOOK_SIGNS[look] ?? "")], ink);
  }
}
