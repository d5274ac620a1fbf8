//! The command table.
//!
//! One row and one function define a command. Requests, `MULTI`, scripts and `COMMAND` all use the row.
//! A handler may rely on its row's arity, writes to a reply sink, and never asks who called it.

mod bounded_counter;
mod client;
mod client_tracking;
mod config;
mod connection;
mod counters;
mod expiry;
mod hashes;
mod info;
mod introspection;
mod keys;
mod list_pops;
mod lists;
pub(crate) mod locks;
mod parse;
mod pubsub;
mod sample;
mod scan;
mod scripting;
mod server;
mod set_options;
mod sets;
mod sorted_set_pops;
mod sorted_set_ranges;
mod sorted_sets;
mod strings;
mod transactions;

use hashbrown::HashTable;

use super::Engine;
use crate::resp::{Args, Error, Outcome, Reply, number};

/// Each family's ACL category, and its rows.
const FAMILIES: &[(&str, &[Command])] = &[
    ("connection", connection::COMMANDS),
    ("connection", client::COMMANDS),
    ("connection", introspection::COMMANDS),
    ("", server::COMMANDS),
    ("keyspace", keys::COMMANDS),
    ("keyspace", expiry::COMMANDS),
    ("string", strings::COMMANDS),
    ("string", counters::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("list", lists::COMMANDS),
    ("list", list_pops::COMMANDS),
    ("set", sets::COMMANDS),
    ("sortedset", sorted_sets::COMMANDS),
    ("sortedset", sorted_set_ranges::COMMANDS),
    ("sortedset", sorted_set_pops::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("transaction", transactions::COMMANDS),
    ("scripting", scripting::COMMANDS),
    ("lock", locks::COMMANDS),
];

pub(crate) mod flag {
    pub const WRITE: u32 = 1 << 0;
    pub const READ: u32 = 1 << 1;
    /// May add data, which a full server refuses.
    pub const DENY_OOM: u32 = 1 << 2;
    /// Hidden from `MONITOR`.
    pub const ADMIN: u32 = 1 << 3;
    pub const PUBSUB: u32 = 1 << 4;
    pub const NO_SCRIPT: u32 = 1 << 5;
    pub const BLOCKING: u32 = 1 << 6;
    pub const FAST: u32 = 1 << 7;
    pub const NO_AUTH: u32 = 1 << 8;
    pub const NO_MULTI: u32 = 1 << 9;
    /// Not itself a write, but paused and refused in read-only scripts as one is.
    pub const MAY_WRITE: u32 = 1 << 10;
    /// Runs at once inside `MULTI`.
    pub const NOT_QUEUED: u32 = 1 << 11;
    /// Allowed on a RESP2 connection that is subscribed.
    pub const SUBSCRIBER: u32 = 1 << 12;
    /// Runs a script.
    pub const SCRIPT: u32 = 1 << 13;
}

/// Which arguments are keys.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// The argument at this index says how many follow it.
    Counted(u8),
    /// The same, each with a value after it.
    CountedPairs(u8),
}

impl Keys {
    pub const ONE: Keys = Keys::Range { first: 1, last: 1, step: 1 };
    pub const TWO: Keys = Keys::Range { first: 1, last: 2, step: 1 };
    pub const ALL: Keys = Keys::Range { first: 1, last: -1, step: 1 };
    pub const ALL_BUT_LAST: Keys = Keys::Range { first: 1, last: -2, step: 1 };
}

pub(crate) type Handler = fn(&mut Engine, Args, &mut dyn Reply) -> Outcome;

pub(crate) struct Command {
    /// In lower case. A subcommand's is `parent|child`.
    pub name: &'static str,
    /// The number of arguments, the name included, or its negative for "at least".
    pub arity: i8,
    pub flags: u32,
    pub keys: Keys,
    pub handler: Handler,
    pub subcommands: &'static [Command],
}

pub(crate) const fn row(name: &'static str, arity: i8, flags: u32, keys: Keys, handler: Handler) -> Command {
    Command { name, arity, flags, keys, handler, subcommands: &[] }
}

/// A command that is only a name for its subcommands.
pub(crate) const fn container(name: &'static str, subcommands: &'static [Command]) -> Command {
    Command { subcommands, ..row(name, -2, 0, Keys::None, |_, _, _| Err(Error::SYNTAX)) }
}

impl Command {
    /// Whether it has any of `flags`.
    #[inline]
    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts(&self, arguments: usize) -> bool {
        let wanted = self.arity.unsigned_abs().into();
        arguments == wanted || (self.arity < 0 && arguments > wanted)
    }

    /// Subscribing and unsubscribing are confirmed even under `CLIENT REPLY OFF`.
    #[inline]
    pub fn replies_with_pushes(&self) -> bool {
        self.has(flag::PUBSUB) && self.has(flag::SUBSCRIBER)
    }

    pub fn keys<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (range, step) = match self.keys {
            Keys::None => (0..0, 1),
            Keys::Range { first, last, step } => {
                let last =
                    if last < 0 { args.len().saturating_add_signed(last.into()) } else { last as usize };
                (first.into()..last + 1, step.into())
            }
            Keys::Counted(at) | Keys::CountedPairs(at) => {
                let step = if matches!(self.keys, Keys::Counted(_)) { 1 } else { 2 };
                let first = usize::from(at) + 1;
                let count = args.get(first - 1).and_then(|count| number::parse_integer(count)).unwrap_or(0);
                (first..first.saturating_add((count.max(0) as usize * step).saturating_sub(step - 1)), step)
            }
        };
        args.0.get(range).unwrap_or_default().iter().copied().step_by(step)
    }

    fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        self.subcommands
            .iter()
            .find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(name))
    }
}

