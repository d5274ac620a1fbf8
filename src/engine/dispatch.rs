//! Runs one request: finds its command, makes the checks that Redis makes, in Redis's order, and calls the
//! handler or queues the command in a transaction. The commands that a script calls also pass through here.

use super::commands::{Command, NumberedCommand, flag};
use super::hooks::Signal;
use super::memory::{RequestUsage, WriteContext};
use super::session::ReplyMode;
use super::{Engine, Execution, SessionId};
use crate::log_limit::warn_limited;
use crate::resp::{Args, Error, Outcome, Protocol, Reply, Writer};

/// The context of the command that is running.
#[derive(Default)]
pub(super) struct Current {
    pub session: SessionId,
    /// The selected database. A `SELECT` in a script changes this, but not the database of the session.
    pub db: usize,
    /// Whether the command is inside `EXEC` or a script, where nothing may block.
    pub in_exec_or_script: bool,
    /// `None` unless a script has called the command.
    pub script: Option<Script>,
    /// What the whole request has used of the memory limits.
    pub usage: RequestUsage,
    /// The session's output before this offset is sent even if replies are now off. This matters when a
    /// transaction runs `CLIENT REPLY OFF` partway through.
    kept_output_end: usize,
}

/// The script that is running.
pub(super) struct Script {
    read_only: bool,
    /// Whether the script may write when the data is past the memory limit. It may if it has the `allow-oom`
    /// flag or has already written.
    may_exceed_limit: bool,
}

/// Whether `CLIENT REPLY` has turned off the reply to the running request.
#[inline]
fn is_silent(mode: ReplyMode) -> bool {
    matches!(mode, ReplyMode::Off | ReplyMode::SkipThis)
}

impl Engine {
    /// Runs a session's request and writes the reply, unless `CLIENT PAUSE` postpones the request. The result
    /// also says whether the request may have been slow, in which case the driver reads the clock again.
    pub(super) fn dispatch(&mut self, id: SessionId, args: Args) -> Execution {
        let found = self.commands.get_numbered(args);
        let command = found.map(|found| found.command);
        if command.is_some_and(|command| self.is_paused_for(id, command)) {
            self.pause.postpone(&mut self.sessions[id]);
            return Execution::Postponed;
        }
        // A web page can make a browser send an HTTP request whose body holds commands. Redis has this check
        // too.
        if command.is_none() && (args.is(0, "post") || args.is(0, "host:")) {
            warn_limited!("closing a connection that sent an HTTP request, perhaps from a web page");
            self.end_session(id);
            return Execution::Fast;
        }
        let session = &mut self.sessions[id];
        (session.last_command, session.active_ms) = (command, self.now.ms());
        session.reply_mode = match session.reply_mode {
            ReplyMode::SkipNext => ReplyMode::SkipThis,
            ReplyMode::SkipThis => ReplyMode::On,
            other => other,
        };
        let ignores_reply_mode = command.is_some_and(Command::replies_with_pushes);
        self.respond(id, ignores_reply_mode, |engine, reply| {
            let Some(command) = found else {
                let error = engine.commands.unknown_command_error(args);
                return Err(engine.reject_in_transaction(args, error));
            };
            if let Err(error) = engine.check_request(&command, args) {
                engine.counters.statistics.calls_of(command).rejected += 1;
                Err(engine.reject_in_transaction(args, error))
            } else if engine.session().transaction.is_some() && !command.has(flag::NOT_QUEUED) {
                engine.enqueue(command, args, reply)
            } else {
                engine.call(command, args, reply)
            }
        });
        // To tell whether a lock's holder sent the request, the store looks for the holder's owner id among
        // the arguments from `first_value` on. That skips the command's name and key. For a script, it skips
        // the command's name, the script and `numkeys`.
        let first_value = if command.is_some_and(|command| command.has(flag::SCRIPT)) { 3 } else { 2 };
        self.store.end_request(args.get(first_value..).unwrap_or_default());
        self.sessions[id].clear_caching_override(command);
        // Waiters on the changed keys are served now, before any other request can run.
        self.propagate_changes();
        if command.is_some_and(|command| command.has(flag::FAST)) { Execution::Fast } else { Execution::Slow }
    }

    /// Runs `work` on behalf of a session, which receives whatever `work` writes as the reply. The reply is
    /// dropped under `CLIENT REPLY OFF` or `SKIP`, unless `ignores_reply_mode` is set.
    #[inline(always)]
    pub(super) fn respond(
        &mut self,
        id: SessionId,
        ignores_reply_mode: bool,
        work: impl FnOnce(&mut Engine, &mut dyn Reply) -> Outcome,
    ) {
        let session = &mut self.sessions[id];
        // The store records which session takes each lock. A `slot` is an index in the table of sessions.
        self.store.acquisitions.current_slot = Some(id.slot);
        let usage = RequestUsage::starting_at(self.store.bytes());
        self.current = Current {
            session: id,
            db: session.db,
            in_exec_or_script: false,
            script: None,
            usage,
            kept_output_end: 0,
        };
        // The session's buffer is moved out while the command runs. Pushes to the same session collect in the
        // empty buffer that is left, and are appended after the reply.
        let mut out = Writer { bytes: std::mem::take(&mut session.out.bytes), ..session.out };
        let start = out.bytes.len();
        if let Err(error) = work(self, &mut out) {
            self.counters.statistics.count_error(&error);
            self.current.kept_output_end = start;
            out.bytes.truncate(start);
            let _ignored_if_buffer_is_full = out.error(error.text());
        }
        let session = &mut self.sessions[id];
        if is_silent(session.reply_mode) && !ignores_reply_mode {
            out.bytes.truncate(start.max(self.current.kept_output_end));
        }
        if !session.out.bytes.is_empty() {
            out.bytes.append(&mut session.out.bytes);
        }
        session.out.bytes = out.bytes;
        session.db = self.current.db;
    }

