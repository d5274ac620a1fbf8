//! [`Reply`], the client's one type for a server's reply. It is converted from the `redis` crate's `Value` if
//! it came over a socket, and from a `Frame` if it came from a server in this process.

use redis::Value;

use crate::Frame;

/// A reply. Each accessor returns `None` or an empty value if the reply is of another type.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::client) enum Reply {
    /// A null, or a reply of a type that has no variant here.
    Nil,
    /// The status `OK`. Any other status is `Bytes`.
    Ok,
    Integer(i64),
    Bytes(Vec<u8>),
    /// An array, or a map that has been flattened to `[key, value, key, value, ...]`.
    List(Vec<Reply>),
    Error(String),
}

impl Reply {
    pub fn integer(&self) -> Option<i64> {
        match self {
            Reply::Integer(number) => Some(*number),
            _ => None,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Reply::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    pub fn items(&self) -> &[Reply] {
        match self {
            Reply::List(items) => items,
            _ => &[],
        }
    }

    /// The value under `name` in a map.
    pub fn get(&self, name: &str) -> Option<&Reply> {
        let pair = self.items().chunks_exact(2).find(|pair| pair[0].bytes() == name.as_bytes())?;
        Some(&pair[1])
    }

    /// The text under `name` in a map.
    pub fn field(&self, name: &str) -> String {
        self.get(name).map(Reply::text).unwrap_or_default()
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Reply>>) -> Reply {
        Reply::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<Frame> for Reply {
    fn from(frame: Frame) -> Reply {
        match frame {
            Frame::Number { data, .. } => Reply::Integer(data),
            Frame::SimpleString { data, .. } if data == "OK" => Reply::Ok,
            Frame::SimpleString { data, .. }
            | Frame::BlobString { data, .. }
            | Frame::VerbatimString { data, .. } => Reply::Bytes(data.into()),
            Frame::Array { data, .. } => Reply::list(data),
            Frame::Map { data, .. } => Reply::list(data.into_iter().flat_map(<[Frame; 2]>::from)),
            Frame::SimpleError { data, .. } => Reply::Error(data.to_string()),
            _ => Reply::Nil,
        }
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Reply {
        match value {
            Value::Int(number) => Reply::Integer(number),
            Value::Okay => Reply::Ok,
            Value::BulkString(bytes) => Reply::Bytes(bytes),
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => Reply::Bytes(text.into()),
            Value::Array(items) => Reply::list(items),
            Value::Map(pairs) => Reply::list(pairs.into_iter().flat_map(<[Value; 2]>::from)),
            Value::ServerError(error) => {
                Reply::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
            }
            _ => Reply::Nil,
        }
    }
}

/// The first word of an error reply.
pub(super) fn error_code(error: &str) -> &str {
    error.split(' ').next().unwrap_or_default()
}

/// Whether an error reply means that the server is only temporarily unable to serve.
pub(super) fn is_transient(error: &str) -> bool {
    matches!(error_code(error), "LOADING" | "BUSY" | "TRYAGAIN" | "CLUSTERDOWN" | "MASTERDOWN" | "NOREPLICAS")
}

/// The value of a field in the text of `INFO`.
pub(super) fn info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
