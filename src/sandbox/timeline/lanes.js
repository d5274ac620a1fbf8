// Turns one lock's events into a lane, which is a horizontal band of the chart, and lays out the lane's items in rows.
//
// An item has a `type`, a `row` among the items of that type, and the `first` and `last` event that it covers:
//
//   finding  a finding or hint, at one moment
//   hold     from an acquisition to its end; `last` is null while it is not over
//   wait     from the start of a wait to its end; `last` is null while it is not over
//   mark     any other event, such as a refusal or a change to a semaphore

const HOLD_STARTS = new Set(["acquired", "restored"]);
const HOLD_CHANGES = new Set(["renewed", "extended", "re-entered", "exited"]);
const HOLD_LOSSES = new Set(["expired", "removed", "overwritten", "lost"]);

/** The height in pixels of a row of each type, in order from the top of a lane. */
const ROW_HEIGHT = { finding: 14, hold: 22, wait: 15, mark: 15 };
const LANE_PADDING = 8;
const MIN_LANE_HEIGHT = 48;

/** A collapsed lane shows this many rows of a type and folds the rest into one, so that one lock cannot fill the page. */
const MAX_ROWS = 8;

/** Allocates rows, so that overlapping holds or waits are drawn below each other. The topmost free row is used first. */
class Rows {
  #taken = [];
  #firstFree = 0;

  get count() {
    return this.#taken.length;
  }

  take() {
    while (this.#taken[this.#firstFree]) this.#firstFree++;
    this.#taken[this.#firstFree] = true;
    return this.#firstFree;
  }

  free(row) {
    this.#taken[row] = false;
    this.#firstFree = Math.min(this.#firstFree, row);
  }
}

class Lane {
  items = [];
  /** Whether every row is shown. */
  expanded = false;
  /** The index of the first character in which this lane's name differs from the names of its neighbours. */
  distinctAt = 0;
  /** The distance from the top of the chart, which changes with the filter. */
  top = 0;

  #rows = { hold: new Rows(), wait: new Rows() };
  #unfinished = { hold: new Map(), wait: new Map() };
  #hasMarks = false;
  #searchTerms = new Set();

  /** `place` names the node and the database, or is empty. `end` is the time at which the history ends. */
  constructor(name, place, end) {
    Object.assign(this, { name, place, end, title: joined(name, place) });
    this.#searchTerms.add(this.title.toLowerCase());
  }

  /** Adds the lock's next event, and sets its `item`. */
  addEvent(event) {
    const { kind, owner, client, thread } = event;
    this.#searchTerms.add(joined(owner, client, thread).toLowerCase());
    // Redisson's waiters subscribe under their thread's id, without the suffix that a writer has.
    const waiter = owner.replace(/:write$/, "") || client;
    if (kind === "waiting") {
      this.#append("wait", waiter, event);
    } else if (kind === "stopped-waiting") {
      this.#finish("wait", waiter, event);
    } else if (HOLD_STARTS.has(kind)) {
      if (this.#unfinished.wait.has(waiter)) this.#finish("wait", waiter, event);
      this.#append("hold", owner, event);
    } else if (HOLD_CHANGES.has(kind)) {
      this.#append("hold", owner, event);
    } else if (kind === "released" || HOLD_LOSSES.has(kind)) {
      this.#finish("hold", owner, event);
    } else {
      this.#hasMarks = true;
      event.item = this.#add({ type: "mark", first: event, last: event, events: [event] });
    }
  }

  addFinding(finding, moment) {
    return this.#add({ type: "finding", first: moment, last: moment, finding });
  }

  #add(fields) {
    const item = { lane: this, row: 0, ...fields };
    this.items.push(item);
    return item;
  }

  /** Adds the event to this owner's hold or wait. Any event can begin an item, since the history may lack its start. */
  #append(type, owner, event) {
    if (!this.#unfinished[type].has(owner)) {
      const startKnown = event.kind === "waiting" || HOLD_STARTS.has(event.kind);
      const row = this.#rows[type].take();
      this.#unfinished[type].set(owner, this.#add({ type, row, first: event, last: null, events: [], startKnown }));
    }
    event.item = this.#unfinished[type].get(owner);
    event.item.events.push(event);
  }

  #finish(type, owner, event) {
    this.#append(type, owner, event);
    event.item.last = event;
    this.#rows[type].free(event.item.row);
    this.#unfinished[type].delete(owner);
  }

  /** Whether the lock's name, or any of its owners, clients or threads, contains `wanted`, which is in lower case. */
  matches(wanted) {
    return [...this.#searchTerms].some((term) => term.includes(wanted));
  }

  /** How many rows are folded into one when the lane is collapsed. */
  get extraRows() {
    return Object.values(this.#rows).reduce((sum, rows) => sum + Math.max(0, rows.count - MAX_ROWS), 0);
  }

  /** Whether the item is drawn in the single row that stands for all the extra rows. */
  isFolded(item) {
    return !this.expanded && item.row >= MAX_ROWS;
  }

  /** Sets `top` and `height`, and returns where the next lane begins. */
  layOut(top) {
    const shown = (rows) => (this.expanded ? rows.count : Math.min(rows.count, MAX_ROWS + 1));
    const counts = { finding: 1, hold: shown(this.#rows.hold), wait: shown(this.#rows.wait), mark: +this.#hasMarks };
    let height = 0;
    this.offsets = {};
    for (const [type, rowHeight] of Object.entries(ROW_HEIGHT)) {
      this.offsets[type] = height;
      height += counts[type] * rowHeight;
    }
    Object.assign(this, { top, height: Math.max(height + LANE_PADDING, MIN_LANE_HEIGHT) });
    return top + this.height;
  }

  /** The distance from the top of the chart to the item's row. */
  topOf(item) {
    return this.top + this.offsets[item.type] + (this.isFolded(item) ? MAX_ROWS : item.row) * ROW_HEIGHT[item.type];
  }
}
