//! Tracks the locks in a sandbox's engine: who did what to each lock, and which of those actions are
//! mistakes.
//!
//! While a request runs, the [`Tracker`] records the request's arguments (module `request`) and what the
//! request does to each key (module `activity`). When the request is complete, and before any waiter is
//! served, each of those keys that may be a lock is compared with its previous state (module `lock`). A
//! script is therefore judged by its net effect, not by its source code. Each difference becomes an event in
//! the `event_log`.
//!
//! An *owner* is the value that identifies who holds or wants a lock, such as a hash's field or a string's
//! value. A *hold* is one owner's possession of a lock. A request *names* an owner if that owner is among its
//! arguments.
//!
//! | Module | Works out |
//! |---|---|
//! | `holds`, `renewals` | Acquisitions, re-entries and renewals |
//! | `endings`, `attribution` | How a hold ended, and who ended it |
//! | `attempts` | What a request that changed nothing was trying to do |
//! | `faulted_requests` | What a request that met an injected fault was trying to do |
//! | `former_holders`, `late_requests` | Whether an owner kept using a lock that it had lost |
//! | `waiters`, `fair_queue` | Who waits |
//! | `deadlock`, `lock_order` | Mistakes that involve several locks |
//! | `counters` | What happens to semaphores and latches |
//!
//! These modules report mistakes to `findings`. The tracker needs no earlier knowledge of a key, because it
//! reads the holders from the store when it first sees the key.

mod activity;
mod actor;
mod annotation;
mod attempts;
mod attribution;
mod clients;
mod counters;
mod deadlock;
mod endings;
mod event;
mod event_log;
mod exploring;
mod fair_queue;
mod faulted_requests;
mod findings;
mod former_holders;
mod holds;
mod late_requests;
mod lock;
mod lock_order;
mod queries;
mod quorum;
mod renewals;
mod request;
mod scripts;
mod text;
mod waiters;

use hashbrown::HashMap;

use self::activity::ActivityByKey;
pub(crate) use self::annotation::{Annotation, AnnotationTarget};
use self::clients::Clients;
pub use self::event::{EventKind, History, LockEvent};
use self::event_log::EventLog;
use self::findings::Findings;
pub use self::findings::{Finding, FindingKind, Severity};
pub(crate) use self::findings::{IgnoreRule, RELEASE_ON_EVERY_PATH};
use self::lock::{KeyContext, Lock};
pub(crate) use self::quorum::Quorum;
use self::request::Request;
use self::text::NameBytes;
pub(crate) use self::text::to_text;
pub(crate) use self::waiters::RETRY_AFTER_SUBSCRIBE;
use crate::clock::Now;
use crate::engine::commands::{Command, Role, flag};
use crate::engine::hooks::{self, Observer, Signal};
use crate::engine::store::Entry;
use crate::engine::{DbKey, Engine, SessionId};
use crate::layout;
use crate::model::Class;
use crate::resp::Args;

/// The tracker occasionally *prunes* (forgets) the locks that nobody holds or waits for. The number of
/// tracked locks must grow by at least this much before the next pruning.
const MIN_GROWTH_BETWEEN_PRUNINGS: usize = 10_000;

/// Commands that clients send only to learn whether the server supports them. The senders tolerate an error,
/// so these commands are not reported as unsupported.
const PROBE_COMMANDS: [&str; 5] =
    ["CLIENT MAINT_NOTIFICATIONS", "CLIENT CAPA", "COMMAND DOCS", "LOCK.DEADLOCKS", "LOCK.HISTORY"];

pub(crate) struct Tracker {
    shared: SharedState,
    locks: HashMap<DbKey, Box<Lock>>,
    /// The size of `locks` above which it is next pruned.
    prune_threshold: usize,
    /// The state of semaphores and latches.
    counters: counters::Counters,
    /// For each lock's channel, the subscribed connections and the lock that each connection waits for.
    channels: HashMap<NameBytes, HashMap<SessionId, DbKey>>,
    /// The record of the running request. Between requests, its `is_running` returns false.
    request: Request,
    /// What the running request or timer has done to each key so far.
    activities: ActivityByKey,
}

