//! One line of a case: `[connection:] [@action] arguments... [~relaxation] [=> recorded reply]`.
//!
//! A relaxation names a way in which the reply may differ from the expected one, such as in its order.

use std::fmt::{self, Display};

use super::relax::Relaxation;
use super::reply::escape;

/// The connection that a step uses if it names no connection.
const FIRST_CONNECTION: &str = "a";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Sends a command and reads one reply.
    Call,
    /// Sends a command and reads nothing.
    Send,
    /// Sends the arguments as bare bytes and reads nothing.
    Raw,
    /// Sends a command and waits until the server has either blocked it or answered.
    Block,
    /// Reads one reply or message.
    Read,
    /// Ends any wait, as a timeout would, and reads all that the server has sent.
    Drain,
    /// Closes the connection and waits until the server has noticed.
    Close,
}

const ACTIONS: [(&str, Action); 6] = [
    ("@send", Action::Send),
    ("@raw", Action::Raw),
    ("@block", Action::Block),
    ("@read", Action::Read),
    ("@drain", Action::Drain),
    ("@close", Action::Close),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub connection: String,
    pub action: Action,
    pub args: Vec<Vec<u8>>,
    pub relaxation: Option<Relaxation>,
}

impl Step {
    /// Reads a step, and also returns its text without any recorded reply.
    pub fn parse(line: &str) -> Result<(Step, &str), String> {
        let mut step = Step {
            connection: FIRST_CONNECTION.to_owned(),
            action: Action::Call,
            args: Vec::new(),
            relaxation: None,
        };
        let mut rest = line.trim_start();
        while !rest.is_empty() && !rest.starts_with("=>") {
            let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
            if let Some(quoted) = rest.strip_prefix('"') {
                let (bytes, after) = unquote(quoted).ok_or("a quoted argument is malformed")?;
                step.args.push(bytes);
                rest = after.trim_start();
                continue;
            } else if let Some(name) = word.strip_prefix('~') {
                step.relaxation = Some(name.parse()?);
            } else if step.args.is_empty() && word.starts_with('@') {
                let known = ACTIONS.iter().find(|(name, _)| *name == word);
                step.action = known.ok_or_else(|| format!("no action is called {word}"))?.1;
            } else if let (true, Some(name)) = (step.args.is_empty(), word.strip_suffix(':')) {
                name.clone_into(&mut step.connection);
            } else {
                step.args.push(word.into());
            }
            rest = after.trim_start();
        }
        Ok((step, line[..line.len() - rest.len()].trim_end()))
    }
}

/// Reads up to a closing quote, and then any `*count` that repeats the string.
fn unquote(mut text: &str) -> Option<(Vec<u8>, &str)> {
    let mut bytes = Vec::new();
    loop {
        let (plain, rest) = text.split_at(text.find(['"', '\\'])?);
        bytes.extend(plain.bytes());
        let (byte, len) = match rest.as_bytes() {
            [b'"', b'*', ..] => {
                let (count, after) = rest[2..].split_once(' ').unwrap_or((&rest[2..], ""));
                return Some((bytes.repeat(count.parse().ok()?), after));
            }
            [b'"', ..] => return Some((bytes, &rest[1..])),
            [_, b'x', ..] => (u8::from_str_radix(rest.get(2..4)?, 16).ok()?, 4),
            [_, b'n', ..] => (b'\n', 2),
            [_, b'r', ..] => (b'\r', 2),
            [_, b't', ..] => (b'\t', 2),
            [_, byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            _ => return None,
        };
        bytes.push(byte);
        text = &rest[len..];
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let connection = (self.connection != FIRST_CONNECTION).then(|| format!("{}:", self.connection));
        let action =
            ACTIONS.iter().find(|(_, action)| *action == self.action).map(|(name, _)| name.to_string());
        let args = self.args.iter().map(|arg| {
            let bare = !arg.is_empty()
                && arg.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+-_.*(".contains(byte));
            if bare { escape(arg) } else { format!("\"{}\"", escape(arg)) }
        });
        let relaxation = self.relaxation.as_ref().map(|relaxation| format!("~{relaxation}"));
        f.write_str(
            &connection.into_iter().chain(action).chain(args).chain(relaxation).collect::<Vec<_>>().join(" "),
        )
    }
}
