// Draws the timeline: a time axis, and one horizontal lane for each lock, with the lock's holds, waits and
// findings as items (see lanes.js). Only the lanes in view are drawn, on a canvas, so that the document does
// not grow with the number of events.

const AXIS_HEIGHT = 26;
const MARGIN = 16;
const FONT = "12px system-ui, sans-serif";
const SMALL_FONT = "11px system-ui, sans-serif";

/** The minimum width of a hold or a wait, in pixels. */
const MIN_WIDTH = 3;

class Chart {
  /** Each process's index in the palette, in order of first appearance. */
  #processes = new Map();
  #context;
  #theme;

  constructor(canvas, records) {
    this.#context = canvas.getContext("2d");
    for (const { process } of records.flatMap((record) => record.events)) {
      if (!this.#processes.has(process)) this.#processes.set(process, this.#processes.size);
    }
  }

  /** Draws `view`, the page's state from page.js, in an area of this size that is scrolled down by `scrollTop`. */
  draw(view, { clientWidth: width, clientHeight: height, scrollTop }) {
    const [context, { viewport }] = [this.#context, view];
    const { canvas } = context;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    Object.assign(context, { textBaseline: "middle", lineWidth: 2 }).scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const names = ["paper", "band", "line", "ink", "faint", "finding", "hint", "clients"];
    this.#theme = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    // `clients` is the palette: a list of colours, one for each process.
    this.#theme.clients = this.#theme.clients.trim().split(/\s+/);

    const ticks = viewport.ticks();
    const isInView = (top, size) => top + size >= scrollTop && top <= scrollTop + height;
    const lanes = view.lanes.filter((lane) => isInView(lane.top, lane.height));
    const firstIndex = view.lanes.indexOf(lanes[0]);

    context.save();
    context.translate(0, -scrollTop);
    lanes.forEach((lane, index) => {
      this.#box((firstIndex + index) % 2 ? this.#theme.band : this.#theme.paper, 0, lane.top, width, lane.height);
      for (const { x } of ticks) this.#box(this.#theme.line, Math.round(x), lane.top, 1, lane.height);
      this.#drawName(lane, viewport.left - MARGIN - 8);
    });
    context.beginPath();
    context.rect(viewport.left, scrollTop, width, height);
    context.clip();
    for (const lane of lanes) this.#drawItems(lane, view, isInView);
    this.#drawArrows(view);
    context.restore();

    this.#box(this.#theme.paper, 0, 0, width, AXIS_HEIGHT);
    this.#box(this.#theme.line, 0, AXIS_HEIGHT - 1, width, 1);
    for (const { x, ms } of ticks) {
      this.#write(seconds(ms), x, AXIS_HEIGHT / 2, { colour: this.#theme.faint, align: x > width - 40 ? "right" : "center" });
    }
    if (!view.lanes.length) {
      const text = viewport.period.lanes.length ? "Nothing matches." : "No lock was used.";
      this.#write(text, MARGIN, AXIS_HEIGHT + 24, { colour: this.#theme.faint });
    }
  }

  #drawName(lane, room) {
    const toggle = lane.extraRows > 0 && (lane.expanded ? "▾ fewer rows" : `▸ ${plural(lane.extraRows, "more row")}`);
    this.#write(lane.name, MARGIN, lane.top + 23, { room, keep: lane.distinctAt });
    [lane.place, toggle].filter(Boolean).forEach((note, index) => {
      this.#write(note, MARGIN, lane.top + 38 + index * 15, { room, colour: this.#theme.faint, font: SMALL_FONT });
    });
  }

  /** `marked` has the items that the chosen finding is about, and `cursor` is the item that the keyboard is on. */
  #drawItems(lane, { viewport, marked, cursor }, isInView) {
    // For each row, keyed by its top, the right edge of the last item that was drawn.
    const drawnUpTo = new Map();
    for (const item of lane.items) {
      const top = lane.topOf(item);
      const [start, end] = [viewport.xOf(item.first), viewport.xOf(item.last)];
      if (end < viewport.left || start > viewport.right + MARGIN || !isInView(top, ROW_HEIGHT[item.type])) continue;
      const left = Math.max(start, viewport.left - 2);
      const right = Math.max(Math.min(end, viewport.right + MARGIN), left + MIN_WIDTH);
      const box = { left, top, width: right - left, height: ROW_HEIGHT[item.type] - 3 };

      // Thousands of items can share a pixel. Only the first is drawn, unless a later one is highlighted, is
      // a lost hold or is a finding.
      const notable = marked.has(item) || item === cursor || HOLD_LOSSES.has(item.last?.kind) || item.finding;
      if (!notable && right < drawnUpTo.get(top) + 1) continue;
      drawnUpTo.set(top, right);

      this.#context.globalAlpha = marked.size && !marked.has(item) && item !== cursor ? 0.3 : 1;
      if (lane.isFolded(item)) this.#box(this.#theme.faint, left, top + 4, box.width, box.height - 6);
      else if (item.type === "hold") this.#drawHold(item, box, viewport);
      else if (item.type === "wait") this.#drawWait(item, box);
      else this.#drawSymbol(item, start, top + box.height / 2 + 1);
      if (item === cursor || (marked.has(item) && item.type === "hold")) this.#outline(item, box);
    }
    this.#context.globalAlpha = 1;
  }

