// Pairs events into spans, packs each lock's spans into rows, and draws the part that is in view.

const GUTTER = 190;
const MARGIN = 18;
const AXIS = 26;
const LANE_TOP = 14;
const LANE_BOTTOM = 8;
const ROW = { hold: 22, wait: 11 };
// A crowd of readers or waiters shares the last row, so that one lock cannot fill the page.
const MAX_ROWS = 12;
const FONT = "12px system-ui, sans-serif";
const [INK, FAINT, LINE, BAND, ALARM] = ["#1d2330", "#5b6474", "#e4e7ed", "#f8f9fb", "#d3222a"];
const PALETTE = ["#4e79a7", "#3f9b6d", "#c77c1e", "#8a63b8", "#2b97a6", "#b5608d", "#7d8a2e", "#8c6d55"];

const BEGINS = new Set(["acquired", "restored"]);
const CUTS = new Set(["expired", "removed", "overwritten", "lost"]);
const TICKS = new Set(["renewed", "re-entered", "exited"]);

const element = (id) => document.getElementById(id);
const [scroller, canvas, details] = ["scroller", "chart", "details"].map(element);
const context = canvas.getContext("2d");
const nodes = JSON.parse(element("data").textContent);

const colours = new Map();
function colourOf(owner) {
  if (!colours.has(owner)) colours.set(owner, PALETTE[colours.size % PALETTE.length]);
  return colours.get(owner);
}

const threadOf = (event) => event.owner.replace(/:write$/, "") || event.client;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const duration = (ms) => (ms < 1000 ? `${ms}ms` : `${ms / 1000}s`);

function labelOf({ owner, client }) {
  const short = owner.replace(/^([0-9a-f]{8})[0-9a-f-]{28}:/, "$1…:");
  return !client || client.startsWith("connection ") || client === owner ? short || client : `${client} · ${short}`;
}

class Lane {
  constructor(title) {
    Object.assign(this, { title, spans: [], refusals: [], findings: [], words: new Set([title.toLowerCase()]) });
    this.open = { hold: new Map(), wait: new Map() };
  }

  add(event, start) {
    this.words.add(`${event.owner} ${event.client}`.toLowerCase());
    if (event.kind === "refused") this.refusals.push(event);
    else if (event.kind === "waiting") this.begin("wait", threadOf(event), event, event.at).events.push(event);
    else if (event.kind === "stopped-waiting") this.finish("wait", threadOf(event), event);
    else {
      if (BEGINS.has(event.kind)) this.finish("wait", threadOf(event), event);
      // A hold may have begun among the events that were dropped.
      const from = BEGINS.has(event.kind) ? event.at : start;
      const hold = this.open.hold.get(event.owner) ?? this.begin("hold", event.owner, event, from);
      if (BEGINS.has(event.kind) || TICKS.has(event.kind)) hold.events.push(event);
      else this.finish("hold", event.owner, event);
    }
  }

  begin(type, name, event, from) {
    const span = { type, from, to: null, label: labelOf(event), colour: colourOf(threadOf(event)), events: [] };
    this.spans.push(span);
    this.open[type].set(name, span);
    return span;
  }

  finish(type, name, event) {
    const span = this.open[type].get(name);
    if (!span) return;
    Object.assign(span, { to: event.at, cut: CUTS.has(event.kind) }).events.push(event);
    this.open[type].delete(name);
  }

  // Gives each span the first row of its type that is free.
  pack(end) {
    const rows = { hold: [0], wait: [] };
    for (const span of this.spans) {
      span.unfinished = span.to === null;
      span.to ??= end;
      const ends = rows[span.type];
      const free = ends.findIndex((to) => to <= span.from);
      span.row = free >= 0 ? free : Math.min(ends.length, MAX_ROWS - 1);
      ends[span.row] = Math.max(span.to, ends[span.row] ?? 0);
    }
    const waitsTop = LANE_TOP + rows.hold.length * ROW.hold;
    for (const span of this.spans) span.y = (span.type === "hold" ? LANE_TOP : waitsTop) + span.row * ROW[span.type];
    this.refusalsY = waitsTop + ROW.wait / 2;
    this.height = waitsTop + Math.max(rows.wait.length, this.refusals.length ? 1 : 0) * ROW.wait + LANE_BOTTOM;
  }
}

function lanesOf(node, index) {
  const lanes = new Map();
  const laneOf = ({ db, key }) => {
    const title = [key, db ? `db ${db}` : "", nodes.length > 1 ? `node ${index + 1}` : ""].filter(Boolean).join(" · ");
    if (!lanes.has(`${db} ${key}`)) lanes.set(`${db} ${key}`, new Lane(title));
    return lanes.get(`${db} ${key}`);
  };
  for (const event of node.events) laneOf(event).add(event, node.events[0].at);
  for (const finding of node.findings.filter((it) => it.key !== null)) (finding.lane = laneOf(finding)).findings.push(finding);
  for (const lane of lanes.values()) lane.pack(node.end);
  return [...lanes.values()];
}

