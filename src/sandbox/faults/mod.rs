//! Defines a [`Fault`], which a test injects into a sandbox: what goes wrong, for which requests or messages,
//! and how often. This file also parses and prints the syntax of `SANDBOX.FAULT ADD`.

mod active;

use std::fmt;
use std::time::Duration;

pub(super) use self::active::Faults;
use super::commands::usage_error;
use crate::engine::commands::{Command, flag};
use crate::engine::{Engine, glob};
use crate::resp::{Args, Error, Outcome, number};

const USAGE: &str = "SANDBOX.FAULT ADD (ERROR text | DELAY ms | DISCONNECT | DROP-REPLY | DROP-PUBLISH | \
    DROP-SCRIPT-PUBLISH | DROP-NOTIFY) [COMMAND name] [KEY glob] [CLIENT name] [SKIP n] [TIMES n]";

/// A failure to simulate, for [`Sandbox::inject`](crate::Sandbox::inject).
///
/// By default a fault applies to every request, or to every message if it drops messages. Its methods narrow
/// that down:
///
/// ```
/// let fault = leasehold::Fault::drop_reply().command("LOCK.ACQUIRE").key("invoice:*").times(1);
/// assert_eq!(fault.to_string(), "DROP-REPLY COMMAND LOCK.ACQUIRE KEY invoice:* TIMES 1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    action: Action,
    // The remaining fields are described by the methods of the same names.
    command: Option<String>,
    key: Option<Vec<u8>>,
    client: Option<String>,
    skip: u64,
    times: Option<u64>,
}

/// What a fault does. Each variant is described by the [`Fault`] constructor of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Action {
    Error(String),
    Delay { ms: u64 },
    Disconnect,
    DropReply,
    DropPublish,
    DropScriptPublish,
    DropNotify,
}

/// The actions that take no argument, each with its keyword.
const ACTIONS_WITHOUT_ARGUMENT: [(&str, Action); 5] = [
    ("DISCONNECT", Action::Disconnect),
    ("DROP-REPLY", Action::DropReply),
    ("DROP-PUBLISH", Action::DropPublish),
    ("DROP-SCRIPT-PUBLISH", Action::DropScriptPublish),
    ("DROP-NOTIFY", Action::DropNotify),
];

impl Fault {
    fn new(action: Action) -> Fault {
        Fault { action, command: None, key: None, client: None, skip: 0, times: None }
    }

    /// Answers with this error instead of running the request. The text starts with the error's code, as in
    /// `LOADING try again`.
    pub fn error(text: impl Into<String>) -> Fault {
        Fault::new(Action::Error(text.into()))
    }

