//! The faults that a test has injected, and the matching of requests and messages against them.
//!
//! Faults are tried in the order that they were added. A fault's options `SKIP` and `TIMES` are counts: it
//! ignores its first `SKIP` matches, and then acts on the next `TIMES` matches. Only the first fault that
//! acts is applied, except that a delayed request is tried against the later faults when its delay ends.

use hashbrown::HashMap;

use super::{Action, Fault};
use crate::engine::commands::{Command, Role, flag};
use crate::engine::hooks::{Message, Request, Signal, Verdict};
use crate::engine::store::Blob;
use crate::engine::{Engine, SessionId, glob};
use crate::layout;

const MAX_FAULTS: usize = 1000;

/// The parts of a request or a message that a fault's `COMMAND`, `KEY` and `CLIENT` filters are compared
/// with.
#[derive(Default)]
struct MatchTarget {
    command: &'static str,
    keys: Vec<Blob>,
    client: Blob,
}

impl MatchTarget {
    /// Adds a channel as a key, together with the name of the lock that the channel belongs to.
    fn add_channel(&mut self, channel: &[u8]) {
        let locks = layout::parse_channel(channel).into_iter().flat_map(|parsed| parsed.locks);
        self.keys.extend(locks.chain([channel]).map(Blob::from));
    }
}

/// A fault in force, and how many requests or messages it has matched.
struct InjectedFault {
    id: u64,
    fault: Fault,
    /// The command that the fault's `COMMAND` filter names.
    command: Option<&'static Command>,
    match_count: u64,
}

impl InjectedFault {
    /// How many times the fault has acted.
    fn hits(&self) -> u64 {
        self.match_count.saturating_sub(self.fault.skip)
    }

    /// Whether the fault has acted as many times as its `TIMES` allows.
    fn is_exhausted(&self) -> bool {
        Some(self.hits()) == self.fault.times
    }

    /// Counts `target` if it passes the fault's filters. Returns whether the fault acts on it.
    fn acts_on(&mut self, target: &MatchTarget) -> bool {
        let Fault { key, client, .. } = &self.fault;
        // A subcommand is named like `client|setname`, and also matches a filter for `client`.
        let parent = target.command.split('|').next();
        let matches = !self.is_exhausted()
            && self.command.is_none_or(|filter| filter.name == target.command || Some(filter.name) == parent)
            && key.as_ref().is_none_or(|glob| target.keys.iter().any(|key| glob::matches(glob, key)))
            && client.as_ref().is_none_or(|name| *name.as_bytes() == *target.client);
        self.match_count += u64::from(matches);
        matches && self.hits() > 0
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    /// The faults, in order of their ids.
    active: Vec<InjectedFault>,
    /// The id of the most recently added fault.
    last_id: u64,
    /// For each session whose next request has been delayed, the id of the fault that delayed it.
    delayed: HashMap<SessionId, u64>,
    /// The request that is running, kept so that filters can be applied to the messages that it causes.
    request: MatchTarget,
    /// Whether the next message comes from a `PUBLISH` command, and not from a lock's release or a keyspace
    /// event.
    is_publishing: bool,
}

impl Faults {
    pub fn add(&mut self, engine: &Engine, fault: Fault) -> Result<u64, String> {
        let command = fault.check(engine)?;
        if self.active.len() == MAX_FAULTS {
            self.active.retain(|entry| !entry.is_exhausted());
        }
        if self.active.len() == MAX_FAULTS {
            return Err(format!("a sandbox takes {MAX_FAULTS} faults at once, so clear some first"));
        }
        self.last_id += 1;
        self.active.push(InjectedFault { id: self.last_id, fault, command, match_count: 0 });
        Ok(self.last_id)
    }

    pub fn remove(&mut self, id: u64) {
        self.active.retain(|entry| entry.id != id);
    }

    pub fn clear(&mut self) {
        self.active.clear();
    }

    /// How many times the fault with this id has acted.
    pub fn hits(&self, id: u64) -> u64 {
        self.active.iter().find(|entry| entry.id == id).map_or(0, InjectedFault::hits)
    }

