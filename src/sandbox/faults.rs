//! Faults: what to do, to which requests or messages, and how often.
//!
//! Faults are tried in the order that they were added. Each counts what it matches, and the first whose
//! turn it is acts. A delay only postpones the question, so it combines with the faults after it.

use std::fmt;
use std::time::Duration;

use hashbrown::HashMap;

use crate::engine::commands::{Command, flag};
use crate::engine::store::Blob;
use crate::engine::supervisor::{Message, Ruling, Signal};
use crate::engine::{Engine, Session, SessionId, glob};
use crate::layout;
use crate::resp::{Args, Error, Outcome, number};

const MAX_FAULTS: usize = 1000;

const FORM: &str = "SANDBOX.FAULT ADD (ERROR text | DELAY ms | DISCONNECT | DROP-REPLY | DROP-PUBLISH | \
    DROP-SCRIPT-PUBLISH | DROP-NOTIFY) [COMMAND name] [KEY glob] [CLIENT name] [SKIP n] [TIMES n]";

/// Something to go wrong, for [`Sandbox::inject`](crate::Sandbox::inject).
///
/// It applies to everything that it can, until it is narrowed down:
///
/// ```
/// let fault = leasehold::Fault::drop_reply().command("LOCK.ACQUIRE").key("invoice:*").times(1);
/// assert_eq!(fault.to_string(), "DROP-REPLY COMMAND LOCK.ACQUIRE KEY invoice:* TIMES 1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    action: Action,
    command: Option<String>,
    key: Option<Vec<u8>>,
    client: Option<String>,
    skip: u64,
    times: Option<u64>,
}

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

/// The actions that take no argument.
const PLAIN_ACTIONS: [(&str, Action); 5] = [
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

    /// Answers with this error, code first, instead of running the request.
    pub fn error(text: impl Into<String>) -> Fault {
        Fault::new(Action::Error(text.into()))
    }

    /// Holds the request back for this long on the sandbox's clock, and its connection's later ones too.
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

    /// Loses a published message, whoever published it.
    pub fn drop_publish() -> Fault {
        Fault::new(Action::DropPublish)
    }

    /// Loses a message that a script publishes, as some proxies do.
    pub fn drop_script_publish() -> Fault {
        Fault::new(Action::DropScriptPublish)
    }

    /// Loses a push that tells a `NOTIFY` client that it was granted or refused a lock, or has lost it.
    pub fn drop_notify() -> Fault {
        Fault::new(Action::DropNotify)
    }

    /// Only requests with this name, such as `EVALSHA`, `CLIENT` or `CLIENT SETNAME`, in any letter case.
    pub fn command(self, name: impl Into<String>) -> Fault {
        Fault { command: Some(name.into()), ..self }
    }

    /// Only where a key or channel matches this glob. A lock's name stands for its channel too.
    pub fn key(self, glob: impl Into<Vec<u8>>) -> Fault {
        Fault { key: Some(glob.into()), ..self }
    }

    /// Only connections with this name, from `CLIENT SETNAME` or `ClientOptions::name`.
    pub fn client(self, name: impl Into<String>) -> Fault {
        Fault { client: Some(name.into()), ..self }
    }

    /// Lets this many matches pass first.
    pub fn skip(self, matches: u64) -> Fault {
        Fault { skip: matches, ..self }
    }

    /// Ends after acting this many times.
    pub fn times(self, times: u64) -> Fault {
        Fault { times: Some(times), ..self }
    }

    /// Reads what follows `SANDBOX.FAULT ADD`.
    pub(super) fn parse(args: Args) -> Outcome<Fault> {
        let text = |at: usize| args.get(at).map(|word| String::from_utf8_lossy(word).into_owned());
        let value =
            |at: usize| text(at + 1).ok_or_else(|| misuse(format!("{} needs a value", shown(args[at]))));
        let count = |at: usize| {
            let count = number::parse_integer(value(at)?.as_bytes()).and_then(|it| u64::try_from(it).ok());
            count.ok_or_else(|| misuse(format!("{} needs a whole number, 0 or more", shown(args[at]))))
        };
        let (action, options) = match PLAIN_ACTIONS.into_iter().find(|(name, _)| args.is(0, name)) {
            Some((_, action)) => (action, 1),
            None if args.is(0, "error") => (Action::Error(value(0)?), 2),
            None if args.is(0, "delay") => (Action::Delay { ms: count(0)? }, 2),
            None if args.is_empty() => return Err(misuse("a fault needs an action".into())),
            None => return Err(misuse(format!("{} is no kind of fault", shown(args[0])))),
        };
        (options..args.len()).step_by(2).try_fold(Fault::new(action), |fault, at| match () {
            () if (options..at).step_by(2).any(|earlier| args[earlier].eq_ignore_ascii_case(args[at])) => {
                Err(misuse(format!("{} is given twice", shown(args[at]))))
            }
            () if args.is(at, "command") => Ok(fault.command(value(at)?)),
            () if args.is(at, "key") => value(at).map(|_| fault.key(args[at + 1])),
            () if args.is(at, "client") => Ok(fault.client(value(at)?)),
            () if args.is(at, "skip") => Ok(fault.skip(count(at)?)),
            () if args.is(at, "times") => Ok(fault.times(count(at)?)),
            () => Err(misuse(format!(
                "{} is no option of a fault (quote a text that has spaces)",
                shown(args[at])
            ))),
        })
    }

    /// The table's name for the command that it is about. Fails if it could never act as it is meant to.
    fn check(&self, engine: &Engine) -> Result<Option<&'static str>, String> {
        if let Action::Error(text) = &self.action
            && (text.trim().is_empty() || text.contains(['\r', '\n']))
        {
            return Err("an error's text is one line, such as 'LOADING try again'".into());
        } else if self.times == Some(0) {
            return Err("TIMES is 1 or more".into());
        } else if let Some(glob) = self.key.as_deref().filter(|glob| !glob::is_complete(glob)) {
            let examples = r"a glob looks like 'job:*', 'job:[0-9]' or 'job\[1\]'";
            return Err(format!("the glob {} is unfinished; {examples}", shown(glob)));
        }
        let Some(name) = &self.command else { return Ok(None) };
        let words: Vec<_> = name.splitn(2, [' ', '|']).map(str::as_bytes).collect();
        let command = engine.find_command(Args(&words));
        match command.filter(|command| words.len() == 1 || command.name.contains('|')) {
            Some(command) if command.name.starts_with("sandbox.") => {
                Err("SANDBOX commands are exempt from faults".into())
            }
            Some(command) => Ok(Some(command.name)),
            None => Err(format!("{} is no command of this server", shown(name.as_bytes()))),
        }
    }
}

