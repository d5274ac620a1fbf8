//! Describes a request, before it runs, in a form that can be compared between runs of a program: its
//! [`Operation`] and its keys, without the values, which may be random.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::names::KeyName;
use crate::engine::commands::{Command, Role, flag};
use crate::engine::hooks::Request;
use crate::engine::{DbKey, Engine};
use crate::model;
use crate::resp::Args;

/// The limit on keys kept for one request. No lock library sends more.
const MAX_KEYS: usize = 64;

/// Leasehold's own client has one script for each kind of lock. The script's first argument is a *verb*,
/// which selects what the script does. These are the verbs that the explorer tells apart.
const CLIENT_VERBS: [&str; 6] = ["acquire", "release", "renew", "shorten", "inspect", "force"];

/// The keys that Redisson and StackExchange.Redis read when they connect.
const CONNECTION_PROBE_KEYS: [&[&str]; 2] = [&["test1", "test2"], &["__Booksleeve_TieBreak"]];

/// What a request does, without its keys and values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Command(&'static str),
    /// A script, identified by a hash of its SHA-1 digest so that `EVAL` and `EVALSHA` match.
    Script {
        digest_hash: u64,
        /// The script's first argument, if that is one of [`CLIENT_VERBS`].
        verb: Option<&'static str>,
    },
    /// A transaction, identified by a hash of the names of its commands.
    Transaction(u64),
}

impl Operation {
    /// The operation's name in a trial's description.
    pub fn label(self) -> String {
        match self {
            // A subcommand's name has the form `client|list`.
            Operation::Command(name) => name.to_uppercase().replace('|', " "),
            Operation::Script { .. } => "script".into(),
            Operation::Transaction(_) => "transaction".into(),
        }
    }
}

/// A description of a request that is about to run.
pub(super) struct Call {
    pub command: &'static Command,
    pub operation: Operation,
    /// The request's keys, or the channel that it publishes to. The `DbKey` has the exact name, and the
    /// `KeyName` is the form that is compared between runs.
    pub keys: SmallVec<[(DbKey, KeyName); 1]>,
}

impl Call {
    /// Returns `None` for a request that will be refused, that controls the sandbox, or that will only be
    /// queued in a transaction.
    pub fn of(engine: &Engine, Request { session, command, args }: Request) -> Option<Call> {
        let command = command.filter(|command| command.accepts(args.len()) && session.authenticated)?;
        if command.has(flag::CONTROL) || (session.is_in_transaction() && !command.has(flag::NOT_QUEUED)) {
            return None;
        }
        let mut keys = SmallVec::<[(DbKey, KeyName); 1]>::new();
        let mut add_key = |key: &[u8]| {
            let key = DbKey::new(session.db(), key);
            if keys.len() < MAX_KEYS && keys.iter().all(|(known, _)| *known != key) {
                keys.push((key.clone(), KeyName::of(&key)));
            }
        };
        command.keys(args).chain((command.role == Role::Publishes).then(|| args[1])).for_each(&mut add_key);
        let operation = if command.has(flag::SCRIPT) {
            script_operation(engine, command, args)?
        } else if command.has(flag::RUNS_QUEUED) {
            // The command is `EXEC`, so its keys are those of the queued commands.
            for (queued, args) in session.queued() {
                queued.keys(Args(&args.borrow())).for_each(&mut add_key);
            }
            let names: Vec<_> = session.queued().iter().map(|(queued, _)| queued.name).collect();
            Operation::Transaction(FixedState::default().hash_one(names))
        } else {
            Operation::Command(command.name)
        };
        Some(Call { command, operation, keys })
    }

    pub fn key_names(&self) -> impl Iterator<Item = &KeyName> {
        self.keys.iter().map(|(_, name)| name)
    }

    /// Whether the request empties or lists a whole database.
    pub fn covers_all_keys(&self) -> bool {
        matches!(self.command.name, "flushall" | "flushdb" | "keys" | "scan")
    }

    /// Whether a client library sends the request for its own purposes, and not as part of the program's
    /// work.
    pub fn is_library_traffic(&self) -> bool {
        // A helper key holds a lock library's bookkeeping, such as the queue of a fair lock.
        self.keys.iter().any(|(key, _)| model::is_helper_key(&key.key))
            || CONNECTION_PROBE_KEYS
                .iter()
                .any(|probe| self.key_names().map(|name| &*name.text).eq(probe.iter().copied()))
    }
}

/// Returns a script call's operation. Returns `None` if the reply will be `NOSCRIPT`, after which the client
/// loads the script and calls it again.
fn script_operation(engine: &Engine, command: &Command, args: Args) -> Option<Operation> {
    let digest = match command.name.starts_with("evalsha") {
        true => engine.has_script(args[1]).then(|| args[1].to_ascii_lowercase())?,
        false => format!("{:x}", Sha1::digest(args[1])).into_bytes(),
    };
    // A script call is `EVAL script numkeys key... argument...`.
    let first_argument = args.get(3 + command.keys(args).count());
    let verb = CLIENT_VERBS.into_iter().find(|verb| first_argument == Some(&verb.as_bytes()));
    Some(Operation::Script { digest_hash: FixedState::default().hash_one(digest), verb })
}
