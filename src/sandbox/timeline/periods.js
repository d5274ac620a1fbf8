// Groups the page's data into periods, and gives each event and finding its position on the horizontal axis.
//
// A record is one sandbox's (or node's) history between two resets. A period is the records that are drawn together,
// with one lane for each lock. A moment is anything with a position: an event, or a finding whose time is not that
// of any of its events. The reader can choose between two scales, so each moment gets two positions:
//
//   time  its millisecond, plus a fraction that keeps the moments of one millisecond apart and in order
//   step  its index among all the moments

/** The kinds of finding whose events come in pairs: a lock that an owner held, and then a lock that it asked for. */
const PAIRED_KINDS = new Set(["deadlock", "lock-order"]);

class Period {
  lanes = [];
  findings = [];
  moments = [];
  /** The smallest distance between two moments on the time scale. */
  finestTime = 1;

  constructor(title, records, showsNodeNumbers) {
    Object.assign(this, { title, records });
    const origin = Math.min(...records.map((record) => record.origin));
    for (const record of records) this.#read(record, record.origin - origin, showsNodeNumbers && `node ${record.node}`);
    this.#placeMoments();
    this.#sortLanes();
  }

  /** Adds one record. Its node started `delay` ms after the earliest node. `node` is the node's label, or false. */
  #read(record, delay, node) {
    const lanes = new Map();
    const laneOf = ({ db, key }) => {
      const id = `${db} ${key}`;
      if (!lanes.has(id)) {
        lanes.set(id, new Lane(key, joined(node, db > 0 && `db ${db}`), record.end + delay));
        this.lanes.push(lanes.get(id));
      }
      return lanes.get(id);
    };

    for (const event of record.events) {
      event.at += delay;
      laneOf(event).addEvent(event);
      this.moments.push(event);
    }

    const bySerial = new Map(record.events.map((event) => [event.serial, event]));
    for (const finding of record.findings) {
      // An event that has been dropped from the history is undefined here.
      const cited = finding.serials.map((serial) => bySerial.get(serial));
      const events = cited.filter(Boolean);
      const arrows = PAIRED_KINDS.has(finding.kind) ? pairsOf(cited) : [];
      Object.assign(finding, { period: this, node, at: finding.at + delay, events, arrows, marker: null });
      this.findings.push(finding);
      if (finding.key === null) continue;
      const moment = events.findLast((event) => event.at === finding.at) ?? finding;
      if (moment === finding) this.moments.push(finding);
      finding.marker = laneOf(finding).addFinding(finding, moment);
    }
  }

  #placeMoments() {
    const moments = this.moments.sort((a, b) => a.at - b.at);
    for (let start = 0, end = 0; start < moments.length; start = end) {
      while (moments[end]?.at === moments[start].at) end++;
      const gap = 1 / (end - start);
      this.finestTime = Math.min(this.finestTime, gap);
      for (let step = start; step < end; step++) {
        Object.assign(moments[step], { step, time: moments[step].at + (step - start) * gap });
      }
    }
  }

  #sortLanes() {
    const { compare } = new Intl.Collator("en", { numeric: true });
    this.lanes.sort((a, b) => compare(a.name, b.name) || compare(a.place, b.place));
    const names = [...new Set(this.lanes.map((lane) => lane.name))];
    // A shortened name must keep the first character in which it differs from the names above and below it.
    const shared = (index, other) => sharedLength(names[index], names[other] ?? "");
    const distinctAt = new Map(names.map((name, at) => [name, Math.max(shared(at, at - 1), shared(at, at + 1))]));
    for (const lane of this.lanes) {
      lane.distinctAt = distinctAt.get(lane.name);
      lane.items.sort((a, b) => a.first.step - b.first.step);
    }
  }

  /** Prefers "time", but gives "step" if over a third of the holds would be too thin to see, as under a frozen clock. */
  get bestScale() {
    const holds = this.lanes.flatMap((lane) => lane.items.filter((item) => item.type === "hold" && item.startKnown));
    // A hold is too thin if it spans at most 1/200 of the period.
    const thin = (this.moments.at(-1)?.at - this.moments[0]?.at) / 200;
    const thinHolds = holds.filter((hold) => (hold.last?.at ?? hold.lane.end) - hold.first.at <= thin);
    return thinHolds.length * 3 > holds.length ? "step" : "time";
  }
}

/** Pairs the first event with the second, the third with the fourth and so on, where both are known. */
function pairsOf(events) {
  return events.flatMap((from, index) => (index % 2 === 0 && from && events[index + 1] ? [[from, events[index + 1]]] : []));
}

/** Makes one period for each reset. The last period has every node's latest record, however often each was reset. */
function periodsOf(records) {
  const latest = new Map();
  for (const record of records.toSorted((a, b) => a.reset - b.reset)) latest.set(record.node, record);
  const earlier = Map.groupBy(
    records.filter((record) => record !== latest.get(record.node)),
    (record) => record.reset,
  );
  const period = (title, group) => new Period(title, group, latest.size > 1);
  return [
    ...[...earlier].map(([reset, group]) => period(reset ? `after reset ${reset}` : "before the first reset", group)),
    period("since the last reset", [...latest.values()]),
  ];
}