/// As `SANDBOX.FAULT ADD` takes it from `redis-cli`.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let word = |word: &[u8]| match word.escape_ascii().to_string() {
            plain if plain.len() == word.len() && !plain.is_empty() && !plain.contains(' ') => plain,
            escaped => format!("\"{escaped}\""),
        };
        match &self.action {
            Action::Error(text) => write!(f, "ERROR {}", word(text.as_bytes()))?,
            Action::Delay { ms } => write!(f, "DELAY {ms}")?,
            plain => PLAIN_ACTIONS.iter().filter(|it| it.1 == *plain).try_for_each(|it| f.write_str(it.0))?,
        }
        let options = [
            ("COMMAND", self.command.as_ref().map(|name| word(name.as_bytes()))),
            ("KEY", self.key.as_deref().map(word)),
            ("CLIENT", self.client.as_ref().map(|name| word(name.as_bytes()))),
            ("SKIP", (self.skip > 0).then(|| self.skip.to_string())),
            ("TIMES", self.times.map(|times| times.to_string())),
        ];
        options.iter().try_for_each(|(name, value)| value.iter().try_for_each(|it| write!(f, " {name} {it}")))
    }
}

fn shown(word: &[u8]) -> String {
    format!("'{}'", word[..word.len().min(64)].escape_ascii())
}

pub(super) fn misuse(problem: String) -> Error {
    format!("ERR {problem}; the form is {FORM}").into()
}

/// What a fault's `COMMAND`, `KEY` and `CLIENT` are compared with.
#[derive(Default)]
struct Subject {
    command: &'static str,
    keys: Vec<Blob>,
    client: Blob,
}

impl Subject {
    fn add_channel(&mut self, channel: &[u8]) {
        let locks = layout::parse_channel(channel).into_iter().flat_map(|parsed| parsed.locks);
        self.keys.extend(locks.chain([channel]).map(Blob::from));
    }
}

struct Armed {
    id: u64,
    fault: Fault,
    command: Option<&'static str>,
    matches: u64,
}

impl Armed {
    fn hits(&self) -> u64 {
        self.matches.saturating_sub(self.fault.skip)
    }

    fn is_spent(&self) -> bool {
        Some(self.hits()) == self.fault.times
    }

