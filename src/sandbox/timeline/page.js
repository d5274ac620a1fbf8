// The timeline page's state (`view`), its list of findings, and the controls above the chart. The chart has
// one lane for each lock (lanes.js), and shows one period at a time, which is the time between two resets of
// the sandbox (periods.js).

const element = (id) => document.getElementById(id);
const [scroller, canvas] = [element("scroller"), element("chart")];
const records = JSON.parse(element("data").textContent);
const periods = periodsOf(records);
const findings = periods.flatMap((period) => period.findings);
const chart = new Chart(canvas, records);

const view = {
  viewport: null,
  /** The lanes that pass the filter, from top to bottom. */
  lanes: [],
  /** The finding that was chosen, or null. */
  finding: null,
  /** The holds, waits and markers that the chosen finding is about. */
  marked: new Set(),
  /** The hold, wait or marker that is selected with the keyboard, or null. */
  cursor: null,
  /** The latest pointer event, while the pointer is over the chart. */
  pointer: null,
  /** During a drag: the `position` on the scale where it began, its first `x`, and whether the pointer has `moved`. */
  drag: null,
};

// Drawing

function draw() {
  const { viewport, pointer, cursor, drag } = view;
  chart.draw(view, scroller);

  // The tooltip is rebuilt at each drawing, since scrolling and zooming move items under a pointer that is
  // not moving.
  const { left, top } = canvas.getBoundingClientRect();
  if (cursor) {
    const y = cursor.lane.topOf(cursor) + ROW_HEIGHT[cursor.type] / 2 - scroller.scrollTop;
    const lines = y >= AXIS_HEIGHT && y <= scroller.clientHeight ? describe(cursor) : [];
    showDetails(element("details"), lines, left + viewport.xOf(cursor.first), top + y);
  } else if (pointer && !drag?.moved && pointer.clientY - top >= AXIS_HEIGHT) {
    showDetails(element("details"), describePoint(view, ...pointOf(pointer)), pointer.clientX, pointer.clientY);
  } else {
    element("details").textContent = "";
  }
}

let pendingFrame = 0;
function drawSoon() {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(draw);
}

/** Filters and positions the lanes. The chosen finding's lanes come first, so that they are in view together. */
function layOut() {
  const wanted = element("filter").value.trim().toLowerCase();
  const involved = new Set([...view.marked].map((item) => item.lane));
  const lanes = view.viewport.period.lanes.filter((lane) => lane.matches(wanted));
  view.lanes = lanes.sort((a, b) => involved.has(b) - involved.has(a));
  if (!lanes.includes(view.cursor?.lane)) view.cursor = null;

  const bottom = lanes.reduce((top, lane) => lane.layOut(top), AXIS_HEIGHT);
  element("spacer").style.height = `${Math.max(0, bottom - scroller.clientHeight)}px`;
  const width = scroller.clientWidth;
  Object.assign(view.viewport, { left: Math.round(Math.min(200, width * 0.33)), right: width - MARGIN });
  drawSoon();
}

// Choosing what to see

function showPeriod(period, scale = period.bestScale) {
  view.viewport = new Viewport(period, scale);
  element("period").selectedIndex = periods.indexOf(period);
  element("scale").value = scale;

  const total = (count) => period.records.reduce((sum, record) => sum + count(record), 0);
  const dropped = total((record) => record.dropped);
  const hints = findings.filter((finding) => finding.severity === "hint").length;
  element("summary").textContent = joined(
    plural(period.lanes.length, "lock"),
    plural(total((record) => record.events.length), "event") + (dropped ? ` (${plural(dropped, "earlier one")} dropped)` : ""),
    plural(findings.length - hints, "finding"),
    hints > 0 && plural(hints, "hint"),
  );
  layOut();
}

/** Highlights the holds and waits that a finding is about and zooms to them. Null clears the highlight. */
function chooseFinding(finding) {
  const items = finding ? [finding.marker, ...finding.events.map((event) => event.item)].filter(Boolean) : [];
  view.finding?.button.setAttribute("aria-pressed", false);
  finding?.button.setAttribute("aria-pressed", true);
  Object.assign(view, { finding, marked: new Set(items), cursor: null });
  if (items.length) {
    if (finding.period !== view.viewport.period) showPeriod(finding.period);
    for (const item of items) item.lane.expanded ||= item.lane.isFolded(item);
    view.viewport.frame(items.flatMap((item) => [item.first, item.last]));
    element("filter").value = "";
    scroller.scrollTop = 0;
  }
  layOut();
}

const toggleFinding = (finding) => chooseFinding(finding === view.finding ? null : finding);

function toggleRows(lane) {
  lane.expanded = !lane.expanded;
  layOut();
}

/** Makes an element. Strings among the children become text, never markup. */
function create(tag, className, ...children) {
  const created = Object.assign(document.createElement(tag), { className });
  created.append(...children);
  return created;
}

for (const finding of findings.toSorted((a, b) => (a.severity === "hint") - (b.severity === "hint"))) {
  const { kind, severity, node, period, text, remedy } = finding;
  const place = joined(severity === "hint" && "hint", node, periods.length > 1 && period.title);
  const heading = create("span", "", create("b", severity, kind), create("small", "", place));
  finding.button = create("button", "", heading, create("span", "", text, create("small", "", remedy)));
  finding.button.setAttribute("aria-pressed", false);
  finding.button.addEventListener("click", () => toggleFinding(finding));
  element("findings").append(create("li", "", finding.button));
}

element("period").append(...periods.map((period) => create("option", "", period.title)));
element("period").hidden = periods.length === 1;

/** Adds an event listener that redraws the chart after `handle` has run. */
function on(target, type, handle = () => {}) {
  target.addEventListener(type, (event) => {
    handle(event);
    drawSoon();
  });
}

on(element("filter"), "input", layOut);
on(element("period"), "change", ({ target }) => {
  chooseFinding(null);
  showPeriod(periods[target.selectedIndex]);
});
on(element("scale"), "change", ({ target }) => {
  showPeriod(view.viewport.period, target.value);
  chooseFinding(view.finding);
});
on(element("zoom-in"), "click", () => view.viewport.zoom(1 / 2));
on(element("zoom-out"), "click", () => view.viewport.zoom(2));
on(element("zoom-fit"), "click", () => view.viewport.fit());
on(scroller, "scroll");
on(matchMedia("(prefers-color-scheme: dark)"), "change");
new ResizeObserver(layOut).observe(scroller);

showPeriod(periods.findLast((period) => period.lanes.length) ?? periods.at(-1));
