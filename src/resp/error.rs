//! The error replies of commands. Their texts match Redis's, because clients depend on them.

use std::borrow::Cow;

/// The result of a command. If it is an error, the client gets that error instead of anything that the
/// command had already written to its reply.
pub(crate) type Outcome<T = ()> = Result<T, Error>;

/// The text of an error reply, starting with its code, such as `ERR`. It may quote a client's bytes, so it
/// need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Error(Cow<'static, [u8]>);

impl Error {
    pub const SYNTAX: Error = Error::new("ERR syntax error");
    pub const WRONG_TYPE: Error =
        Error::new("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_INTEGER: Error = Error::new("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Error = Error::new("ERR value is not a valid float");
    pub const NOT_POSITIVE: Error = Error::new("ERR value is out of range, must be positive");
    pub const OVERFLOW: Error = Error::new("ERR increment or decrement would overflow");
    pub const NOT_FINITE: Error = Error::new("ERR increment would produce NaN or Infinity");
    pub const NO_SUCH_KEY: Error = Error::new("ERR no such key");

    pub const fn new(text: &'static str) -> Error {
        Error(Cow::Borrowed(text.as_bytes()))
    }

    /// An error whose text is `before`, followed by a client's `argument` and then `after`. The argument is
    /// cut at its first zero byte, because Redis formats it with C's `%s`.
    pub fn quoting(before: &str, argument: &[u8], after: &str) -> Error {
        let quoted = super::until_nul(argument);
        [before.as_bytes(), quoted, after.as_bytes()].concat().into()
    }

    /// Appends another argument and `after` to the text, as [`Self::quoting`] does.
    pub fn and_quoting(self, argument: &[u8], after: &str) -> Error {
        [self.text(), Error::quoting("", argument, after).text()].concat().into()
    }

    pub fn arity(command: &str) -> Error {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Error {
    fn from(text: Vec<u8>) -> Error {
        Error(Cow::Owned(text))
    }
}

impl From<String> for Error {
    fn from(text: String) -> Error {
        text.into_bytes().into()
    }
}
