//! Blocks the running command, and answers it later: when its key has data, its time runs out, or another
//! client unblocks it.

use super::{Collection, StreamWait, Wait};
use crate::engine::memory::WriteContext;
use crate::engine::per_key::DbKey;
use crate::engine::store::Value;
use crate::engine::{Engine, SessionId, commands};
use crate::resp::{Args, Error, Outcome, Reply};

impl Engine {
    /// Blocks the running command's session. The command must not be inside `EXEC` or a script, and must
    /// write no reply.
    pub(in crate::engine) fn block(&mut self, wait: Wait, deadline_ms: Option<u64>) {
        self.blocking.block(
            &mut self.sessions[self.current.session],
            &mut self.store.timers,
            wait,
            deadline_ms,
        );
    }

    /// Blocks until one of `keys` holds a `collection`, and then runs `args` again. Inside `EXEC` or a
    /// script, where nothing may block, the command times out at once.
    pub(in crate::engine) fn block_to_pop(
        &mut self,
        args: Args,
        keys: &[&[u8]],
        collection: Collection,
        deadline_ms: Option<u64>,
        reply: &mut dyn Reply,
    ) -> Outcome {
        if self.current.in_exec_or_script {
            return reply.null_array();
        }
        let keys = self.keys_to_await(keys)?;
        let command = self.commands.get(args).expect("the command is running");
        self.block(Wait::Pop { keys, collection, command, request: args.into() }, deadline_ms);
        Ok(())
    }

    /// Blocks until one of `keys` changes or the clock reaches `retry_at_ms`, and then runs the request
    /// again. The wait times out at `wait.deadline_ms`.
    pub(in crate::engine) fn block_on_streams(
        &mut self,
        keys: &[&[u8]],
        wait: StreamWait,
        retry_at_ms: Option<u64>,
    ) -> Outcome {
        let keys = self.keys_to_await(keys)?;
        let wake_ms = wait.deadline_ms.into_iter().chain(retry_at_ms).min();
        self.block(Wait::Stream { keys, wait }, wake_ms);
        Ok(())
    }

    /// Pairs each key with the selected database. Fails if waiting for these keys would exceed the session's
    /// quota.
    fn keys_to_await(&mut self, keys: &[&[u8]]) -> Outcome<Vec<DbKey>> {
        self.session().check_quota(keys.iter().copied())?;
        Ok(keys.iter().map(|key| DbKey::new(self.current.db, key)).collect())
    }

    /// Lets the session run again, and returns what it was waiting for.
    pub(in crate::engine) fn end_block(&mut self, id: SessionId) -> Option<Wait> {
        self.blocking.unblock(&mut self.sessions[id], &mut self.store.timers)
    }

    /// Handles a blocked session's timer. The wait times out, unless the timer was set for a stream reader's
    /// retry, in which case the request runs again.
    pub(in crate::engine) fn block_timer_fired(&mut self, id: SessionId) {
        if let Some(blocked) = &mut self.sessions[id].blocked {
            blocked.timer = None;
        }
        // Deadlines at or before `due_ms` have passed.
        let has_time_left = |wait: &StreamWait| wait.deadline_ms.is_none_or(|ms| ms > self.store.due_ms);
        if self.stream_wait(id).is_some_and(has_time_left) {
            self.resume_stream_reader(id);
        } else {
            self.interrupt(id, None);
        }
    }

    /// Ends a session's wait with `error`, or as a timeout if there is no error. Returns whether the session
    /// was waiting.
    pub fn interrupt(&mut self, id: SessionId, error: Option<Error>) -> bool {
        match (self.end_block(id), error) {
            (None, _) => return false,
            // An injected fault was delaying the next request, so no reply is due.
            (Some(Wait::Delay), _) => {}
            (Some(Wait::DeferredReply(_)), None) => self.answer(id, |_, reply| reply.null()),
            (Some(Wait::Lock(waiter)), error) => self.refuse_waiter(waiter, error),
            (Some(_), Some(error)) => self.answer(id, |_, _| Err(error)),
            (Some(Wait::Pop { .. } | Wait::Stream { .. }), None) => {
                self.answer(id, |_, reply| reply.null_array())
            }
            // The command was waiting only for its timeout, and supplied a function to write the reply.
            (Some(Wait::Timeout(write)), None) => self.answer(id, |engine, reply| write(engine, reply)),
        }
        true
    }