    /// Delays the request by this long on the sandbox's clock. Later requests on its connection wait behind
    /// it.
    pub fn delay(span: Duration) -> Fault {
        Fault::new(Action::Delay { ms: span.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX) })
    }

    /// Closes the connection instead of running the request.
    pub fn disconnect() -> Fault {
        Fault::new(Action::Disconnect)
    }

    /// Runs the request, and closes the connection without answering.
    pub fn drop_reply() -> Fault {
        Fault::new(Action::DropReply)
    }

    /// Drops a published message, whether a client or a script published it.
    pub fn drop_publish() -> Fault {
        Fault::new(Action::DropPublish)
    }

    /// Drops a message that a script publishes, as some proxies do.
    pub fn drop_script_publish() -> Fault {
        Fault::new(Action::DropScriptPublish)
    }

    /// Drops a `NOTIFY` push, which tells a client that a lock was granted, refused or lost.
    pub fn drop_notify() -> Fault {
        Fault::new(Action::DropNotify)
    }

    /// Applies only to requests with this name, such as `EVALSHA`, `CLIENT` or `CLIENT SETNAME`, in any
    /// letter case.
    pub fn command(self, name: impl Into<String>) -> Fault {
        Fault { command: Some(name.into()), ..self }
    }

    /// Applies only where a key or a channel matches this glob. If the glob matches a lock's name, the fault
    /// also applies to that lock's channel.
    pub fn key(self, glob: impl Into<Vec<u8>>) -> Fault {
        Fault { key: Some(glob.into()), ..self }
    }

    /// Applies only to connections with this name, from `CLIENT SETNAME` or `ClientOptions::name`.
    pub fn client(self, name: impl Into<String>) -> Fault {
        Fault { client: Some(name.into()), ..self }
    }

    /// Leaves this many matching requests or messages unaffected before the fault starts to act.
    pub fn skip(self, matches: u64) -> Fault {
        Fault { skip: matches, ..self }
    }

    /// Ends the fault after it has acted this many times.
    pub fn times(self, times: u64) -> Fault {
        Fault { times: Some(times), ..self }
    }

    /// Parses the arguments that follow `SANDBOX.FAULT ADD`.
    pub(super) fn parse(args: Args) -> Outcome<Fault> {
        let text = |at: usize| args.get(at).map(|word| String::from_utf8_lossy(word).into_owned());
        let text_after = |at: usize| {
            text(at + 1).ok_or_else(|| invalid_fault(format!("{} needs a value", quoted(args[at]))))
        };
        let count_after = |at: usize| {
            let count =
                number::parse_integer(text_after(at)?.as_bytes()).and_then(|it| u64::try_from(it).ok());
            count
                .ok_or_else(|| invalid_fault(format!("{} needs a whole number, 0 or more", quoted(args[at]))))
        };
        let (action, first_option) =
            match ACTIONS_WITHOUT_ARGUMENT.into_iter().find(|(name, _)| args.is(0, name)) {
                Some((_, action)) => (action, 1),
                None if args.is(0, "error") => (Action::Error(text_after(0)?), 2),
                None if args.is(0, "delay") => (Action::Delay { ms: count_after(0)? }, 2),
                None if args.is_empty() => return Err(invalid_fault("a fault needs an action".into())),
                None => return Err(invalid_fault(format!("{} is no kind of fault", quoted(args[0])))),
            };
        // Each option is a keyword followed by its value.
        (first_option..args.len()).step_by(2).try_fold(Fault::new(action), |fault, at| match () {
            () if (first_option..at)
                .step_by(2)
                .any(|earlier| args[earlier].eq_ignore_ascii_case(args[at])) =>
            {
                Err(invalid_fault(format!("{} is given twice", quoted(args[at]))))
            }
            () if args.is(at, "command") => Ok(fault.command(text_after(at)?)),
            // A glob need not be UTF-8, so `text_after` only checks that there is one.
            () if args.is(at, "key") => text_after(at).map(|_| fault.key(args[at + 1])),
            () if args.is(at, "client") => Ok(fault.client(text_after(at)?)),
            () if args.is(at, "skip") => Ok(fault.skip(count_after(at)?)),
            () if args.is(at, "times") => Ok(fault.times(count_after(at)?)),
            () => Err(invalid_fault(format!(
                "{} is no option of a fault (quote a text that has spaces)",
                quoted(args[at])
            ))),
        })
    }

    /// Fails if the fault could never act as intended. Otherwise returns the command to which the fault is
    /// limited, if any.
    fn check(&self, engine: &Engine) -> Result<Option<&'static Command>, String> {
        if let Action::Error(text) = &self.action
            && (text.trim().is_empty() || text.contains(['\r', '\n']))
        {
            return Err("an error's text is one line, such as 'LOADING try again'".into());
        } else if self.times == Some(0) {
            return Err("TIMES is 1 or more".into());
        }
        self.key.as_deref().map_or(Ok(()), glob::check_complete)?;
        let Some(name) = &self.command else { return Ok(None) };
        let words: Vec<_> = name.splitn(2, [' ', '|']).map(str::as_bytes).collect();
        let command = engine.find_command(Args(&words));
        // Two words must name a subcommand, whose name has the form `client|setname`.
        match command.filter(|command| words.len() == 1 || command.name.contains('|')) {
            Some(command) if command.has(flag::CONTROL) => {
                Err("SANDBOX commands are exempt from faults".into())
            }
            Some(command) => Ok(Some(command)),
            None => Err(format!("{} is no command of this server", quoted(name.as_bytes()))),
        }
    }
}

/// Prints the arguments of `SANDBOX.FAULT ADD` that create this fault, quoted for `redis-cli`.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quote_if_needed = |word: &[u8]| match word.escape_ascii().to_string() {
            plain if plain.len() == word.len() && !plain.is_empty() && !plain.contains(' ') => plain,
            escaped => format!("\"{escaped}\""),
        };
        match &self.action {
            Action::Error(text) => write!(f, "ERROR {}", quote_if_needed(text.as_bytes()))?,
            Action::Delay { ms } => write!(f, "DELAY {ms}")?,
            other => ACTIONS_WITHOUT_ARGUMENT
                .iter()
                .filter(|(_, action)| action == other)
                .try_for_each(|(keyword, _)| f.write_str(keyword))?,
        }
        let options = [
            ("COMMAND", self.command.as_ref().map(|name| quote_if_needed(name.as_bytes()))),
            ("KEY", self.key.as_deref().map(quote_if_needed)),
            ("CLIENT", self.client.as_ref().map(|name| quote_if_needed(name.as_bytes()))),
            ("SKIP", (self.skip > 0).then(|| self.skip.to_string())),
            ("TIMES", self.times.map(|times| times.to_string())),
        ];
        options.iter().try_for_each(|(name, value)| value.iter().try_for_each(|it| write!(f, " {name} {it}")))
    }
}

/// Quotes an argument for an error message, and shortens it if it is long.
fn quoted(word: &[u8]) -> String {
    const MAX_BYTES: usize = 64;
    format!("'{}'", word[..word.len().min(MAX_BYTES)].escape_ascii())
}

pub(super) fn invalid_fault(problem: String) -> Error {
    usage_error(&problem, USAGE)
}
