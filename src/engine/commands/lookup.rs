//! Finds the [`Command`] that a request names, in any letter case, or builds Redis's error for an unknown
//! one.

use foldhash::HashMap;

use super::{Command, GROUPS};
use crate::resp::{Args, Error, Outcome};

/// No command has a longer name than this.
const MAX_NAME_BYTES: usize = 32;

/// The commands that one server has, by name.
pub(crate) struct Commands {
    /// The groups of related commands, each with its ACL category.
    groups: Vec<(&'static str, &'static [Command])>,
    /// Each name is stored twice: in lower case, which scripts usually use, and in upper case, which clients
    /// usually use. So most look-ups need no conversion.
    by_name: HashMap<Box<[u8]>, &'static Command>,
}

impl Commands {
    pub fn new() -> Commands {
        let mut commands = Commands { groups: Vec::new(), by_name: HashMap::default() };
        GROUPS.iter().for_each(|&(category, group)| commands.add(category, group));
        commands
    }

    /// Adds a group of commands. They replace any earlier commands with the same names.
    pub fn add(&mut self, category: &'static str, group: &'static [Command]) {
        self.groups.push((category, group));
        self.by_name.extend(group.iter().flat_map(|command| {
            let name = command.name.as_bytes();
            [(name.into(), command), (name.to_ascii_uppercase().into(), command)]
        }));
    }

    /// Every top-level command, with its ACL category.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &'static Command)> {
        // A command that a later group replaced is left out.
        let is_current = |command: &Command| {
            self.top_level(command.name.as_bytes()).is_some_and(|found| std::ptr::eq(found, command))
        };
        let all = self
            .groups
            .iter()
            .flat_map(|&(category, group)| group.iter().map(move |command| (category, command)));
        all.filter(move |&(_, command)| is_current(command))
    }

    /// The top-level command with this name.
    #[inline]
    fn top_level(&self, name: &[u8]) -> Option<&'static Command> {
        self.by_name.get(name).copied().or_else(|| self.top_level_in_mixed_case(name))
    }

    #[cold]
    fn top_level_in_mixed_case(&self, name: &[u8]) -> Option<&'static Command> {
        let lower_case = (name.len() <= MAX_NAME_BYTES).then(|| name.to_ascii_lowercase())?;
        self.by_name.get(&lower_case[..]).copied()
    }

    /// The command or subcommand that a request names.
    #[inline]
    pub fn get(&self, args: Args) -> Option<&'static Command> {
        let command = self.top_level(args[0])?;
        if command.subcommands.is_empty() || args.len() == 1 {
            Some(command)
        } else {
            command.subcommand(args[1])
        }
    }

    /// As [`Self::get`], with an error if there is no such command.
    #[inline]
    pub fn find(&self, args: Args) -> Outcome<&'static Command> {
        self.get(args).ok_or_else(|| self.unknown_command_error(args))
    }

    #[cold]
    fn unknown_command_error(&self, args: Args) -> Error {
        // Like Redis, the error quotes at most this much of the name, and about as much of the other
        // arguments.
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

#[cfg(test)]
mod tests {
    use super::Commands;

    #[test]
    fn a_name_matches_in_any_case_and_with_no_other_change() {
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