    /// Returns the faults that can still act, each with how many times it has acted.
    pub fn list(&self) -> Vec<(Fault, u64)> {
        let live = self.active.iter().filter(|entry| !entry.is_exhausted());
        live.map(|entry| (entry.fault.clone(), entry.hits())).collect()
    }

    /// Decides what the faults do to a request that is about to run.
    pub fn intercept(&mut self, Request { session, command, args }: Request) -> Verdict {
        // When its delay ends, a request is tried only against the faults that follow the delaying fault. Ids
        // start at 1, so any other request is tried against every fault.
        let last_tried_id = self.delayed.remove(&session.id).unwrap_or(0);
        if self.active.is_empty() {
            return Verdict::Run;
        }
        let mut request = MatchTarget { client: session.name.clone(), ..MatchTarget::default() };
        if let Some(command) = command {
            request.command = command.name;
            request.keys.extend(command.keys(args).map(Blob::from));
            // Every argument of a subscription command is a channel. For a publish, only the first is.
            let channel_count =
                if command.replies_with_pushes() { args.len() } else { command.has(flag::PUBSUB).into() };
            args.rest(1).take(channel_count).for_each(|channel| request.add_channel(channel));
        }
        for entry in self.active.iter_mut().filter(|entry| entry.id > last_tried_id) {
            let verdict = match &entry.fault.action {
                Action::Error(text) => Verdict::Fail(text.clone().into()),
                Action::Delay { ms } => Verdict::Delay(*ms),
                Action::Disconnect => Verdict::Disconnect,
                Action::DropReply => Verdict::RunUnanswered,
                Action::DropPublish | Action::DropScriptPublish | Action::DropNotify => continue,
            };
            if !entry.acts_on(&request) {
                continue;
            }
            match verdict {
                // A delay of zero counts as a hit, but leaves the request to the later faults.
                Verdict::Delay(0) => continue,
                Verdict::Delay(_) => drop(self.delayed.insert(session.id, entry.id)),
                Verdict::RunUnanswered => self.request = request,
                _ => {}
            }
            return verdict;
        }
        self.request = request;
        Verdict::Run
    }

    /// Whether a fault drops this message, which is a pub/sub message or a `NOTIFY` push about a native lock.
    pub fn drops(&mut self, engine: &Engine, message: Message) -> bool {
        let is_from_publish = std::mem::take(&mut self.is_publishing);
        if self.active.is_empty() {
            return false;
        }
        let mut target = MatchTarget { command: self.request.command, ..MatchTarget::default() };
        let actions: &[Action] = match message {
            // The server announces a lock's release twice, on a plain channel and on a shard channel. An
            // announcement that has no subscribers must not count towards a fault's `TIMES`.
            Message::Published { subscribers: 0, .. } if !is_from_publish => return false,
            Message::Published { channel, .. } => {
                target.client = self.request.client.clone();
                target.add_channel(channel);
                // A `KEY` filter also matches the keys of the script that published the message.
                if is_from_publish && engine.is_in_script() {
                    target.keys.extend_from_slice(&self.request.keys);
                    &[Action::DropPublish, Action::DropScriptPublish]
                } else {
                    &[Action::DropPublish]
                }
            }
            Message::Notified { key, to } => {
                let Some(session) = engine.live_session(to) else { return false };
                target.client = session.name.clone();
                target.keys.push(key.into());
                &[Action::DropNotify]
            }
        };
        self.active.iter_mut().any(|entry| {
            // A message that a script publishes matches `COMMAND PUBLISH` as well as `COMMAND EVAL`.
            let publish_command =
                entry.command.filter(|command| is_from_publish && command.role == Role::Publishes);
            target.command = publish_command.map_or(self.request.command, |command| command.name);
            actions.contains(&entry.fault.action) && entry.acts_on(&target)
        })
    }

    /// Follows the engine's progress, in order to know which request and command a message comes from.
    pub fn observe(&mut self, signal: Signal) {
        match signal {
            Signal::Calling(command, _) => self.is_publishing = command.role == Role::Publishes,
            // This signal comes last, once the request has finished and its waiters have been served.
            Signal::WaitersServed => self.request = MatchTarget::default(),
            Signal::Closed(session) => drop(self.delayed.remove(&session)),
            _ => {}
        }
    }
}