/// The tracker's state that is shared by all locks.
struct SharedState {
    log: EventLog,
    findings: Findings,
    clients: Clients,
    /// What each Lua script has been seen to do.
    scripts: scripts::Scripts,
    /// The lock that each thread waits for, which is used to find deadlocks.
    waits: deadlock::Waits,
    /// The orders in which threads have taken one lock while holding another.
    order: lock_order::LockOrder,
    /// The owners that are not reported if they release a lock which they do not hold, because a reset or an
    /// injected fault misled them.
    excused: attempts::ExcusedOwners,
    /// The reported *jams*. A fair lock is jammed when the first waiter in its queue has gone away.
    jams: fair_queue::Jams,
    /// Which nodes granted or refused each lock, if this server is one node of a Redlock.
    quorum: Option<Quorum>,
}

impl Tracker {
    pub fn new(now: Now) -> Tracker {
        let (findings, clients, scripts, waits, order, excused, jams, quorum) = Default::default();
        let log = EventLog::new(now);
        Tracker {
            shared: SharedState { log, findings, clients, scripts, waits, order, excused, jams, quorum },
            locks: HashMap::new(),
            prune_threshold: MIN_GROWTH_BETWEEN_PRUNINGS,
            counters: Default::default(),
            channels: HashMap::new(),
            request: Request::default(),
            activities: ActivityByKey::default(),
        }
    }

    /// Starts to record a request, unless the request only controls the sandbox.
    fn begin_request(&mut self, engine: &Engine, hooks::Request { session, command, args }: hooks::Request) {
        if command.is_some_and(|command| command.has(flag::CONTROL)) {
            return;
        }
        self.request.start(self.shared.clients.identify(session, args), session);
        if command.is_none() {
            self.note_unsupported(engine, args);
        }
    }

    /// Records a command that is about to run, whether a client, a transaction or a script called it.
    fn note_call(&mut self, engine: &Engine, command: &Command, args: Args) {
        if !self.request.is_running() {
            return;
        }
        let (db, in_script) = (engine.selected_db(), engine.is_in_script());
        if !in_script {
            self.request.note_command(command, args, &mut self.shared.scripts);
        }
        if command.role == Role::Subscribes {
            args.rest(1).for_each(|channel| self.subscribe(db, channel));
        } else if !command.has(flag::SCRIPT | flag::PUBSUB) {
            self.activities.note_call(db, command, args, in_script);
        }
    }

    /// Reports a command or subcommand that leasehold does not have, unless it is in [`PROBE_COMMANDS`].
    fn note_unsupported(&mut self, engine: &Engine, args: Args) {
        // Arguments may be secrets, so the report has only the names of the command and its subcommand.
        let is_unknown_subcommand = engine.find_command(Args(&args[..1])).is_some();
        let word_count = if is_unknown_subcommand { 2 } else { 1 };
        let name = text::to_text(&args[..word_count].join(&b' ')).to_uppercase();
        if let Some(client) = self.request.client().filter(|_| !PROBE_COMMANDS.contains(&&*name)) {
            let at_ms = self.shared.log.now.ms();
            let cause = findings::Cause::Unsupported { name, client: client.clone(), at_ms };
            self.shared.findings.report(cause, Severity::Finding);
        }
    }

    /// Records the running request's client as a waiter, if `channel` announces the releases of a lock.
    fn subscribe(&mut self, db: usize, channel: &[u8]) {
        let (Some(client), Some(parsed)) = (self.request.client(), layout::parse_channel(channel)) else {
            return;
        };
        // Redisson puts braces around a lock's name in its channel, unless the name already has braces. So
        // the channel `...:{a}` may belong to the lock `a` or to the lock `{a}`.
        let [bare, braced] = parsed.locks.map(|name| DbKey::new(db, name));
        let key = if self.locks.contains_key(&braced) { braced } else { bare };
        let subscribers = self.channels.entry(channel.into()).or_default();
        if subscribers.try_insert(client.session, key.clone()).is_ok() {
            let lock = self.locks.entry(key).or_insert_with_key(Lock::new);
            lock.waiters.subscribe(&mut self.shared, channel, parsed.owner, client);
        }
    }

