// Handles pointer and keyboard input on the timeline's chart. The handlers change `view`, the page's state in
// page.js. The chart has one lane for each lock, and the keyboard's cursor moves between the items (holds,
// waits and findings) of those lanes.

/** A pointer that moves more pixels than this with its button down is dragging, not clicking. */
const DRAG_THRESHOLD = 4;

/** Returns a pointer event's [x, y] in the chart's coordinates, which include the scrolled distance. */
function pointOf({ clientX, clientY }) {
  const { left, top } = canvas.getBoundingClientRect();
  return [clientX - left, clientY - top + scroller.scrollTop];
}

function click(x, y) {
  const { lane, items } = itemsAt(view, x, y);
  if (items[0]?.finding) toggleFinding(items[0].finding);
  // The lanes' names are to the left of the viewport.
  else if (lane && (x < view.viewport.left || items.some((item) => lane.isFolded(item)))) toggleRows(lane);
}

on(canvas, "pointerdown", (event) => {
  const [x] = pointOf(event);
  Object.assign(view, { pointer: event, cursor: null, drag: { position: view.viewport.positionAt(x), x, moved: false } });
  canvas.setPointerCapture(event.pointerId);
});
on(canvas, "pointermove", (event) => {
  const [[x], { drag }] = [pointOf(event), view];
  Object.assign(view, { pointer: event, cursor: null });
  if (drag && Math.abs(x - drag.x) > DRAG_THRESHOLD) drag.moved = true;
  if (drag?.moved) view.viewport.move(drag.position, x);
});
on(canvas, "pointerup", (event) => {
  if (view.drag && !view.drag.moved) click(...pointOf(event));
});
on(canvas, "lostpointercapture", () => (view.drag = null));
on(canvas, "pointerleave", (event) => {
  // A touch ends with this event straight after the tap, and its tooltip should stay open.
  if (event.pointerType !== "touch") view.pointer = null;
});
on(canvas, "dblclick", (event) => view.viewport.zoom(1 / 4, pointOf(event)[0]));
on(canvas, "wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  view.viewport.zoom(Math.exp(event.deltaY / 200), pointOf(event)[0]);
});

/** Puts the cursor on the item, if there is one, and brings it into view. */
function moveCursor(item) {
  if (!item) return;
  if (item.lane.isFolded(item)) toggleRows(item.lane);
  Object.assign(view, { cursor: item, pointer: null });
  view.viewport.reveal(item);
  const top = item.lane.topOf(item);
  const minScroll = top + ROW_HEIGHT.hold - scroller.clientHeight;
  const maxScroll = top - AXIS_HEIGHT - ROW_HEIGHT.finding;
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, minScroll), maxScroll);
}

/** Moves the cursor to the lane above (-1) or below (1), onto the last item that starts no later than the current one. */
function moveToLane(direction) {
  const items = view.lanes[view.lanes.indexOf(view.cursor.lane) + direction]?.items ?? [];
  moveCursor(items.findLast((item) => item.first.step <= view.cursor.first.step) ?? items[0]);
}

function moveInLane(direction) {
  const { items } = view.cursor.lane;
  moveCursor(items[items.indexOf(view.cursor) + direction]);
}

const zoomAtCursor = (factor) => view.viewport.zoom(factor, view.viewport.xOf(view.cursor.first));

const KEYS = {
  ArrowUp: () => moveToLane(-1),
  ArrowDown: () => moveToLane(1),
  ArrowLeft: () => moveInLane(-1),
  ArrowRight: () => moveInLane(1),
  Home: () => moveCursor(view.cursor.lane.items[0]),
  End: () => moveCursor(view.cursor.lane.items.at(-1)),
  Enter: () => (view.cursor.finding ? toggleFinding(view.cursor.finding) : toggleRows(view.cursor.lane)),
  "+": () => zoomAtCursor(1 / 2),
  "=": () => zoomAtCursor(1 / 2),
  "-": () => zoomAtCursor(2),
  0: () => view.viewport.fit(),
};

/** The cursor starts at the chosen finding, or else at the start of the first lane. */
const startCursor = () => moveCursor([...view.marked].find((item) => view.lanes.includes(item.lane)) ?? view.lanes[0]?.items[0]);

on(canvas, "keydown", (event) => {
  if (!Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (view.cursor) KEYS[event.key]();
  else startCursor();
});
on(canvas, "focus", () => canvas.matches(":focus-visible") && startCursor());
on(canvas, "blur", () => Object.assign(view, { cursor: null, pointer: null }));
on(document, "keydown", (event) => event.key === "Escape" && chooseFinding(null));
