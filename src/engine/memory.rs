//! What a full server refuses. No lock or data is ever evicted.
//!
//! Past the limit, a command may change what is there but add nothing, which is all that renewing and
//! releasing need. A script or transaction that has begun cannot be refused without being left half done,
//! so it may go on into a *reserve*, and may create small keys in a second one.
//!
//! A release is never left half done. Unlock scripts end by writing a *receipt*: a small key, such as
//! Redisson's unlock latch, that lets a client repeat the request safely. Receipts have a reserve of their
//! own. When even that is used up, scripts are refused before they change anything.

use super::Engine;
use super::commands::{Command, Growth, Role, SMALL_VALUE_BYTES};
use crate::log_limit::warn_limited;
use crate::model;
use crate::resp::{Args, Error, Outcome};

const OUT_OF_MEMORY: Error = Error::new("OOM command not allowed when used memory > 'maxmemory'.");
const TOO_MUCH_REWRITTEN: Error =
    Error::new("OOM this script or transaction has rewritten more data than can wait for the journal.");

/// Each reserve is an eighth of the limit, and at least this.
const MIN_RESERVE_BYTES: usize = 4 << 20;
/// How many receipts may follow a write that releases something.
const RECEIPTS_PER_RELEASE: usize = 2;

/// A script or transaction may rewrite an eighth of the memory limit, clamped to these bounds.
const MIN_REWRITTEN_BYTES: usize = 16 << 20;
const MAX_REWRITTEN_BYTES: usize = 128 << 20;
/// Past the limit on rewritten data, a request may still make this many small writes, such as the `EXPIRE`
/// after a large key's `RENAME`.
const MAX_FINAL_WRITES: usize = 1000;

/// Where a write stands in the request that it is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteContext {
    /// The write is the whole request.
    WholeRequest,
    /// The write is a script's first, so refusing it leaves nothing half done.
    FirstOfScript,
    /// The write is in a transaction, or its script has written already or may write to a full server.
    MidRequest,
}

/// What the limits need to know of the running request.
#[derive(Default)]
pub(super) struct RequestUsage {
    /// The data's size when the request began.
    start_bytes: usize,
    /// The size of the transaction's commands, whose effects may be as large again.
    pub queued_bytes: usize,
    /// How many more receipts the request may write for the releases that it has made.
    receipts: usize,
    /// How many small writes the request has made since it passed the limit on rewritten data.
    final_writes: usize,
}

impl RequestUsage {
    #[inline]
    pub fn starting_at(start_bytes: usize) -> RequestUsage {
        RequestUsage { start_bytes, ..RequestUsage::default() }
    }
}

impl Engine {
    #[inline]
    pub(super) fn check_memory(&mut self, command: &Command, args: Args, stage: WriteContext) -> Outcome {
        let limit = self.config.max_memory_bytes;
        if self.store.bytes() > limit && limit != 0 && !self.has_room(command, args, stage) {
            return Err(refusal(limit));
        } else if stage == WriteContext::MidRequest && self.store.uncommitted_bytes() > MIN_REWRITTEN_BYTES {
            return self.check_rewritten(command, args);
        }
        Ok(())
    }

    #[cold]
    fn has_room(&mut self, command: &Command, args: Args, stage: WriteContext) -> bool {
        let limit = self.config.max_memory_bytes;
        let reserve = MIN_RESERVE_BYTES.max(limit / 8);
        let receipts_end = limit.saturating_mul(2).saturating_add(2 * reserve);
        if stage == WriteContext::FirstOfScript && self.store.bytes() > receipts_end {
            return matches!(command.role, Role::SetsTtl | Role::Renew);
        }

        let key = command.keys(args).next();
        let present = key.and_then(|key| self.store.db(self.current.db).lookup_write(key));
        let present = present.map(|entry| &entry.value);
        if !command.growth.could_add(args, present) {
            if present.is_some() && command.role != Role::SetsTtl && command.growth.takes_away(args) {
                self.current.usage.receipts += RECEIPTS_PER_RELEASE;
            }
            return true;
        }

        let creates = command.keys(args).any(|key| self.db().lookup_write(key).is_none());
        let room = match stage {
            WriteContext::MidRequest if creates && is_small(command, args) => {
                let receipts = &mut self.current.usage.receipts;
                let is_receipt = *receipts > 0 || key.is_some_and(model::is_helper_key);
                *receipts = receipts.saturating_sub(1);
                if is_receipt { receipts_end - limit + reserve } else { 2 * reserve }
            }
            WriteContext::MidRequest => reserve,
            WriteContext::FirstOfScript if !creates => reserve,
            WriteContext::FirstOfScript | WriteContext::WholeRequest => {
                self.tokens.make_room(&mut self.store);
                self.report_changes();
                0
            }
        };
        self.store.bytes() <= limit.saturating_add(room)
    }

    /// A request's effects stay in memory until it ends. Those that made the data grow are bounded by the
    /// limit on data, and this bounds the rest, which a loop that overwrites one key would pile up.
    #[cold]
    fn check_rewritten(&mut self, command: &Command, args: Args) -> Outcome {
        let max_bytes = match self.config.max_memory_bytes {
            0 => MAX_REWRITTEN_BYTES,
            limit => (limit / 8).clamp(MIN_REWRITTEN_BYTES, MAX_REWRITTEN_BYTES),
        };
        let allowance = &mut self.current.usage;
        let grown_bytes = self.store.bytes().saturating_sub(allowance.start_bytes);
        if self.store.uncommitted_bytes() <= max_bytes + grown_bytes + allowance.queued_bytes {
            return Ok(());
        }
        allowance.final_writes += 1;
        let is_final_write = is_small(command, args) && allowance.final_writes <= MAX_FINAL_WRITES;
        if is_final_write { Ok(()) } else { Err(TOO_MUCH_REWRITTEN) }
    }
}

#[cold]
fn refusal(limit: usize) -> Error {
    warn_limited!("refusing writes: the data has reached its limit of {limit} bytes");
    OUT_OF_MEMORY
}

/// Whether the command writes only what is in its arguments, and those are about as small as a key and a
/// holder's name.
fn is_small(command: &Command, args: Args) -> bool {
    !matches!(command.growth, Growth::Unbounded | Growth::Renames)
        && args.iter().map(|argument| argument.len()).sum::<usize>() <= 2 * SMALL_VALUE_BYTES
}
