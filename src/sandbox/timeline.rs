//! Renders the lock history and the findings as one self-contained HTML page.
//!
//! The page is a fixed template and a block of JSON. Its script draws on a canvas and adds only text nodes,
//! so no text from a client is ever read as markup.

use std::time::Duration;

use serde_json::{Value, json};

use crate::clock::Moment;
use crate::tracker::{Finding, History, LockEvent};

/// One sandbox's history and findings from one `SANDBOX.RESET` to the next, which is usually one test.
#[derive(Clone)]
pub(crate) struct Record {
    /// The sandbox's number, counted from 1. One page can show several sandboxes.
    pub node: usize,
    /// How many resets came before this record.
    pub reset: u64,
    pub history: History,
    pub findings: Vec<Finding>,
    /// How much time the record covers, on the sandbox's clock.
    pub length: Duration,
    /// The real time from which the events' times are counted.
    pub origin: Moment,
}

/// The page's script. Its files share one scope. The last two must come last, because they run code as the
/// page opens.
const SCRIPT: &str = concat!(
    include_str!("timeline/text.js"),
    include_str!("timeline/lanes.js"),
    include_str!("timeline/periods.js"),
    include_str!("timeline/viewport.js"),
    include_str!("timeline/chart.js"),
    include_str!("timeline/details.js"),
    include_str!("timeline/page.js"),
    include_str!("timeline/input.js"),
);

pub(crate) fn page(records: &[Record]) -> String {
    let earliest = records.iter().map(|record| record.origin).min().unwrap_or_default();
    let records: Value = records.iter().map(|record| record_json(record, earliest)).collect();
    // Escaping `<` keeps the data from closing the `<script>` element that holds it.
    let data = records.to_string().replace('<', "\\u003c");
    let style = include_str!("timeline/page.css");
    format!(include_str!("timeline/page.html"), style = style, script = SCRIPT, data = data)
}

/// `earliest` is the earliest origin of all the page's records. The page counts time from there.
fn record_json(record: &Record, earliest: Moment) -> Value {
    json!({
        "node": record.node,
        "reset": record.reset,
        "origin": ms(record.origin - earliest),
        "end": ms(record.length),
        "dropped": record.history.dropped,
        "events": record.history.events.iter().map(event_json).collect::<Value>(),
        "findings": record.findings.iter().map(finding_json).collect::<Value>(),
    })
}

fn event_json(event: &LockEvent) -> Value {
    json!({
        "serial": event.serial,
        "at": ms(event.at),
        "kind": event.kind.name(),
        "db": event.db,
        "key": event.key,
        "owner": event.owner,
        "client": event.client,
        "process": event.process,
        "thread": event.thread,
        "sender": event.sender,
        "count": event.count,
        "text": event.to_string(),
    })
}

fn finding_json(finding: &Finding) -> Value {
    json!({
        "at": ms(finding.at),
        "kind": finding.kind.name(),
        "severity": finding.severity.name(),
        "db": finding.db,
        "key": finding.key,
        "text": finding.text,
        "remedy": finding.remedy,
        "serials": finding.events.iter().map(|event| event.serial).collect::<Value>(),
    })
}

fn ms(time: Duration) -> u64 {
    time.as_millis() as u64
}