  #drawHold(hold, { left, top, width, height }, viewport) {
    const colour = this.#colourOf(hold);
    // A gap of one pixel separates a hold from the next one.
    this.#box(colour, left, top, width > MIN_WIDTH + 1 ? width - 1 : width, height);
    // Three stripes before a hold show that it began before the history does.
    if (!hold.startKnown) for (const back of [4, 8, 12]) this.#box(colour, left - back, top, 2, height);
    const changes = hold.events.filter((event) => HOLD_CHANGES.has(event.kind));
    for (const x of new Set(changes.map((event) => Math.round(viewport.xOf(event))))) {
      this.#box("#fff", x - 1, top + height - 4, 2, 4);
    }
    if (HOLD_LOSSES.has(hold.last?.kind)) this.#box(this.#theme.finding, left + width - 4, top - 2, 4, height + 4);
    if (width > 50) this.#write(ownerLabel(hold.first), left + 7, top + 9, { room: width - 14, colour: "#fff" });
  }

  #drawWait(wait, { left, top, width }) {
    const label = { room: width * 0.7, colour: this.#theme.faint, font: SMALL_FONT };
    const labelWidth = width > 80 ? this.#write(ownerLabel(wait.first), left + 7, top + 7, label) + 12 : 0;
    this.#box(this.#colourOf(wait), left, top + 2, 2, 10);
    for (let x = labelWidth; x < width; x += 7) this.#box(this.#colourOf(wait), left + x, top + 6, Math.min(5, width - x), 2);
  }

  #drawSymbol({ finding, first: event }, x, y) {
    const write = (text, colour) => this.#write(text, x, y, { colour, align: "center" });
    if (finding) write(finding.severity === "hint" ? "▽" : "▼", this.#theme[finding.severity]);
    else if (event.kind === "refused") write("×", this.#theme.ink);
    else if (event.kind.endsWith("-failed")) write("!", this.#theme.finding);
    // Any other event shows the remaining count of a semaphore or a latch.
    else write(String(event.count), this.#theme.ink);
  }

  #outline(item, { left, top, width, height }) {
    const margin = item.first === item.last ? 6 : 1;
    this.#context.strokeStyle = this.#theme.ink;
    this.#context.strokeRect(left - margin, top - 1, width + 2 * margin - MIN_WIDTH + 2, height + 2);
  }

  /** Draws an arrow for each thread in a deadlock or a lock order, from the lock it held to the lock it asked for. */
  #drawArrows({ viewport, lanes, finding: chosen }) {
    const [context, shown] = [this.#context, new Set(lanes)];
    const middleOf = ({ item }) => item.lane.topOf(item) + ROW_HEIGHT[item.type] / 2 - 1;
    for (const { arrows, severity } of chosen ? [chosen] : viewport.period.findings) {
      context.strokeStyle = context.fillStyle = this.#theme[severity];
      for (const [held, wanted] of arrows.filter((ends) => ends.every(({ item }) => shown.has(item.lane)))) {
        const [x, fromY, toY] = [viewport.xOf(wanted), middleOf(held), middleOf(wanted)];
        const fromX = Math.max(viewport.xOf(held) + 2, x - 24);
        context.stroke(new Path2D(`M${fromX},${fromY} C${fromX - 16},${toY} ${x - 24},${toY} ${x - 7},${toY}`));
        context.fill(new Path2D(`M${x},${toY} l-9,-5 v10 z M${fromX - 4},${fromY} a4,4 0 1 0 0,-0.1 z`));
      }
    }
  }

  #colourOf(item) {
    const { clients } = this.#theme;
    return clients[this.#processes.get(item.first.process) % clients.length];
  }

  #box(colour, x, y, width, height) {
    Object.assign(this.#context, { fillStyle: colour }).fillRect(x, y, width, height);
  }

  /**
   * Writes text, shortened to fit `room` pixels, and returns its width. Shortening keeps the character at
   * index `keep`.
   */
  #write(text, x, y, { room = Infinity, keep, colour = this.#theme.ink, font = FONT, align = "left" }) {
    const context = Object.assign(this.#context, { fillStyle: colour, font, textAlign: align });
    let [shown, { width }] = [text, context.measureText(text)];
    for (let length = Math.floor((text.length * room) / width); width > room && length >= 3; length--) {
      shown = shorten(text, length, keep);
      width = context.measureText(shown).width;
    }
    if (width <= room) context.fillText(shown, x, y);
    return width;
  }
}
