//! Counts how often each command has run and each kind of error has been sent, for `INFO`.

use std::collections::BTreeMap;

use hashbrown::HashTable;

use super::commands::Command;
use crate::resp::Error;

/// The most error codes that are counted separately. Scripts can invent any number of codes, and the rest
/// count only in the total.
const MAX_ERROR_CODES: usize = 128;

/// The counts for one command.
#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    /// Calls that reached the handler, the failed ones included.
    pub run: u64,
    pub failed: u64,
    /// Requests that were refused before they ran, as for a wrong number of arguments.
    pub rejected: u64,
}

#[derive(Default)]
pub(super) struct Statistics {
    /// Keyed by the address of the [`Command`], which is quicker to hash than its name.
    calls: HashTable<(&'static Command, Calls)>,
    pub total_errors: u64,
    /// The count for each error code, which is an error's first word.
    errors: BTreeMap<Box<[u8]>, u64>,
}

impl Statistics {
    /// Calls `update` on the command's counts.
    #[inline]
    pub fn count_call(&mut self, command: &'static Command, update: impl FnOnce(&mut Calls)) {
        match self.calls.find_mut(hash_of(command), |(other, _)| std::ptr::eq(*other, command)) {
            Some((_, calls)) => update(calls),
            None => update(self.add_command(command)),
        }
    }

    #[cold]
    fn add_command(&mut self, command: &'static Command) -> &mut Calls {
        let entry =
            self.calls.insert_unique(hash_of(command), (command, Calls::default()), |(it, _)| hash_of(it));
        &mut entry.into_mut().1
    }

    #[cold]
    pub fn count_error(&mut self, error: &Error) {
        self.total_errors += 1;
        let code = error.text().split(|&byte| byte == b' ').next().unwrap_or_default();
        if let Some(count) = self.errors.get_mut(code) {
            *count += 1;
        } else if self.errors.len() < MAX_ERROR_CODES && is_plain_word(code) {
            self.errors.insert(code.into(), 1);
        }
    }

    /// The commands that have been used, in order of name.
    pub fn commands(&self) -> impl Iterator<Item = (&'static str, Calls)> {
        self.calls
            .iter()
            .map(|&(command, calls)| (command.name, calls))
            .collect::<BTreeMap<_, _>>()
            .into_iter()
    }

    pub fn errors(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.errors.iter().map(|(code, &count)| (&**code, count))
    }
}

/// Multiplying by 2⁶⁴ divided by the golden ratio spreads nearby addresses over the hash's high bits. The
/// rotation moves some of those to the low bits, which the table also uses.
#[inline]
fn hash_of(command: &Command) -> u64 {
    (std::ptr::from_ref(command).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24)
}

/// Whether an error code can be part of a field's name in `INFO`.
fn is_plain_word(code: &[u8]) -> bool {
    (1..=32).contains(&code.len()) && code.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