    /// Keeps the part of a reply from `start` on, or drops it if `CLIENT REPLY` has turned replies off.
    /// `EXEC` does this for each part of its reply, because one of its commands may change the mode.
    pub(super) fn finish_reply_part(
        &mut self,
        reply: &mut dyn Reply,
        start: usize,
        ignores_reply_mode: bool,
    ) {
        if is_silent(self.session().reply_mode) && !ignores_reply_mode {
            reply.rewind(start);
        }
        self.current.kept_output_end = reply.position();
    }

    /// Makes the checks that come before a request is run or queued.
    fn check_request(&mut self, command: &Command, args: Args) -> Outcome {
        let session = &self.sessions[self.current.session];
        if !command.accepts(args.len()) {
            Err(Error::arity(command.name))
        } else if !session.authenticated && !command.has(flag::NO_AUTH) {
            Err(Error::new("NOAUTH Authentication required."))
        } else if session.transaction.is_some() && command.has(flag::NO_MULTI) {
            Err(Error::new("ERR Command not allowed inside a transaction"))
        } else if session.out.protocol == Protocol::Resp2
            && session.is_subscribed()
            && !command.has(flag::SUBSCRIBER)
        {
            let allowed =
                "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            Err(format!("ERR Can't execute '{}': {allowed}", command.name).into())
        } else if session.monitor && command.has(flag::READ | flag::WRITE | flag::MAY_WRITE) {
            // Redis treats a `MONITOR` connection as a replica, which explains the message.
            Err(Error::new("ERR Replica can't interact with the keyspace"))
        } else {
            self.check_memory(command, args, WriteContext::WholeRequest)
        }
    }

    /// Calls a command that has passed its checks.
    #[inline(always)]
    pub(super) fn call(&mut self, numbered: NumberedCommand, args: Args, reply: &mut dyn Reply) -> Outcome {
        let command = numbered.command;
        self.counters.commands += 1;
        self.signal(Signal::Calling(command, args));
        let monitored = !self.monitors.is_empty();
        // `MONITOR` shows a script before the commands that the script calls, and any other command after it
        // has run.
        if monitored && command.has(flag::SCRIPT) {
            self.show_monitors(command, args);
        }
        let outcome = (command.handler)(self, args, reply);
        if command.has(flag::SCRIPT) {
            // The script may have granted or refused a lock, which the lock's queue needs to know.
            self.note_script(args);
        }
        let calls = self.counters.statistics.calls_of(numbered);
        calls.run += 1;
        calls.failed += u64::from(outcome.is_err());
        self.report_changes();
        if monitored && !command.has(flag::SCRIPT) {
            self.show_monitors(command, args);
        }
        if self.tracking.is_in_use() {
            self.tracking.note_read(&mut self.sessions, self.current.session, command, args);
        }
        outcome
    }

    #[cold]
    #[inline(never)]
    fn show_monitors(&mut self, command: &Command, args: Args) {
        let source = match self.current.script {
            Some(_) => "lua",
            None => &self.sessions[self.current.session].peer.remote,
        };
        let (seconds, micros) = self.unix_time();
        let heading = format!("{seconds}.{micros:06} [{} {source}]", self.current.db);
        self.monitors.show(&mut self.sessions, heading, command, args);
    }

    /// Runs a script's body. `allows_oom` is the script's `allow-oom` flag. A `SELECT` in the script does not
    /// change the caller's database.
    pub(super) fn run_script<T>(
        &mut self,
        read_only: bool,
        allows_oom: bool,
        body: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        let callers_db = self.current.db;
        let was_in_exec_or_script = std::mem::replace(&mut self.current.in_exec_or_script, true);
        // The store sets this flag if the script reads a lock's TTL, as Redisson's acquire scripts do when
        // they refuse the lock.
        self.store.has_read_lock_ttl = false;
        self.current.script = Some(Script { read_only, may_exceed_limit: allows_oom });
        let result = body(self);
        (self.current.db, self.current.in_exec_or_script) = (callers_db, was_in_exec_or_script);
        self.current.script = None;
        result
    }

    /// Checks and runs the command of a `redis.call`, inside [`run_script`](Self::run_script).
    pub(super) fn call_from_script(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome {
        let Some(command) = self.commands.get_numbered(args) else {
            self.signal(Signal::UnknownCommand(args));
            return Err(Error::new("ERR Unknown Redis command called from script"));
        };
        if !command.accepts(args.len()) {
            return Err(Error::new("ERR Wrong number of args calling Redis command from script"));
        } else if command.has(flag::NO_SCRIPT) {
            return Err(Error::new("ERR This Redis command is not allowed from script"));
        }
        if command.has(flag::WRITE | flag::MAY_WRITE) {
            match self.current.script {
                Some(Script { read_only: true, .. }) => {
                    return Err(Error::new("ERR Write commands are not allowed from read-only scripts."));
                }
                Some(Script { may_exceed_limit: false, .. }) => {
                    self.check_memory(&command, args, WriteContext::FirstOfScript)?
                }
                _ => self.check_memory(&command, args, WriteContext::MidRequest)?,
            }
            // The script is about to write, so refusing a later write would leave it half done.
            self.current.script = Some(Script { read_only: false, may_exceed_limit: true });
        }
        self.call(command, args, reply)
    }

    #[inline]
    pub(super) fn is_paused_for(&self, id: SessionId, command: &Command) -> bool {
        self.pause.applies_to(&self.sessions[id], command)
    }
}
