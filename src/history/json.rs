//! Converts an incident (an unusual lock event, such as an expiry or a deadlock) to and from one line of
//! JSON. `LOCK.HISTORY` and the history file use the same format.
//!
//! An [`Involvement`] is one of the holds or waits that an incident is about. An [`Identity`] describes a
//! client. The *sender* is the client that removed or overwrote the lock.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::wording;
use crate::engine::store::{Identity, Incident, Involvement};

pub(crate) fn write(incident: &Incident) -> String {
    let involved = incident.involved.iter().enumerate().map(|(index, involvement)| {
        let is_waiting = incident.is_wait(index);
        let mut object = identity_to_json(&involvement.identity);
        object["role"] = if is_waiting { "waiter" } else { "holder" }.into();
        object["db"] = involvement.db.into();
        object["name"] = involvement.key.clone().into();
        object["since_ms"] = involvement.since_ms.into();
        if !involvement.owner.is_empty() {
            object["owner"] = involvement.owner.clone().into();
        }
        object
    });
    let mut object = json!({
        "time_ms": incident.at_ms,
        "event": wording::name_of(incident.kind),
        "text": wording::sentence(incident),
        "involved": involved.collect::<Value>(),
    });
    if let Some(sender) = &incident.sender {
        object["sender"] = identity_to_json(sender);
    }
    object.to_string()
}

fn identity_to_json(identity: &Identity) -> Value {
    identity.fields().map(|(name, text)| (name.to_owned(), text.into())).collect::<Map<_, _>>().into()
}

/// Returns `None` for a line that [`write`] did not produce, such as one truncated by a crash.
pub(crate) fn read(line: &[u8]) -> Option<Incident> {
    let object: Value = serde_json::from_slice(line).ok()?;
    let read_involvement = |involvement: &Value| {
        Some(Involvement {
            db: involvement["db"].as_u64()?.try_into().ok()?,
            key: involvement["name"].as_str()?.into(),
            owner: text_or_empty(&involvement["owner"]),
            identity: identity_from_json(involvement),
            since_ms: unix_ms(&involvement["since_ms"])?,
        })
    };
    let involved = object["involved"].as_array().filter(|all| !all.is_empty())?;
    Some(Incident {
        at_ms: unix_ms(&object["time_ms"])?,
        kind: wording::KINDS.iter().find(|(_, name)| object["event"] == *name)?.0,
        involved: involved.iter().map(read_involvement).collect::<Option<_>>()?,
        sender: object.get("sender").map(identity_from_json),
    })
}

fn identity_from_json(object: &Value) -> Arc<Identity> {
    let [address, name, label] = ["address", "client_name", "label"].map(|name| text_or_empty(&object[name]));
    Arc::new(Identity { address, name, label, ..Identity::default() })
}

fn text_or_empty(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn unix_ms(value: &Value) -> Option<i64> {
    value.as_i64().filter(|&ms| ms >= 0)
}