const collator = new Intl.Collator("en", { numeric: true });
const allLanes = nodes.flatMap(lanesOf).sort((a, b) => collator.compare(a.title, b.title));
const findings = nodes.flatMap((node) => node.findings);
const times = nodes.flatMap((node) => [node.events[0], node.events.at(-1), ...node.findings]).filter(Boolean).map((it) => it.at);
const first = times.length ? Math.min(...times) : 0;
const last = Math.max(first + 1, ...times);
const whole = { from: first - (last - first) / 100, to: last + (last - first) / 100 };
let [lanes, view, drag, drawing] = [allLanes, whole, null, false];

const plotWidth = () => scroller.clientWidth - GUTTER - MARGIN;
const xOf = (ms, width) => GUTTER + ((ms - view.from) / (view.to - view.from)) * width;
const timeOf = (x) => view.from + ((x - GUTTER) / plotWidth()) * (view.to - view.from);

function write(text, x, y, room, colour, align = "left") {
  const width = context.measureText(text).width;
  const shown = width <= room ? text : `${text.slice(0, Math.max(0, Math.floor((text.length * room) / width) - 2))}…`;
  Object.assign(context, { fillStyle: colour, textAlign: align }).fillText(shown, x, y, room);
}

function box(colour, x, y, width, height) {
  context.fillStyle = colour;
  context.fillRect(x, y, width, height);
}

function gridTimes(width) {
  const rough = Math.max(1, ((view.to - view.from) * 110) / width);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => it >= rough);
  const grid = [];
  for (let ms = Math.max(0, Math.ceil(view.from / step) * step); ms <= view.to; ms += step) grid.push(ms);
  return grid;
}

function drawSpan(span, top, width) {
  const left = Math.max(xOf(span.from, width), GUTTER - 5);
  const length = Math.max(Math.min(xOf(span.to, width), GUTTER + width + MARGIN) - left, 2);
  const y = top + span.y;
  if (span.type === "wait") {
    for (let x = 0; x < length; x += 7) box(span.colour, left + x, y + 4, Math.min(5, length - x), 2);
    return;
  }
  box(span.colour, left, y, length > 4 ? length - 1 : length, ROW.hold - 3);
  const ticks = new Set(span.events.filter((it) => TICKS.has(it.kind)).map((it) => Math.round(xOf(it.at, width))));
  for (const x of ticks) box("#fff", x - 1, y + ROW.hold - 7, 2, 4);
  if (span.cut) box(ALARM, xOf(span.to, width) - 4, y - 2, 4, ROW.hold + 1);
  if (length > 36) write(span.label, Math.max(left, GUTTER) + 6, y + 9, length - 14, "#fff");
}

function drawLane(lane, top, width) {
  const inView = (from, to = from) => to >= view.from && from <= view.to;
  for (const span of lane.spans) if (inView(span.from, span.to)) drawSpan(span, top, width);
  const mark = (glyph, items, y, colour) => {
    const places = new Set(items.filter((it) => inView(it.at)).map((it) => Math.round(xOf(it.at, width))));
    for (const x of places) write(glyph, x, top + y, 20, colour, "center");
  };
  mark("×", lane.refusals, lane.refusalsY, INK);
  mark("▼", lane.findings, LANE_TOP - 7, ALARM);
}

