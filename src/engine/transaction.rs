//! The state behind `MULTI` and `WATCH`: each session's queued commands, and who watches each key.
//!
//! A watch *breaks* when its key changes, and the session's next `EXEC` then runs nothing.

use hashbrown::HashSet;

use super::commands::NumberedCommand;
use super::per_key::{DbKey, PerKey};
use super::session::Sessions;
use super::store::{KeyChange, Store};
use super::{Engine, SessionId, quota};
use crate::resp::{Args, Error, MAX_BUFFERED_BYTES, Outcome, OwnedArgs, Reply};

const MAX_QUEUED_COMMANDS: usize = 1_000_000;
/// An estimate of a queued argument's memory besides its bytes: its pointer, length and smallest allocation.
const ARGUMENT_OVERHEAD_BYTES: usize = 24;

#[derive(Default)]
pub(super) struct Transaction {
    pub queued: Vec<(NumberedCommand, OwnedArgs)>,
    /// About how much memory `queued` takes.
    pub bytes: usize,
    /// Whether a command was refused while queueing, so that `EXEC` will run none.
    pub has_failed: bool,
}

impl Transaction {
    /// Queues a command, unless the transaction has failed already. Fails if the transaction would become too
    /// large.
    fn push(&mut self, command: NumberedCommand, args: Args) -> Outcome {
        if !self.has_failed {
            self.bytes += args.iter().map(|argument| argument.len() + ARGUMENT_OVERHEAD_BYTES).sum::<usize>();
            if self.queued.len() == MAX_QUEUED_COMMANDS || self.bytes > MAX_BUFFERED_BYTES {
                return Err(Error::new(
                    "ERR transaction is larger than the limit of 1,000,000 commands or 1 GiB",
                ));
            }
            self.queued.push((command, args.into()));
        }
        Ok(())
    }
}

/// For each watched key, the sessions that watch it.
#[derive(Default)]
pub(super) struct Watchers(PerKey<HashSet<SessionId>>);

impl Watchers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    /// Breaks the watches on a key that has changed.
    #[inline]
    pub fn break_watches_on_change(&mut self, KeyChange { db, key, .. }: KeyChange, sessions: &mut Sessions) {
        // The key's watchers are removed, since a broken watch cannot break again. `get_mut` is tried before
        // `remove` because `get_mut` does not hash the key when nothing is watched.
        if self.0.get_mut(db, key).is_some() {
            self.0.remove(db, key).into_iter().flatten().for_each(|id| sessions[id].watch_broken = true);
        }
    }

    /// Breaks the watches on all keys that exist in the database, for a flush or a `SWAPDB`.
    pub fn break_watches_on_existing_keys(&self, db: usize, store: &Store, sessions: &mut Sessions) {
        let exists = |key: &DbKey| key.db == db && store.database(db).entries.find(&key.key).is_some();
        for &id in self.0.iter().filter(|(key, _)| exists(key)).flat_map(|(_, ids)| ids) {
            sessions[id].watch_broken = true;
        }
    }
}

impl Engine {
    pub(super) fn enqueue(&mut self, command: NumberedCommand, args: Args, reply: &mut dyn Reply) -> Outcome {
        let queued = self.session().transaction.get_or_insert_default().push(command, args);
        queued.map_err(|error| self.reject_in_transaction(args, error))?;
        reply.status(b"QUEUED")
    }

    /// Handles a request that was refused with `error`, and returns the error to send. Any open transaction
    /// is marked as failed, or is discarded if the request was its `EXEC`.
    #[cold]
    pub(super) fn reject_in_transaction(&mut self, args: Args, error: Error) -> Error {
        if args.is(0, "exec") {
            self.discard_transaction(self.current.session);
            let reason = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
            return Error::quoting("EXECABORT Transaction discarded because of: ", reason, "");
        }
        if let Some(transaction) = &mut self.session().transaction {
            *transaction = Transaction { has_failed: true, ..Transaction::default() };
        }
        error
    }

    pub(super) fn discard_transaction(&mut self, id: SessionId) {
        self.sessions[id].transaction = None;
        self.unwatch(id);
    }

    pub(super) fn watch(&mut self, key: &[u8]) {
        // The look-up removes the key if it is already past its deadline, so that its expiry does not break
        // the new watch.
        self.db().lookup_write(key);
        self.report_changes();
        let (db, id) = (self.current.db, self.current.session);
        if !self.session().watch_broken && self.watchers.0.get_or_default(db, key).insert(id) {
            self.session().watched.push(DbKey::new(db, key));
            self.session().used_quota_bytes += quota::cost(key);
        }
    }

    /// Stops watching, and returns whether any watched key changed or expired.
    pub(super) fn unwatch(&mut self, id: SessionId) -> bool {
        for DbKey { db, key } in std::mem::take(&mut self.sessions[id].watched) {
            self.sessions[id].used_quota_bytes -= quota::cost(&key);
            // Watching an absent key and then creating it is a set-if-absent, which is one way to take a
            // lock. The store is told, so that it can recognise the lock. This look-up also removes a key
            // that has expired, and reporting that change breaks the watch.
            self.store.db(db).remember_if_absent(&key);
            self.report_changes();
            self.watchers.0.remove_if(db, &key, |ids| ids.remove(&id) && ids.is_empty());
        }
        std::mem::take(&mut self.sessions[id].watch_broken)
    }
}
