//! Finding the command that a request names, in any letter case.

use hashbrown::HashTable;

use super::{Command, FAMILIES};
use crate::resp::{Args, Error, Outcome};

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
