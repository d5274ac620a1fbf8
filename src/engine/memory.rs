//! Decides which writes are refused when memory is short. No lock or data is ever evicted.
//!
//! Past the memory limit, a command may change existing data but not add to it. That is enough to renew and
//! release locks. Refusing a write in the middle of a script or transaction would leave the request half
//! done, so such writes may exceed the limit by an amount called the *reserve*.
//!
//! Unlock scripts get the most room. They end by writing a *receipt*: a small key, such as Redisson's unlock
//! latch, that records the release so that the client can safely resend the request.
//!
//! ```text
//! Kind of write that adds data                          Refused when the data is larger than
//! ---------------------------------------------------   ------------------------------------
//! A single command, outside a script or transaction     limit
//! A script's first write, if it creates a key           limit
//! A script's first write, to existing keys              limit + reserve
//! Delivering stream entries to a consumer               limit + reserve
//! A write in the middle of a request                    limit + reserve
//! Creating a small key in the middle of a request       limit + 2 * reserve
//! A receipt                                             2 * limit + 3 * reserve
//! ```
//!
//! "In the middle of a request" means in a transaction, or in a script after its first write.
//!
//! Above `2 * limit + 2 * reserve`, a script is refused at its first write unless that write renews a lock.
//! An unlock script that has begun therefore always has room for its receipts.
//!
//! A second limit bounds how much data one script or transaction may *rewrite*, which means to overwrite data
//! without making the data larger: see [`Engine::check_rewritten`].

use super::Engine;
use super::commands::{Command, Growth, Role, SMALL_VALUE_BYTES};
use crate::log_limit::warn_limited;
use crate::model;
use crate::resp::{Args, Error, Outcome};

const OUT_OF_MEMORY: Error = Error::new("OOM command not allowed when used memory > 'maxmemory'.");
const TOO_MUCH_REWRITTEN: Error =
    Error::new("OOM this script or transaction has rewritten more data than can wait for the journal.");

/// The reserve is an eighth of the memory limit, or this many bytes if that is more.
const MIN_RESERVE_BYTES: usize = 4 << 20;
/// A write that removes or decrements something may be a lock's release. After each such write, this many new
/// small keys count as receipts.
const RECEIPTS_PER_RELEASE: usize = 2;

/// The amount of data that a script or transaction may rewrite is an eighth of the memory limit, clamped to
/// these bounds.
const MIN_REWRITTEN_BYTES: usize = 16 << 20;
const MAX_REWRITTEN_BYTES: usize = 128 << 20;
/// Past the limit on rewritten data, a request may still make this many small writes, such as the `EXPIRE`
/// after a large key's `RENAME`.
const MAX_WRITES_PAST_REWRITE_LIMIT: usize = 1000;

/// The place of a write within its request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteContext {
    /// The write is the whole request.
    WholeRequest,
    /// The write is a script's first, so refusing it leaves nothing half done.
    FirstOfScript,
    /// The write is in a transaction, or in a script that has already written or has the `allow-oom` flag.
    MidRequest,
}

/// How much of each limit the running request has used.
#[derive(Default)]
pub(super) struct RequestUsage {
    /// The data's size when the request began.
    start_bytes: usize,
    /// The size of the transaction's queued commands. The transaction may rewrite this much extra data.
    pub queued_bytes: usize,
    /// How many more receipts the request may write. Each write that may be a lock's release raises this.
    receipts_left: usize,
    /// How many writes the request has attempted since it passed the limit on rewritten data.
    writes_past_rewrite_limit: usize,
}

impl RequestUsage {
    #[inline]
    pub fn starting_at(start_bytes: usize) -> RequestUsage {
        RequestUsage { start_bytes, ..RequestUsage::default() }
    }
}

impl Engine {
    /// Fails if the command must be refused for lack of memory.
    #[inline]
    pub(super) fn check_memory(&mut self, command: &Command, args: Args, context: WriteContext) -> Outcome {
        // A limit of 0 means that there is no limit.
        let limit = self.config.max_memory_bytes;
        if self.store.bytes() > limit
            && limit != 0
            && !self.is_allowed_past_memory_limit(command, args, context)
        {
            return Err(out_of_memory(limit));
        } else if context == WriteContext::MidRequest && self.store.uncommitted_bytes() > MIN_REWRITTEN_BYTES
        {
            return self.check_rewritten(command, args);
        }
        Ok(())
    }

