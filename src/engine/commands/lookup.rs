//! Finds the [`Command`] that a request names, in any letter case, or builds Redis's error for an unknown
//! one.

use std::ops::Deref;

use hashbrown::HashTable;

use super::{Command, GROUPS};
use crate::resp::{Args, Error};

/// No command has a longer name than this.
const MAX_NAME_BYTES: usize = 32;

/// A command or subcommand, with a number that no other command of its server has. The numbers count from 0,
/// so that they can index the server's statistics.
#[derive(Clone, Copy)]
pub(crate) struct NumberedCommand {
    pub command: &'static Command,
    pub number: usize,
}

impl Deref for NumberedCommand {
    type Target = Command;

    #[inline]
    fn deref(&self) -> &Command {
        self.command
    }
}

/// The commands that one server has, by name.
pub(crate) struct Commands {
    /// The groups of related commands, each with its ACL category.
    groups: Vec<(&'static str, &'static [Command])>,
    /// Each name is stored twice: in lower case, which scripts usually use, and in upper case, which clients
    /// usually use. So most look-ups need no conversion.
    by_name: HashTable<(Box<[u8]>, NumberedCommand)>,
    /// Every command, each followed by its subcommands. A command's number is its index here.
    by_number: Vec<&'static Command>,
}

impl Commands {
    pub fn new() -> Commands {
        let mut commands = Commands { groups: Vec::new(), by_name: HashTable::new(), by_number: Vec::new() };
        GROUPS.iter().for_each(|&(category, group)| commands.add(category, group));
        commands
    }

    /// Adds a group of commands. They replace any earlier commands with the same names.
    pub fn add(&mut self, category: &'static str, group: &'static [Command]) {
        self.groups.push((category, group));
        for command in group {
            let (name, numbered) =
                (command.name.as_bytes(), NumberedCommand { command, number: self.by_number.len() });
            for name in [name.into(), name.to_ascii_uppercase().into_boxed_slice()] {
                let entry = self.by_name.entry(
                    hash_of(&name),
                    |(other, _)| *other == name,
                    |(other, _)| hash_of(other),
                );
                entry.insert((name, numbered));
            }
            self.by_number.push(command);
            self.by_number.extend(command.subcommands);
        }
    }

    pub fn with_number(&self, number: usize) -> &'static Command {
        self.by_number[number]
    }

    /// Every top-level command, with its ACL category.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &'static Command)> {
        // A command that a later group replaced is left out.
        let is_current = |command: &Command| {
            self.top_level(command.name.as_bytes()).is_some_and(|found| std::ptr::eq(found.command, command))
        };
        let all = self
            .groups
            .iter()
            .flat_map(|&(category, group)| group.iter().map(move |command| (category, command)));
        all.filter(move |&(_, command)| is_current(command))
    }

    /// The top-level command with this name.
    #[inline(always)]
    fn top_level(&self, name: &[u8]) -> Option<NumberedCommand> {
        self.with_exact_name(name).or_else(|| self.top_level_in_mixed_case(name))
    }

    #[inline(always)]
    fn with_exact_name(&self, name: &[u8]) -> Option<NumberedCommand> {
        self.by_name.find(hash_of(name), |(other, _)| **other == *name).map(|&(_, command)| command)
    }

    #[cold]
    fn top_level_in_mixed_case(&self, name: &[u8]) -> Option<NumberedCommand> {
        let lower_case = (name.len() <= MAX_NAME_BYTES).then(|| name.to_ascii_lowercase())?;
        self.with_exact_name(&lower_case)
    }

    /// The command or subcommand that a request names.
    #[inline]
    pub fn get(&self, args: Args) -> Option<&'static Command> {
        self.get_numbered(args).map(|found| found.command)
    }

    /// As [`Self::get`], with the command's number.
    #[inline(always)]
    pub fn get_numbered(&self, args: Args) -> Option<NumberedCommand> {
        let found = self.top_level(args[0])?;
        if found.subcommands.is_empty() || args.len() == 1 {
            return Some(found);
        }
        // Subcommands are numbered consecutively, right after their parent.
        let number = found.number + 1 + found.subcommand_index(args[1])?;
        Some(NumberedCommand { command: self.with_number(number), number })
    }

    /// The error for a request that names no command.
    #[cold]
    pub fn unknown_command_error(&self, args: Args) -> Error {
        // Like Redis, the error quotes at most this much of the name, and about as much of the other
        // arguments. Each quotation also ends at a NUL byte, as a C string does.
        const SHOWN_BYTES: usize = 128;
        let shown = |index: usize, max_bytes: usize| {
            args[index].iter().copied().take(max_bytes).take_while(|&byte| byte != 0)
        };
        if let Some(parent) = self.top_level(args[0]) {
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

/// Hashes a name's length and three of its bytes, which is enough to tell most commands apart. Clients cannot
/// add names to the table, so a weak hash is safe.
#[inline]
fn hash_of(name: &[u8]) -> u64 {
    /// Multiplying by 2⁶⁴ divided by the golden ratio spreads a small number over the product's high bits.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let [first, second, .., last] = *name else { return 0 };
    let sample = u32::from_le_bytes([first, second, last, name.len() as u8]);
    // The table uses the lowest bits of a hash as well as the highest, so the rotation moves some of the
    // well-mixed high bits to the bottom.
    u64::from(sample).wrapping_mul(MULTIPLIER).rotate_left(24)
}

#[cfg(test)]
mod tests {
    use super::Commands;

    #[test]
    fn a_name_with_one_byte_replaced_matches_only_if_it_differs_just_in_letter_case() {
        let commands = Commands::new();
        for command in super::GROUPS.iter().flat_map(|&(_, group)| group) {
            for (at, byte) in (0..command.name.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte)))
            {
                let mut name = command.name.as_bytes().to_vec();
                name[at] = byte;
                let is_found = commands.top_level(&name).is_some_and(|found| found.name == command.name);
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