    fn unsubscribe(&mut self, channel: &[u8], session: SessionId) {
        let Some(subscribers) = self.channels.get_mut(channel) else { return };
        let key = subscribers.remove(&session);
        if subscribers.is_empty() {
            self.channels.remove(channel);
        }
        if let Some(lock) = key.and_then(|key| self.locks.get_mut(&key)) {
            lock.waiters.unsubscribe(&mut self.shared, channel, session);
        }
    }

    fn note_published(&mut self, channel: &[u8]) {
        for key in self.channels.get(channel).into_iter().flat_map(HashMap::values) {
            if let Some(lock) = self.locks.get_mut(key) {
                lock.waiters.wake(&mut self.shared);
            }
        }
    }

    /// Compares each key that the finished request or timer used with the key's previous state.
    fn update_locks(&mut self, engine: &Engine) {
        let request = Some(&self.request).filter(|request| request.is_running());
        if let Some(request) = request {
            self.shared.jams.note_request(&mut self.shared.findings, request);
        }
        for activity in self.activities.iter() {
            let entry = find_entry(engine, activity.key.db, &activity.key.key);
            self.counters.update(&mut self.shared, request, activity, entry);
            // From here on, `entry` is `None` unless the key is a lock or may be a lock.
            let entry = entry.filter(|entry| entry.class() != Class::Data);
            let lock = match self.locks.get_mut(&activity.key) {
                Some(lock) => lock,
                None if entry.is_some() || attempts::may_be_failed_attempt(request, activity) => {
                    self.locks.entry(activity.key.clone()).or_insert(Lock::new(&activity.key))
                }
                None => continue,
            };
            lock.update(&mut KeyContext { engine, shared: &mut self.shared, request, activity, entry });
            if lock.is_empty() {
                self.locks.remove(&activity.key);
            }
            deadlock::report_cycle(&mut self.shared, &self.locks);
        }
        self.activities.clear();
        self.request.end();
        if self.locks.len() > self.prune_threshold {
            self.locks.values_mut().for_each(|lock| lock.waiters.forget_idle_pollers(&mut self.shared.log));
            self.locks.retain(|_, lock| !lock.holds.is_empty() || lock.waiters.has_queued_or_subscribed());
            self.prune_threshold = MIN_GROWTH_BETWEEN_PRUNINGS + 2 * self.locks.len();
        }
    }
}

impl Observer for Tracker {
    fn observe(&mut self, engine: &Engine, signal: Signal) {
        self.shared.log.now = engine.now();
        match signal {
            Signal::Received(request) => self.begin_request(engine, request),
            // A fault has been injected into the request.
            Signal::Interfered { request, still_runs } => self.note_faulted(request, still_runs),
            Signal::Calling(command, args) => self.note_call(engine, command, args),
            Signal::UnknownCommand(args) => self.note_unsupported(engine, args),
            Signal::Changed(change) => {
                self.activities
                    .note_change(change, || self.locks.contains_key(&DbKey::new(change.db, change.key)));
            }
            Signal::Published { channel } => self.note_published(channel),
            Signal::Dequeued { lock, owner } => self.activities.note_dequeued(lock, owner),
            Signal::Unsubscribed { channel, session } => self.unsubscribe(channel, session),
            Signal::Flushed { db } => {
                self.activities.note_flush(self.locks.keys().filter(|key| key.db == db));
                self.counters.note_flush(db);
            }
            Signal::Closed(session) => self.shared.clients.forget(session),
            Signal::OperationEnded => self.update_locks(engine),
            Signal::WaitersServed => {}
        }
    }
}

fn find_entry<'a>(engine: &'a Engine, db: usize, key: &[u8]) -> Option<&'a Entry> {
    engine.store().database(db).entries.get(key)
}
