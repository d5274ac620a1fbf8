//! Counts how often each command has run and each kind of error has been sent, for `INFO`.

use std::collections::BTreeMap;

use super::commands::{Commands, NumberedCommand};
use crate::resp::Error;

/// The most error codes that are counted separately. There is a limit because scripts can invent any number
/// of codes. Errors with further codes count only in `total_errors`.
const MAX_ERROR_CODES: usize = 128;
const MAX_ERROR_CODE_LEN: usize = 32;

/// The counts for one command.
#[derive(Clone, Copy, Default)]
pub(super) struct Calls {
    /// Calls that reached the handler, the failed ones included.
    pub run: u64,
    pub failed: u64,
    /// Requests that were refused before they ran, for example for a wrong number of arguments.
    pub rejected: u64,
}

#[derive(Default)]
pub(super) struct Statistics {
    /// Indexed by [`NumberedCommand::number`].
    calls: Vec<Calls>,
    pub total_errors: u64,
    /// The count for each error code, which is an error's first word.
    errors: BTreeMap<Box<[u8]>, u64>,
}

impl Statistics {
    #[inline]
    pub fn calls_of(&mut self, command: NumberedCommand) -> &mut Calls {
        if command.number >= self.calls.len() {
            self.calls.resize(command.number + 1, Calls::default());
        }
        &mut self.calls[command.number]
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
    pub fn used_commands(&self, commands: &Commands) -> BTreeMap<&'static str, Calls> {
        let used = self.calls.iter().enumerate().filter(|(_, calls)| calls.run + calls.rejected > 0);
        used.map(|(number, &calls)| (commands.with_number(number).name, calls)).collect()
    }

    pub fn errors(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.errors.iter().map(|(code, &count)| (&**code, count))
    }
}

/// Whether an error code can be part of a field's name in `INFO`.
fn is_plain_word(code: &[u8]) -> bool {
    (1..=MAX_ERROR_CODE_LEN).contains(&code.len())
        && code.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
