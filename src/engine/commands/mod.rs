//! The command table, and the function that runs each command, called its *handler*.
//!
//! Each submodule lists its commands as *rows*, which [`row`] builds. A row gives a command's name, arity,
//! [flags](flag), key positions and handler. Connections, `MULTI`, scripts and `COMMAND` all work from the
//! row. The arity is checked before the handler runs. A handler writes its result to a [`Reply`], so it works
//! the same for a connection and for a script.

mod bit_fields;
mod bit_operations;
mod bitmaps;
mod bounded_counter;
mod client;
mod client_list;
mod client_tracking;
mod config;
mod connection;
mod counters;
mod destination;
mod expiry;
mod growth;
mod hashes;
mod hyperloglog;
mod info;
mod introspection;
mod key_positions;
mod keys;
mod list_pops;
mod lists;
mod lock_info;
mod locks;
mod lookup;
mod parse;
mod pubsub;
mod role;
mod sample;
mod scan;
mod scripting;
mod server;
mod set_algebra;
mod set_difference;
mod set_options;
mod sets;
mod sort;
mod sorted_set_algebra;
mod sorted_set_pops;
mod sorted_set_ranges;
mod sorted_sets;
mod streams;
mod strings;
mod transactions;

pub(crate) use self::growth::Growth;
pub(super) use self::growth::SMALL_VALUE_BYTES;
pub(crate) use self::key_positions::Keys;
pub(crate) use self::lookup::{Commands, NumberedCommand};
pub(crate) use self::role::Role;
pub(super) use self::streams::resume_read;
use super::Engine;
use crate::resp::{Args, Error, Outcome, Reply};

