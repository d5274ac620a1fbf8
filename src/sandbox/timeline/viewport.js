// The visible range of the timeline, and the mapping between positions and pixels. A moment is an event or a
// finding. Its position is its time on the "time" scale, or its index on the "step" scale (see periods.js).
// The visible range starts at the position `from` and covers `length`.

/** The least distance between two labels of the axis, in pixels. */
const TICK_SPACING = 90;

class Viewport {
  /** The pixels at which the plot begins and ends. */
  left = 0;
  right = 1;

  /** `period` holds the moments to show, and `scale` is "time" or "step". */
  constructor(period, scale) {
    const [first, last] = [period.moments[0]?.[scale] ?? 0, period.moments.at(-1)?.[scale] ?? 0];
    // At the greatest zoom, the two closest moments are a quarter of the plot apart.
    const shortest = 4 * (scale === "time" ? period.finestTime : 1);
    // `whole` is the widest view: every moment, with a small margin on each side.
    const length = Math.max((last - first) * 1.05, shortest);
    Object.assign(this, { period, scale, shortest, whole: { from: first - length / 100, length } });
    this.fit();
  }

  xOfPosition(position) {
    return this.left + ((position - this.from) / this.length) * (this.right - this.left);
  }

  /** Returns a moment's pixel. Null stands for the end of a hold or a wait that is not over, and gives Infinity. */
  xOf(moment) {
    return moment ? this.xOfPosition(moment[this.scale]) : Infinity;
  }

  positionAt(x) {
    return this.from + ((x - this.left) / (this.right - this.left)) * this.length;
  }

  /** Shows `length` of the scale, with `position` at `fraction` of the plot's width, as nearly as the limits allow. */
  #show(length, position, fraction) {
    const { whole } = this;
    this.length = Math.min(Math.max(length, this.shortest), whole.length);
    const from = position - fraction * this.length;
    this.from = Math.min(Math.max(from, whole.from), whole.from + whole.length - this.length);
  }

  fit() {
    this.#show(Infinity, 0, 0);
  }

  /** Pans so that `position` is at pixel `x`, and multiplies the visible length by `factor`. */
  move(position, x, factor = 1) {
    this.#show(this.length * factor, position, (x - this.left) / (this.right - this.left));
  }

  zoom(factor, x = (this.left + this.right) / 2) {
    this.move(this.positionAt(x), x, factor);
  }

  /** Zooms to these moments, with some room on both sides. */
  frame(moments) {
    const positions = moments.map((moment) => moment?.[this.scale] ?? this.whole.from + this.whole.length);
    const [from, to] = [positions.reduce((a, b) => Math.min(a, b)), positions.reduce((a, b) => Math.max(a, b))];
    this.#show((to - from) * 1.25, (from + to) / 2, 0.5);
  }

  /** Pans to an item, such as a hold or a wait, if its start is out of view or very near the right edge. */
  reveal(item) {
    const x = this.xOf(item.first);
    if (x < this.left || x > this.right - 20) this.#show(this.length, item.first[this.scale], 0.3);
  }

  /** The axis's labels, each with its pixel `x` and its time `ms`. */
  ticks() {
    return this.scale === "time" ? this.#roundTimes() : this.#clockChanges();
  }

  /** The labels of the "time" scale, at multiples of 1, 2 or 5 times a power of ten. */
  #roundTimes() {
    const rough = Math.max(1, (this.length * TICK_SPACING) / (this.right - this.left));
    const power = 10 ** Math.floor(Math.log10(rough));
    const interval = [1, 2, 5, 10].map((factor) => factor * power).find((it) => it >= rough);
    const ticks = [];
    for (let ms = Math.max(0, Math.ceil(this.from / interval) * interval); ms <= this.from + this.length; ms += interval) {
      ticks.push({ x: this.xOfPosition(ms), ms });
    }
    // The whole view can lie inside one millisecond.
    return ticks.length ? ticks : [{ x: this.left, ms: Math.floor(this.from) }];
  }

  /** The labels of the "step" scale, at the moments where the time changes. */
  #clockChanges() {
    const ticks = [];
    for (const moment of this.period.moments.slice(Math.max(0, Math.ceil(this.from)), this.from + this.length + 1)) {
      const [x, previous] = [this.xOf(moment), ticks.at(-1)];
      if (!previous || (moment.at > previous.ms && x - previous.x >= TICK_SPACING)) ticks.push({ x, ms: moment.at });
    }
    return ticks;
  }
}