    /// Unblocks a session and writes its reply. This may be called from inside another session's command.
    pub(in crate::engine) fn answer(
        &mut self,
        id: SessionId,
        write: impl FnOnce(&mut Engine, &mut dyn Reply) -> Outcome,
    ) {
        self.end_block(id);
        let (outer_command, outer_slot) =
            (std::mem::take(&mut self.current), self.store.acquisitions.current_slot);
        // The reply mode is the session's `CLIENT REPLY` setting.
        let ignores_reply_mode = false;
        self.respond(id, ignores_reply_mode, write);
        // A lock that the outer command goes on to take must be recorded as taken by its own session.
        (self.current, self.store.acquisitions.current_slot) = (outer_command, outer_slot);
    }

    /// Serves the waiters of the next key that has changed. Returns false if no awaited key has changed.
    #[inline]
    pub(in crate::engine) fn serve_next_ready_key(&mut self) -> bool {
        let Some(key) = self.blocking.ready.pop_front() else { return false };
        self.serve_waiters(key);
        true
    }

    #[inline(never)]
    fn serve_waiters(&mut self, DbKey { db, key }: DbKey) {
        while let Some(id) = self.first_servable(db, &key) {
            if let Some(Wait::Pop { command, request, .. }) = self.end_block(id) {
                self.answer(id, |engine, reply| (command.handler)(engine, Args(&request.borrow()), reply));
                self.report_changes();
            }
        }
        self.serve_stream_readers(db, &key);
    }

    /// Retries the command of every client that waits on the stream. Unlike a pop, a read removes no entries,
    /// so one entry can serve many clients. A client that finds nothing blocks again.
    fn serve_stream_readers(&mut self, db: usize, key: &[u8]) {
        for id in self.blocking.waiters(db, key, Collection::Stream).collect::<Vec<_>>() {
            let is_stream = self
                .store
                .db(db)
                .lookup_write(key)
                .is_some_and(|entry| matches!(entry.value, Value::Stream(_)));
            // If the stream is gone, a reader that needs it, such as `XREADGROUP`, runs again and fails.
            if self.stream_wait(id).is_some_and(|wait| is_stream || wait.needs_stream) {
                self.resume_stream_reader(id);
            }
        }
    }

    fn stream_wait(&self, id: SessionId) -> Option<&StreamWait> {
        match &self.sessions[id].blocked.as_ref()?.wait {
            Wait::Stream { wait, .. } => Some(wait),
            _ => None,
        }
    }

    fn resume_stream_reader(&mut self, id: SessionId) {
        let Some(Wait::Stream { wait, .. }) = self.end_block(id) else { return };
        if self.sessions[id].has_ended() {
            return;
        }
        self.answer(id, |engine, reply| {
            let args = Args(&wait.request.borrow());
            let command = engine.commands.get(args);
            if let Some(command) = command {
                engine.check_memory(command, args, WriteContext::WholeRequest)?;
            }
            // The change that woke the reader also invalidated its keys for client-side caching, so the keys
            // must be tracked again.
            if let Some(command) = command.filter(|_| engine.tracking.is_in_use()) {
                engine.tracking.note_read(&mut engine.sessions, id, command, args);
            }
            commands::resume_read(engine, args, wait.deadline_ms, reply)
        });
        self.report_changes();
    }

    /// The earliest waiter that can pop from the key now. Any closing sessions ahead of that waiter are
    /// removed from the queue.
    fn first_servable(&mut self, db: usize, key: &[u8]) -> Option<SessionId> {
        let collection = match self.store.db(db).lookup_write(key)?.value {
            Value::List(_) => Collection::List,
            Value::SortedSet(_) => Collection::SortedSet,
            _ => return None,
        };
        loop {
            let id = self.blocking.waiters(db, key, collection).next()?;
            if !self.sessions[id].has_ended() {
                return Some(id);
            }
            self.end_block(id);
        }
    }
}