function draw() {
  const [full, height, width] = [scroller.clientWidth, scroller.clientHeight, plotWidth()];
  Object.assign(canvas, { width: full * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${full}px`, height: `${height}px` });
  Object.assign(context, { font: FONT, textBaseline: "middle" }).scale(devicePixelRatio, devicePixelRatio);
  const grid = gridTimes(width);
  lanes.forEach((lane, index) => {
    const top = lane.top - scroller.scrollTop;
    if (top > height || top + lane.height < 0) return;
    const paper = index % 2 ? BAND : "#fff";
    box(paper, 0, top, full, lane.height);
    for (const ms of grid) box(LINE, Math.round(xOf(ms, width)), top, 1, lane.height);
    drawLane(lane, top, width);
    box(paper, 0, top, GUTTER - 5, lane.height);
    write(lane.title, 16, top + LANE_TOP + 9, GUTTER - 30, INK);
  });
  box("#fff", 0, 0, full, AXIS);
  box(LINE, 0, AXIS - 1, full, 1);
  for (const ms of grid) write(`${ms / 1000}s`, xOf(ms, width), AXIS / 2, 100, FAINT, "center");
  if (!lanes.length) write(allLanes.length ? "Nothing matches." : "No lock was used.", 16, AXIS + 24, full, FAINT);
}

function redraw() {
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    draw();
  });
}

function layOut() {
  const wanted = element("filter").value.trim().toLowerCase();
  lanes = allLanes.filter((lane) => [...lane.words].some((words) => words.includes(wanted)));
  const bottom = lanes.reduce((top, lane) => (lane.top = top) + lane.height, AXIS);
  element("spacer").style.height = `${Math.max(0, bottom - scroller.clientHeight)}px`;
  draw();
}

function show(from, length) {
  const span = Math.min(Math.max(length, 2), whole.to - whole.from);
  const start = Math.min(Math.max(from, whole.from), whole.to - span);
  view = { from: start, to: start + span };
  redraw();
}

function zoom(factor, around = (view.from + view.to) / 2) {
  const length = Math.max((view.to - view.from) * factor, 2);
  show(around - ((around - view.from) * length) / (view.to - view.from), length);
}

function describe(span, near) {
  const middle = span.events.slice(1, -1);
  const closest = middle.filter((event) => near(event.at)).slice(0, 2);
  const shown = [...new Set([span.events[0], ...closest, span.events.at(-1)])];
  const verb = span.type === "hold" ? "Held" : "Waited";
  const hidden = span.events.length - shown.length;
  const length = `${verb} for ${duration(span.to - span.from)}${span.unfinished ? ", and not over" : ""}`;
  return [`${length}${hidden ? `, with ${plural(hidden, "more event")}` : ""}.`, ...shown.map((it) => it.text)];
}

function linesAt(x, pageY) {
  const lane = lanes.find((it) => pageY >= it.top && pageY < it.top + it.height);
  if (!lane) return [];
  if (x < GUTTER - 5) return [lane.title];
  const [y, early, late] = [pageY - lane.top, timeOf(x - 5), timeOf(x + 5)];
  const near = (from, to = from) => to >= early && from <= late;
  if (y < LANE_TOP) return lane.findings.filter((it) => near(it.at)).map((it) => `${it.kind}: ${it.text}`);
  const refusals = Math.abs(y - lane.refusalsY) < ROW.wait / 2 ? lane.refusals.filter((it) => near(it.at)) : [];
  const spans = lane.spans.filter((it) => y >= it.y && y < it.y + ROW[it.type] && near(it.from, it.to));
  const span = spans.find((it) => it.from <= timeOf(x) && timeOf(x) <= it.to) ?? spans[0];
  return [...refusals.slice(0, 3).map((it) => it.text), ...(span ? describe(span, near) : [])];
}

canvas.addEventListener("pointermove", (event) => {
  if (drag) show(view.from + drag.at - timeOf(event.offsetX), view.to - view.from);
  const lines = drag || event.offsetY < AXIS ? [] : linesAt(event.offsetX, event.offsetY + scroller.scrollTop);
  details.hidden = !lines.length;
  details.textContent = lines.slice(0, 8).join("\n");
  details.style.left = "0";
  details.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - details.offsetWidth - 8))}px`;
  details.style.top = `${Math.min(event.clientY + 16, innerHeight - details.offsetHeight - 8)}px`;
});
canvas.addEventListener("pointerleave", () => (details.hidden = true));
canvas.addEventListener("pointerdown", (event) => {
  drag = { at: timeOf(event.offsetX) };
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("lostpointercapture", () => (drag = null));
canvas.addEventListener("dblclick", (event) => zoom(1 / 4, timeOf(event.offsetX)));
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(Math.exp(event.deltaY / 200), timeOf(event.offsetX));
});
element("zoom-in").addEventListener("click", () => zoom(1 / 2));
element("zoom-out").addEventListener("click", () => zoom(2));
element("zoom-fit").addEventListener("click", () => show(whole.from, Infinity));
element("filter").addEventListener("input", layOut);
scroller.addEventListener("scroll", redraw);

for (const finding of findings) {
  const [item, button, kind] = ["li", "button", "b"].map((tag) => document.createElement(tag));
  kind.textContent = finding.kind;
  button.append(kind, finding.text);
  button.addEventListener("click", () => {
    element("filter").value = "";
    layOut();
    const length = Math.min(view.to - view.from, (whole.to - whole.from) / 4);
    show(finding.at - length / 2, length);
    if (finding.lane) scroller.scrollTop = finding.lane.top - AXIS;
  });
  item.append(button);
  element("findings").append(item);
}

const total = (count) => nodes.reduce((sum, node) => sum + count(node), 0);
const dropped = total((node) => node.dropped);
element("summary").textContent = [
  plural(allLanes.length, "lock"),
  plural(total((node) => node.events.length), "event") + (dropped ? ` (${plural(dropped, "earlier one")} dropped)` : ""),
  plural(findings.length, "finding"),
].join(" · ");
new ResizeObserver(layOut).observe(scroller);