    /// Whether a command may run although the data is past the memory limit. The module's table gives the
    /// rules.
    #[cold]
    fn is_allowed_past_memory_limit(&mut self, command: &Command, args: Args, context: WriteContext) -> bool {
        let limit = self.config.max_memory_bytes;
        let reserve = MIN_RESERVE_BYTES.max(limit / 8);
        // Above this size, only a renewal is allowed as a script's first write.
        let script_cutoff = limit.saturating_mul(2).saturating_add(2 * reserve);
        if context == WriteContext::FirstOfScript && self.store.bytes() > script_cutoff {
            return matches!(command.role, Role::SetsTtl | Role::Renew);
        }

        let key = command.keys(args).next();
        let existing = key.and_then(|key| self.store.db(self.current.db).lookup_write(key));
        let existing = existing.map(|entry| &entry.value);
        // A write that adds nothing is always allowed. If it removes something, it may be releasing a lock.
        if !command.growth.could_add(args, existing) {
            if existing.is_some() && command.role != Role::SetsTtl && command.growth.may_be_release(args) {
                self.current.usage.receipts_left += RECEIPTS_PER_RELEASE;
            }
            return true;
        }

        let creates_key = command.keys(args).any(|key| self.db().lookup_write(key).is_none());
        // How far past the limit the data may be for this write to be allowed.
        let allowed_excess = match context {
            _ if command.growth == Growth::DeliversStreamEntries => reserve,
            WriteContext::MidRequest if creates_key && is_small(command, args) => {
                let receipts_left = &mut self.current.usage.receipts_left;
                // A helper key is one that a lock library is known to use for its bookkeeping.
                let is_receipt = *receipts_left > 0 || key.is_some_and(model::is_helper_key);
                *receipts_left = receipts_left.saturating_sub(1);
                if is_receipt { script_cutoff - limit + reserve } else { 2 * reserve }
            }
            WriteContext::MidRequest => reserve,
            WriteContext::FirstOfScript if !creates_key => reserve,
            WriteContext::FirstOfScript | WriteContext::WholeRequest => {
                // `make_room` deletes the keys in which free locks keep their last fencing token. That may
                // bring the data under the limit.
                self.tokens.make_room(&mut self.store);
                self.report_changes();
                0
            }
        };
        self.store.bytes() <= limit.saturating_add(allowed_excess)
    }

    /// Fails if the running script or transaction has overwritten too much data.
    ///
    /// A request's journal records stay in memory until the request ends, and `uncommitted_bytes` is their
    /// size. The memory limit bounds the records that add data, but a loop that overwrites one key would pile
    /// up records without bound.
    #[cold]
    fn check_rewritten(&mut self, command: &Command, args: Args) -> Outcome {
        let max_bytes = match self.config.max_memory_bytes {
            0 => MAX_REWRITTEN_BYTES,
            limit => (limit / 8).clamp(MIN_REWRITTEN_BYTES, MAX_REWRITTEN_BYTES),
        };
        let usage = &mut self.current.usage;
        let grown_bytes = self.store.bytes().saturating_sub(usage.start_bytes);
        if self.store.uncommitted_bytes() <= max_bytes + grown_bytes + usage.queued_bytes {
            return Ok(());
        }
        usage.writes_past_rewrite_limit += 1;
        let is_allowed =
            is_small(command, args) && usage.writes_past_rewrite_limit <= MAX_WRITES_PAST_REWRITE_LIMIT;
        if is_allowed { Ok(()) } else { Err(TOO_MUCH_REWRITTEN) }
    }
}

#[cold]
fn out_of_memory(limit: usize) -> Error {
    warn_limited!("refusing writes: the data has reached its limit of {limit} bytes");
    OUT_OF_MEMORY
}

/// Whether the command writes only what is in its arguments, and the arguments are about as small as a lock's
/// name and owner.
fn is_small(command: &Command, args: Args) -> bool {
    !matches!(command.growth, Growth::Unbounded | Growth::Renames)
        && args.iter().map(|argument| argument.len()).sum::<usize>() <= 2 * SMALL_VALUE_BYTES
}
