//! Runs a test framework's command on one sandbox (a *node*) or on all of them, and merges their replies into
//! one JSON value.

use serde_json::Value;

use super::Answer;
use crate::{Frame, Sandbox};

/// Runs the command on the node numbered `target`, counting from 1, or on every node if that is `None`.
/// Replies that are lists are concatenated, with the node's number added to each map. If the replies are
/// numbers, the smallest is returned. Of any other replies, the first is returned. If any node replies with
/// an error, its message is returned as `Err`.
pub(super) fn call(nodes: &[Sandbox], target: Option<u64>, command: &[String]) -> Answer {
    let chosen = (1..).zip(nodes).filter(|(number, _)| target.is_none_or(|target| target == *number));
    // The command is sent to every node before any reply is awaited, so that the nodes' timeouts run at the
    // same time.
    let sent: Vec<_> = chosen
        .map(|(number, node)| {
            // A control connection is in-process, and works even during an outage that has closed the port.
            let connection = node.port.control_connection();
            (number, connection.send(command), connection)
        })
        .collect();
    let replies: Vec<_> = sent
        .into_iter()
        .map(|(number, reply, _connection_kept_open)| to_json(reply.wait(), number))
        .collect();
    let results = replies.into_iter().collect::<Result<Vec<_>, _>>()?;
    let merged = results.into_iter().reduce(|first, second| match (first, second) {
        (Value::Array(first), Value::Array(second)) => first.into_iter().chain(second).collect(),
        (first, second) => std::cmp::min_by_key(first, second, Value::as_i64),
    });
    merged.ok_or_else(|| format!("there is no such node; the nodes are 1 to {}", nodes.len()))
}

/// Converts a reply from the node numbered `node`. Each map in the reply gets that number as a `node` field.
fn to_json(frame: Frame, node: u64) -> Answer {
    Ok(match frame {
        Frame::SimpleError { data, .. } => return Err(data.to_string()),
        Frame::SimpleString { data, .. } | Frame::BlobString { data, .. } => {
            String::from_utf8_lossy(&data).into()
        }
        Frame::Number { data, .. } => data.into(),
        Frame::Null => Value::Null,
        Frame::Array { data, .. } => data.into_iter().map(|item| to_json(item, node)).collect::<Answer>()?,
        Frame::Map { data, .. } => {
            let mut map = serde_json::Map::from_iter([("node".into(), node.into())]);
            for (name, value) in data {
                map.insert(to_json(name, node)?.as_str().unwrap_or_default().into(), to_json(value, node)?);
            }
            map.into()
        }
        _ => return Err("only the replies of SANDBOX commands can be written as JSON".into()),
    })
}