/// The built-in commands, in groups of related commands, each with the group's ACL category. An empty
/// category means none.
const GROUPS: &[(&str, &[Command])] = &[
    ("connection", connection::COMMANDS),
    ("connection", client::COMMANDS),
    ("connection", introspection::COMMANDS),
    ("", server::COMMANDS),
    ("keyspace", keys::COMMANDS),
    ("keyspace", expiry::COMMANDS),
    ("keyspace", sort::COMMANDS),
    ("string", strings::COMMANDS),
    ("string", counters::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("bitmap", bit_fields::COMMANDS),
    ("bitmap", bit_operations::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("list", lists::COMMANDS),
    ("list", list_pops::COMMANDS),
    ("set", sets::COMMANDS),
    ("set", set_algebra::COMMANDS),
    ("sortedset", sorted_sets::COMMANDS),
    ("sortedset", sorted_set_ranges::COMMANDS),
    ("sortedset", sorted_set_pops::COMMANDS),
    ("sortedset", sorted_set_algebra::COMMANDS),
    ("stream", streams::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("transaction", transactions::COMMANDS),
    ("scripting", scripting::COMMANDS),
    ("lock", locks::COMMANDS),
];

/// The bits of [`Command::flags`]. Each comment describes a command that has the flag.
pub(crate) mod flag {
    /// May change keys.
    pub const WRITE: u32 = 1 << 0;
    /// Reads keys and changes none.
    pub const READ: u32 = 1 << 1;
    /// May add data, so it is refused when memory is full.
    pub const DENY_OOM: u32 = 1 << 2;
    /// Administers the server, and is hidden from `MONITOR`.
    pub const ADMIN: u32 = 1 << 3;
    /// Is a pub/sub command.
    pub const PUBSUB: u32 = 1 << 4;
    /// Refused inside a script.
    pub const NO_SCRIPT: u32 = 1 << 5;
    /// May make its connection wait.
    pub const BLOCKING: u32 = 1 << 6;
    /// Takes so little time that the server need not read the clock again before the next request.
    pub const FAST: u32 = 1 << 7;
    /// Allowed before the password has been given.
    pub const NO_AUTH: u32 = 1 << 8;
    /// Refused inside `MULTI`.
    pub const NO_MULTI: u32 = 1 << 9;
    /// Is not marked `WRITE`, but may have effects, as `EVAL` and `PUBLISH` may. Like a write, it waits
    /// during `CLIENT PAUSE WRITE` and is refused in read-only scripts.
    pub const MAY_WRITE: u32 = 1 << 10;
    /// Runs at once inside `MULTI`, instead of being queued.
    pub const NOT_QUEUED: u32 = 1 << 11;
    /// Allowed on a RESP2 connection that is subscribed.
    pub const SUBSCRIBER: u32 = 1 << 12;
    /// Runs a script.
    pub const SCRIPT: u32 = 1 << 13;
    /// Runs the commands that `MULTI` has queued.
    pub const RUNS_QUEUED: u32 = 1 << 14;
    /// Controls a sandbox (a server for tests), so the sandbox's injected faults do not apply to it.
    pub const CONTROL: u32 = 1 << 15;
}

pub(crate) type Handler = fn(&mut Engine, Args, &mut dyn Reply) -> Outcome;

/// One row of the command table.
pub(crate) struct Command {
    /// The name in lower case. A subcommand's name is `parent|child`.
    pub name: &'static str,
    /// The number of arguments, including the name. A negative arity, `-n`, means at least `n`.
    pub arity: i8,
    pub flags: u32,
    pub keys: Keys,
    pub handler: Handler,
    /// The subcommands, such as `CONFIG GET`, that the next argument selects.
    pub subcommands: &'static [Command],
    /// How the command can add data, which decides whether it runs when memory is full.
    pub growth: Growth,
    /// What the command does to a key that is used as a lock.
    pub role: Role,
    /// Returns the error, if any, that a request gets while the server emulates Redis Cluster, which has only
    /// database 0.
    pub cluster_refusal: fn(Args) -> Option<Error>,
    /// Whether the argument at an index is a secret, such as a password, that `MONITOR` must hide.
    pub is_secret: fn(Args, usize) -> bool,
}

/// Builds a row. The methods of [`Command`] change the fields that are given defaults here.
pub(crate) const fn row(name: &'static str, arity: i8, flags: u32, keys: Keys, handler: Handler) -> Command {
    let growth = if flags & flag::DENY_OOM == 0 { Growth::Never } else { Growth::ByArguments };
    Command {
        name,
        arity,
        flags,
        keys,
        handler,
        subcommands: &[],
        growth,
        role: Role::Other,
        cluster_refusal: |_| None,
        is_secret: |_, _| false,
    }
}

/// Builds the row of a command, such as `CONFIG`, that does nothing without a subcommand.
pub(crate) const fn container(name: &'static str, subcommands: &'static [Command]) -> Command {
    Command { subcommands, ..row(name, -2, 0, Keys::None, |_, _, _| Err(Error::SYNTAX)) }
}

impl Command {
    /// Replaces the [`Growth`] that the row's flags imply.
    pub const fn grows(self, growth: Growth) -> Command {
        Command { growth, ..self }
    }

    /// Sets [`Self::role`].
    pub const fn with_role(self, role: Role) -> Command {
        Command { role, ..self }
    }

    /// Sets [`Self::cluster_refusal`].
    pub const fn refused_in_cluster(self, cluster_refusal: fn(Args) -> Option<Error>) -> Command {
        Command { cluster_refusal, ..self }
    }

    /// Sets [`Self::is_secret`].
    pub const fn with_secrets(self, is_secret: fn(Args, usize) -> bool) -> Command {
        Command { is_secret, ..self }
    }

    /// Whether the command has any of `flags`.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    /// Whether the arity allows this many arguments, counting the name.
    #[inline]
    pub fn accepts(&self, arguments: usize) -> bool {
        let wanted = self.arity.unsigned_abs().into();
        arguments == wanted || (self.arity < 0 && arguments > wanted)
    }

    /// Whether the command subscribes or unsubscribes. Its replies are pushes, which are sent even under
    /// `CLIENT REPLY OFF`.
    #[inline]
    pub fn replies_with_pushes(&self) -> bool {
        self.has(flag::PUBSUB) && self.has(flag::SUBSCRIBER)
    }

    /// The keys that a request for this command names.
    pub fn keys<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys.among(args)
    }

    /// Finds a subcommand by the part of its name that follows `parent|`.
    fn subcommand_index(&self, name: &[u8]) -> Option<usize> {
        self.subcommands
            .iter()
            .position(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(name))
    }
}

/// The `HELP` subcommand of any command that has subcommands.
pub(crate) fn help(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let parent = engine.commands.get(Args(&args[..1])).expect("a subcommand has a parent");
    reply.array(parent.subcommands.len() + 1)?;
    reply.status(
        format!("{} <subcommand> [<arg> ...]. Subcommands are:", parent.name.to_uppercase()).as_bytes(),
    )?;
    parent
        .subcommands
        .iter()
        .try_for_each(|sub| reply.status(sub.name[parent.name.len() + 1..].to_uppercase().as_bytes()))
}

/// The error for a subcommand that has more arguments than it can use.
fn misused_subcommand(args: Args) -> Error {
    let help = format!("'. Try {} HELP.", args[0].to_ascii_uppercase().escape_ascii());
    Error::quoting("ERR unknown subcommand or wrong number of arguments for '", args[1], &help)
}