/// The commands that one server has, by name.
pub(crate) struct Commands {
    families: Vec<(&'static str, &'static [Command])>,
    /// Each with the [`ends`] of its name.
    by_name: HashTable<(u64, &'static Command)>,
}

impl Commands {
    pub fn new() -> Commands {
        let mut commands = Commands { families: Vec::new(), by_name: HashTable::with_capacity(400) };
        FAMILIES.iter().for_each(|&(category, rows)| commands.add(category, rows));
        commands
    }

    pub fn add(&mut self, category: &'static str, rows: &'static [Command]) {
        self.families.push((category, rows));
        for command in rows {
            let ends = ends(command.name.as_bytes());
            self.by_name.insert_unique(hash(ends), (ends, command), |&(other, _)| hash(other));
        }
    }

    /// As [`add`](Self::add), in place of any commands with the same names.
    pub fn add_over(&mut self, category: &'static str, rows: &'static [Command]) {
        self.by_name.retain(|(_, old)| rows.iter().all(|new| new.name != old.name));
        self.add(category, rows);
    }

    /// Every top-level command, with its ACL category.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &'static Command)> {
        let is_current =
            |row: &Command| self.named(row.name.as_bytes()).is_some_and(|named| std::ptr::eq(named, row));
        let rows =
            self.families.iter().flat_map(|&(category, rows)| rows.iter().map(move |row| (category, row)));
        rows.filter(move |&(_, row)| is_current(row))
    }

    #[inline]
    fn named(&self, name: &[u8]) -> Option<&'static Command> {
        let given = ends(name);
        let found = self.by_name.find(hash(given), |&(ends, command)| {
            spells(given, ends)
                && name.len() == command.name.len()
                && (name.len() <= 8 || has_middle(name, command.name.as_bytes()))
        });
        found.map(|&(_, command)| command)
    }

    /// The command or subcommand that a request names.
    #[inline]
    pub fn get(&self, args: Args) -> Option<&'static Command> {
        let command = self.named(args[0])?;
        if command.subcommands.is_empty() || args.len() == 1 {
            Some(command)
        } else {
            command.subcommand(args[1])
        }
    }

    #[inline]
    pub fn find(&self, args: Args) -> Outcome<&'static Command> {
        self.get(args).ok_or_else(|| self.unknown(args))
    }

    #[cold]
    fn unknown(&self, args: Args) -> Error {
        const SHOWN_BYTES: usize = 128;
        let shown =
            |index: usize, most: usize| args[index].iter().copied().take(most).take_while(|&byte| byte != 0);
        if let Some(parent) = self.named(args[0]) {
            let help = format!("'. Try {} HELP.", parent.name.to_uppercase());
            return Error::quoting(
                "ERR unknown subcommand '",
                &shown(1, SHOWN_BYTES).collect::<Vec<_>>(),
                &help,
            );
        }
        let mut listed = Vec::new();
        for index in 1..args.len() {
            let Some(room @ 1..) = SHOWN_BYTES.checked_sub(listed.len()) else { break };
            listed.extend([b'\''].into_iter().chain(shown(index, room)).chain(*b"' "));
        }
        let lead_in = if listed.is_empty() { &b"'"[..] } else { b"', with args beginning with: " };
        [b"ERR unknown command '", &shown(0, SHOWN_BYTES).collect::<Vec<_>>()[..], lead_in, &listed]
            .concat()
            .into()
    }
}

const CASE_BITS: u64 = u64::from_ne_bytes([0x20; 8]);

/// The first and last four bytes of a name. For most that is all of it, to be compared in one step.
#[inline]
fn ends(name: &[u8]) -> u64 {
    match (name.first_chunk().zip(name.last_chunk()), name) {
        (Some((&first, &last)), _) => {
            u64::from(u32::from_le_bytes(first)) << 32 | u64::from(u32::from_le_bytes(last))
        }
        (None, &[first, second, third]) => u32::from_le_bytes([first, second, third, 0]).into(),
        _ => u64::MAX,
    }
}

/// Whether `given` is `wanted` in any case. In a name, only lower-case letters have both bits 5 and 6 set.
#[inline]
fn spells(given: u64, wanted: u64) -> bool {
    given | (wanted & wanted >> 1 & CASE_BITS) == wanted
}

/// Compares what [`ends`] leaves out of two longer names of one length.
#[inline]
fn has_middle(given: &[u8], wanted: &[u8]) -> bool {
    match given[4..].first_chunk().zip(wanted[4..].first_chunk()).filter(|_| given.len() <= 16) {
        Some((&given, &wanted)) => spells(u64::from_le_bytes(given), u64::from_le_bytes(wanted)),
        None => given.eq_ignore_ascii_case(wanted),
    }
}

#[inline]
fn hash(ends: u64) -> u64 {
    (ends | CASE_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24)
}

/// The `HELP` subcommand of any container.
pub(crate) fn help(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let parent = engine.commands.find(Args(&args[..1]))?;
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

#[cfg(test)]
mod tests {
    use super::Commands;

    #[test]
    fn a_name_matches_in_any_case_and_with_no_other_change() {
        let commands = Commands::new();
        for (_, command) in commands.iter() {
            for (at, byte) in (0..command.name.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte)))
            {
                let mut name = command.name.as_bytes().to_vec();
                name[at] = byte;
                let is_found = commands.named(&name).is_some_and(|found| found.name == command.name);
                assert_eq!(
                    is_found,
                    name.eq_ignore_ascii_case(command.name.as_bytes()),
                    "{}",
                    name.escape_ascii()
                );
            }
        }
    }
}
