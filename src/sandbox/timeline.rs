//! The history as one HTML page.
//!
//! The page is a fixed template and a block of JSON. Its script draws on a canvas and sets only
//! `textContent`, so nothing that a client chose is ever read as markup.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Finding, History};
use crate::clock::Moment;

/// All that one sandbox has to show.
pub(crate) struct Record {
    pub history: History,
    pub findings: Vec<Finding>,
    pub length: Duration,
    /// The real time from which its events are counted.
    pub origin: Moment,
}

pub(crate) fn page(nodes: &[Record]) -> String {
    let origin = nodes.iter().map(|node| node.origin).min().unwrap_or_default();
    let nodes: Value = nodes.iter().map(|node| to_json(node, origin)).collect();
    // With no `<` in it, the data cannot end the element that holds it.
    let data = nodes.to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("timeline/page.css"), include_str!("timeline/page.js"));
    format!(include_str!("timeline/page.html"), style = style, script = script, data = data)
}

fn to_json(Record { history, findings, length, origin }: &Record, common_origin: Moment) -> Value {
    let ms = |at: Duration| (at + (*origin - common_origin)).as_millis() as u64;
    let events = history.events.iter().map(|event| {
        let (at, kind, text) = (ms(event.at), event.kind.name(), event.to_string());
        json!({ "at": at, "kind": kind, "db": event.db, "key": event.key, "owner": event.owner, "client": event.client, "text": text })
    });
    let findings = findings.iter().map(|finding| {
        json!({ "at": ms(finding.at), "kind": finding.kind.name(), "db": finding.db, "key": finding.key, "text": finding.text })
    });
    json!({
        "events": events.collect::<Value>(),
        "findings": findings.collect::<Value>(),
        "dropped": history.dropped,
        "end": ms(*length),
    })
}