    /// Counts the subject if it matches. Returns whether to act on it.
    fn strikes(&mut self, subject: &Subject) -> bool {
        let Fault { key, client, .. } = &self.fault;
        let parent = subject.command.split('|').next();
        let matches = !self.is_spent()
            && self.command.is_none_or(|name| name == subject.command || Some(name) == parent)
            && key.as_ref().is_none_or(|glob| subject.keys.iter().any(|key| glob::matches(glob, key)))
            && client.as_ref().is_none_or(|name| *name.as_bytes() == *subject.client);
        self.matches += u64::from(matches);
        matches && self.hits() > 0
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    /// In order of their ids.
    armed: Vec<Armed>,
    last_id: u64,
    /// For each session whose next request has been held back, the fault that did it.
    delayed: HashMap<SessionId, u64>,
    /// The request that is running.
    request: Subject,
    /// Whether the next message comes from a `PUBLISH`, as against a release or a keyspace event.
    publishing: bool,
}

impl Faults {
    pub fn add(&mut self, engine: &Engine, fault: Fault) -> Result<u64, String> {
        let command = fault.check(engine)?;
        if self.armed.len() == MAX_FAULTS {
            self.armed.retain(|armed| !armed.is_spent());
        }
        if self.armed.len() == MAX_FAULTS {
            return Err(format!("a sandbox takes {MAX_FAULTS} faults at once, so clear some first"));
        }
        self.last_id += 1;
        self.armed.push(Armed { id: self.last_id, fault, command, matches: 0 });
        Ok(self.last_id)
    }

    pub fn remove(&mut self, id: u64) {
        self.armed.retain(|armed| armed.id != id);
    }

    pub fn clear(&mut self) {
        self.armed.clear();
    }

    pub fn hits(&self, id: u64) -> u64 {
        self.armed.iter().find(|armed| armed.id == id).map_or(0, Armed::hits)
    }

    /// The faults that can still act, and how often each has.
    pub fn list(&self) -> Vec<(Fault, u64)> {
        let live = self.armed.iter().filter(|armed| !armed.is_spent());
        live.map(|armed| (armed.fault.clone(), armed.hits())).collect()
    }

    pub(super) fn rule(&mut self, session: &Session, command: Option<&Command>, args: Args) -> Ruling {
        let already_tried = self.delayed.remove(&session.id).unwrap_or(0);
        if self.armed.is_empty() {
            return Ruling::Run;
        }
        let mut request = Subject { client: session.name.clone(), ..Subject::default() };
        if let Some(command) = command {
            request.command = command.name;
            request.keys.extend(command.keys(args).map(Blob::from));
            let channels =
                if command.replies_with_pushes() { args.len() } else { command.has(flag::PUBSUB).into() };
            args.rest(1).take(channels).for_each(|channel| request.add_channel(channel));
        }
        for armed in self.armed.iter_mut().filter(|armed| armed.id > already_tried) {
            let ruling = match &armed.fault.action {
                Action::Error(text) => Ruling::Fail(text.clone().into()),
                Action::Delay { ms } => Ruling::Delay(*ms),
                Action::Disconnect => Ruling::Disconnect,
                Action::DropReply => Ruling::RunUnanswered,
                Action::DropPublish | Action::DropScriptPublish | Action::DropNotify => continue,
            };
            if !armed.strikes(&request) {
                continue;
            }
            match ruling {
                Ruling::Delay(0) => continue,
                Ruling::Delay(_) => drop(self.delayed.insert(session.id, armed.id)),
                Ruling::RunUnanswered => self.request = request,
                _ => {}
            }
            return ruling;
        }
        self.request = request;
        Ruling::Run
    }

    pub(super) fn drops(&mut self, engine: &Engine, message: Message) -> bool {
        let published = std::mem::take(&mut self.publishing);
        if self.armed.is_empty() {
            return false;
        }
        let mut subject = Subject { command: self.request.command, ..Subject::default() };
        let actions: &[Action] = match message {
            // A release announces itself on two kinds of channel. The unheard one must not use up a fault.
            Message::Published { subscribers: 0, .. } if !published => return false,
            Message::Published { channel, .. } => {
                subject.client = self.request.client.clone();
                subject.add_channel(channel);
                if published && engine.is_in_script() {
                    subject.keys.extend_from_slice(&self.request.keys);
                    &[Action::DropPublish, Action::DropScriptPublish]
                } else {
                    &[Action::DropPublish]
                }
            }
            Message::Notified { key, to } => {
                let Some(session) = engine.open_session(to) else { return false };
                subject.client = session.name.clone();
                subject.keys.push(key.into());
                &[Action::DropNotify]
            }
        };
        self.armed.iter_mut().any(|armed| {
            // To those who write a fault, a script's message comes from `PUBLISH` as much as from `EVAL`.
            let named = armed.command.filter(|name| published && is_publish(name));
            subject.command = named.unwrap_or(self.request.command);
            actions.contains(&armed.fault.action) && armed.strikes(&subject)
        })
    }

    pub(super) fn observe(&mut self, signal: Signal) {
        match signal {
            Signal::Calling(command, _) => self.publishing = is_publish(command.name),
            Signal::Settled => self.request = Subject::default(),
            Signal::Closed(session) => drop(self.delayed.remove(&session)),
            _ => {}
        }
    }
}

fn is_publish(command: &str) -> bool {
    matches!(command, "publish" | "spublish")
}
