//! Converts lock events and findings to maps of named fields. The same maps are written as RESP replies and
//! as the JSON report.

use std::time::Duration;

use serde_json::Value;

use crate::resp::{Outcome, Reply};
use crate::tracker::{Finding, LockEvent};

/// A value that can be written as either RESP or JSON.
pub(super) enum Field {
    Text(String),
    Number(i64),
    List(Vec<Field>),
    /// Named fields. A field that has no value is left out, since Redisson cannot read a null in a map.
    Map(Vec<(&'static str, Field)>),
}

/// `text` and `number` always return `Some`, so that their results can be passed straight to `map`.
impl Field {
    pub fn map(fields: impl IntoIterator<Item = (&'static str, Option<Field>)>) -> Field {
        Field::Map(fields.into_iter().filter_map(|(name, field)| Some((name, field?))).collect())
    }

    pub fn text(text: impl ToString) -> Option<Field> {
        Some(Field::Text(text.to_string()))
    }

    pub fn number(number: impl TryInto<i64>) -> Option<Field> {
        Some(Field::Number(number.try_into().unwrap_or(i64::MAX)))
    }

    pub fn write(&self, reply: &mut dyn Reply) -> Outcome {
        match self {
            Field::Text(text) => reply.text(text),
            Field::Number(number) => reply.integer(*number),
            Field::List(items) => {
                reply.array(items.len())?;
                items.iter().try_for_each(|item| item.write(reply))
            }
            Field::Map(fields) => {
                reply.map(fields.len())?;
                fields.iter().try_for_each(|(name, field)| reply.text(name).and_then(|()| field.write(reply)))
            }
        }
    }

    pub fn into_json(self) -> Value {
        match self {
            Field::Text(text) => text.into(),
            Field::Number(number) => number.into(),
            Field::List(items) => items.into_iter().map(Field::into_json).collect(),
            Field::Map(fields) => fields.into_iter().map(|(name, field)| (name, field.into_json())).collect(),
        }
    }
}

fn milliseconds(span: Duration) -> Option<Field> {
    Field::number(span.as_millis())
}

pub(super) fn of_event(event: &LockEvent) -> Field {
    Field::map([
        ("event", Field::text(event.kind.name())),
        ("key", Field::text(&event.key)),
        ("owner", Field::text(&event.owner)),
        ("client", Field::text(&event.client)),
        ("text", Field::text(event)),
        ("thread", event.thread.as_ref().and_then(Field::text)),
        ("location", event.location.as_ref().and_then(Field::text)),
        ("sender", event.sender.as_ref().and_then(Field::text)),
        ("time", milliseconds(event.at)),
        ("db", Field::number(event.db)),
        ("lease", event.lease.and_then(milliseconds)),
        ("count", event.count.and_then(Field::number)),
    ])
}

pub(super) fn of_finding(finding: &Finding) -> Field {
    let texts = |texts: &[String]| Some(Field::List(texts.iter().cloned().map(Field::Text).collect()));
    Field::map([
        ("kind", Field::text(finding.kind.name())),
        ("severity", Field::text(finding.severity.name())),
        ("key", finding.key.as_ref().and_then(Field::text)),
        ("text", Field::text(&finding.text)),
        ("remedy", Field::text(finding.remedy)),
        ("time", milliseconds(finding.at)),
        ("db", Field::number(finding.db)),
        ("locks", texts(&finding.locks)),
        ("owners", texts(&finding.owners)),
        ("events", Some(Field::List(finding.events.iter().map(of_event).collect()))),
    ])
}
