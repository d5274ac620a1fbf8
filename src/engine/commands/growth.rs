//! Predicts whether a command will add data. A server that has reached its memory limit refuses commands that
//! could add data, but must still let clients renew and release the locks that they hold.

use super::set_options::{Options, OptionsOf};
use crate::engine::store::Value;
use crate::resp::Args;

/// Even when memory is full, any value may be replaced by a value of up to this size, which is enough for a
/// lock holder's name and a timestamp.
pub(in crate::engine) const SMALL_VALUE_BYTES: usize = 512;

/// How a command can add data. The default is `ByArguments` for a command with the `DENY_OOM` flag, and
/// `Never` for any other. Most other variants describe the writes that renew or release locks, so that such a
/// write can be allowed when it adds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    /// The command never adds data.
    Never,
    /// The command adds about as much as its arguments hold.
    ByArguments,
    /// A short request can add any amount, as `COPY` can.
    Unbounded,
    /// The command adds data only if it creates the key. Examples are `INCR` and `SETNX`.
    OnlyByCreating,
    /// The command replaces a string with the argument at `value_index`. Options may follow that argument.
    ReplacesString { value_index: usize },
    /// The arguments after the key are fields and their values.
    SetsFields,
    /// The arguments after the key are a field and what to add to it.
    IncrementsField,
    /// The arguments after the key are options, and then scores and their members.
    ScoresMembers,
    /// The command renames its first key to its second.
    Renames,
    /// The command can add a stream's consumers and pending entries. It may exceed the memory limit a little,
    /// because consumers must be able to read a stream in order to empty it.
    DeliversStreamEntries,
}

impl Growth {
    /// Whether the request could add data. Returns true when in doubt. `current` is the value of the
    /// request's first key.
    pub(in crate::engine) fn could_add(self, args: Args, current: Option<&Value>) -> bool {
        let fits = |new: &[u8], old: &[u8]| new.len() <= old.len().max(SMALL_VALUE_BYTES);
        let adds_nothing = match (self, current) {
            (Growth::Never, _) | (Growth::OnlyByCreating, Some(_)) => true,
            (Growth::Renames, _) => fits(args[2], args[1]),
            (Growth::ReplacesString { value_index }, Some(Value::String(old))) => {
                fits(args[value_index], old)
            }
            // Allowing a `SET` that cannot create the key lets a holder learn that it has lost its lock,
            // instead of being told that memory is full.
            (Growth::ReplacesString { value_index }, None) => {
                Options::parse(args, value_index + 1, OptionsOf::Set).is_ok_and(|it| it.needs_existing_key())
            }
            (Growth::SetsFields | Growth::IncrementsField, Some(Value::Hash(hash))) => {
                args.pairs(2).all(|(field, new)| hash.get(field).is_some_and(|old| fits(new, old)))
            }
            // None of `ZADD`'s options is a number, so the first number is the first score.
            (Growth::ScoresMembers, Some(Value::SortedSet(set))) => (2..args.len())
                .find(|&at| args.double(at).is_ok())
                .is_some_and(|at| args.pairs(at).all(|(_, member)| set.score(member).is_some())),
            _ => false,
        };
        !adds_nothing
    }

    /// Whether a request that adds no data may be releasing a lock, by removing something or by adding a
    /// negative number to a field.
    pub(in crate::engine) fn may_be_release(self, args: Args) -> bool {
        self == Growth::Never || (self == Growth::IncrementsField && args[3].starts_with(b"-"))
    }
}
