// Builds the tooltip for the item (a hold, wait, finding or other event) under the pointer or the keyboard's
// cursor. A description is an array of lines, of which the first is the heading.

/** How many of several items in one place are described. */
const MAX_DESCRIBED = 4;

/** Distances in pixels: from the point to the tooltip, and the least from the tooltip to a side of the window. */
const TOOLTIP_GAP = { below: 18, above: 14, right: 12, side: 8 };

/** Describes one item. `isNear` selects the renewals and re-entries that get a line of their own. */
function describe(item, isNear = () => false) {
  if (item.type === "finding") {
    const { kind, severity, node, text, remedy } = item.finding;
    return [joined(kind, severity === "hint" && "hint", node), text, remedy];
  }
  if (item.type === "mark") return [joined(item.first.kind, item.lane.place), item.first.text];

  const { events, first, last, lane } = item;
  const shown = [...new Set([first, ...events.filter(isNear).slice(0, 2), events.at(-1)])];
  const verb = item.type === "hold" ? "Held" : "Waited";
  const length = `${verb} for ${duration((last?.at ?? lane.end) - first.at)}`;
  const heading = joined(
    item.startKnown ? length : `${verb} since a time that the history does not have`,
    !last && "not over",
    events.length > shown.length && plural(events.length - shown.length, "more event"),
    lane.place,
  );
  return [heading, ...shown.map((event) => event.text)];
}

/** Describes items that overlap. The heading gives their number, since the chart shows them as one. */
function describeSeveral(items, advice) {
  const noun = { hold: "hold", wait: "waiter", mark: "event", finding: "finding" }[items[0].type];
  const lines = items.slice(0, MAX_DESCRIBED).map((item) => item.finding?.text ?? item.first.text);
  const rest = items.length - lines.length;
  return [`${plural(items.length, noun)} here. ${advice}`, ...lines, ...(rest ? [`And ${rest.toLocaleString("en")} more.`] : [])];
}

/** Returns the lane at `y`, counted from the top of the chart, and its items that are at or near the point. */
function itemsAt({ lanes, viewport }, x, y) {
  const lane = lanes.find(({ top, height }) => y >= top && y < top + height);
  if (!lane || x < viewport.left) return { lane, items: [] };
  const row = lane.items.filter((item) => y >= lane.topOf(item) && y < lane.topOf(item) + ROW_HEIGHT[item.type]);
  const within = (margin) => row.filter((item) => viewport.xOf(item.first) - margin <= x && x <= viewport.xOf(item.last) + margin);
  const exact = within(0.5);
  return { lane, items: exact.length ? exact : within(2 * MIN_WIDTH) };
}

function describePoint(view, x, y) {
  const { lane, items } = itemsAt(view, x, y);
  if (!items.length) return lane && x < view.viewport.left ? [lane.title] : [];
  if (lane.isFolded(items[0])) return describeSeveral(items, "Click to give each a row.");
  if (items.length > 1) return describeSeveral(items, items[0].finding ? "The list below has each." : "Zoom in to see each.");
  return describe(items[0], (event) => Math.abs(view.viewport.xOf(event) - x) <= 2 * MIN_WIDTH);
}

/** Puts the lines in the tooltip `box`, and places it below a point of the window, or above if there is no room. */
function showDetails(box, lines, x, y) {
  const text = lines.join("\n");
  // A screen reader reads the box aloud whenever its text is set.
  if (box.textContent !== text) box.textContent = text;
  const { below, above, right, side } = TOOLTIP_GAP;
  const fitsBelow = y + below + box.offsetHeight <= innerHeight;
  box.style.left = `${Math.max(side, Math.min(x + right, innerWidth - box.offsetWidth - side))}px`;
  box.style.top = `${Math.max(0, fitsBelow ? y + below : y - above - box.offsetHeight)}px`;
}
