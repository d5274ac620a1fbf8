//! Client-side caching (`CLIENT TRACKING`): tells clients when keys that they may have cached change.
//!
//! By default the server remembers which clients have read each key, and sends each of them one invalidation
//! at the key's next change. A *broadcast* client (`BCAST`) is instead told of every change to a key with one
//! of its prefixes.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use hashlink::{LinkedHashMap, LinkedHashSet};

use super::commands::{Command, flag};
use super::session::Sessions;
use super::store::{Blob, Event, KeyChange};
use super::{Session, SessionId};
use crate::resp::{Args, Protocol};

/// Past either of these limits, the key that was read least recently is invalidated.
const MAX_TRACKED_KEYS: usize = 1_000_000;
const MAX_TRACKED_BYTES: usize = 256 << 20;

/// The options of a session's `CLIENT TRACKING ON`.
#[derive(Debug, Default)]
pub(super) struct TrackingOptions {
    /// The id of another client, which gets the invalidations in place of this client.
    pub redirect: Option<i64>,
    /// Whether the client that `redirect` names has disconnected.
    pub redirect_broken: bool,
    /// Whether the client is told of every change to a key under `prefixes`, even if it has not read the key.
    pub broadcast: bool,
    pub prefixes: Vec<Blob>,
    /// Whether a read is tracked only after `CLIENT CACHING YES`.
    pub opt_in: bool,
    /// Whether `CLIENT CACHING NO` can exempt a read from tracking.
    pub opt_out: bool,
    /// Whether the client is spared invalidations for its own writes.
    pub no_loop: bool,
    /// Whether `CLIENT CACHING` has reversed the default of `opt_in` or `opt_out` for the next command.
    pub has_caching_override: bool,
}

#[derive(Default)]
pub(super) struct Tracking {
    /// The sessions that have tracking on.
    clients: HashSet<SessionId>,
    broadcast_clients: LinkedHashSet<SessionId>,
    /// The sessions that have read each key. The key that was read least recently is first, because
    /// `or_insert_with` moves an existing key to the back. As in Redis, the database is ignored.
    readers: LinkedHashMap<Blob, HashSet<SessionId>>,
    /// The total length of the keys in `readers`.
    key_bytes: usize,
    /// The changed keys that have yet to be sent to broadcast clients. The map's key is a client and the
    /// index of its prefix that matched.
    unsent: BTreeMap<(SessionId, usize), HashSet<Blob>>,
}

impl Tracking {
    #[inline]
    pub fn is_in_use(&self) -> bool {
        !self.clients.is_empty()
    }

    /// The number of sessions that have tracking on.
    pub fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub fn start(&mut self, session: &mut Session, options: TrackingOptions) {
        self.clients.insert(session.id);
        if options.broadcast {
            self.broadcast_clients.insert(session.id);
        }
        session.tracking = Some(options);
    }

    pub fn stop(&mut self, session: &mut Session) {
        if session.tracking.take().is_some() {
            self.clients.remove(&session.id);
            self.broadcast_clients.remove(&session.id);
            if !self.is_in_use() {
                *self = Tracking::default();
            }
        }
    }

    /// Remembers the keys that a command has read, if the session's tracking options cover this read.
    pub fn note_read(&mut self, sessions: &mut Sessions, reader: SessionId, command: &Command, args: Args) {
        let tracks_this_read = |options: &TrackingOptions| {
            !options.broadcast
                && if options.opt_in {
                    options.has_caching_override
                } else {
                    !(options.opt_out && options.has_caching_override)
                }
        };
        // A command that runs a script is skipped, because the script's own reads are noted one by one.
        if !command.has(flag::READ)
            || command.has(flag::SCRIPT)
            || !sessions[reader].tracking.as_ref().is_some_and(tracks_this_read)
        {
            return;
        }
        for key in command.keys(args) {
            let readers = self.readers.entry(key.into()).or_insert_with(HashSet::new);
            if readers.is_empty() {
                self.key_bytes += key.len();
            }
            // Sessions that have turned tracking off are removed lazily, just before the set would have to
            // grow.
            if readers.len() == readers.capacity() {
                readers.retain(|id| self.clients.contains(id));
            }
            readers.insert(reader);
        }
        while (self.readers.len() > MAX_TRACKED_KEYS || self.key_bytes > MAX_TRACKED_BYTES)
            && let Some((key, readers)) = self.readers.pop_front()
        {
            self.key_bytes -= key.len();
            readers.into_iter().for_each(|id| send_invalidation(sessions, id, Some(&[&key])));
        }
    }

    /// Tells the clients that may have cached a key that the key has changed. `writer` is the session whose
    /// command ran last.
    pub fn invalidate(
        &mut self,
        sessions: &mut Sessions,
        KeyChange { key, event, .. }: KeyChange,
        writer: SessionId,
    ) {
        // An expiry is not a client's write, so `NOLOOP` does not suppress its invalidation.
        let writer = (event != Event::Expired).then_some(writer);
        let wants_invalidation = |id, options: &TrackingOptions| !(options.no_loop && writer == Some(id));
        for &id in &self.broadcast_clients {
            let options = sessions[id].tracking.as_ref().filter(|options| wants_invalidation(id, options));
            let matching_prefix = |options: &TrackingOptions| {
                options.prefixes.iter().position(|prefix| key.starts_with(prefix))
            };
            if let Some(prefix_index) = options.and_then(matching_prefix) {
                self.unsent.entry((id, prefix_index)).or_default().insert(key.into());
            }
        }
        let Some(readers) = self.readers.remove(key) else { return };
        self.key_bytes -= key.len();
        for id in readers {
            let options = sessions.get_mut(id).and_then(|session| session.tracking.as_ref());
            if options.is_some_and(|options| !options.broadcast && wants_invalidation(id, options)) {
                send_invalidation(sessions, id, Some(&[key]));
            }
        }
    }

    /// Sends the broadcast clients the keys that a request has changed, in one message for each prefix.
    pub fn send_broadcasts(&mut self, sessions: &mut Sessions) {
        for ((id, _), keys) in std::mem::take(&mut self.unsent) {
            let mut keys: Vec<_> = keys.iter().map(|key| &**key).collect();
            keys.sort_unstable();
            send_invalidation(sessions, id, Some(&keys));
        }
    }

    /// Tells every client to drop its whole cache.
    pub fn invalidate_everything(&mut self, sessions: &mut Sessions) {
        self.readers.clear();
        self.key_bytes = 0;
        for &id in &self.clients {
            send_invalidation(sessions, id, None);
        }
    }
}

impl Session {
    /// Ends the effect of `CLIENT CACHING`, which lasts for one command or for one whole transaction.
    /// `command` has just run. A `CLIENT` subcommand does not end the effect, or `CLIENT CACHING` would undo
    /// itself.
    #[inline]
    pub(super) fn clear_caching_override(&mut self, command: Option<&Command>) {
        if let Some(options) = &mut self.tracking
            && self.transaction.is_none()
            && !command.is_some_and(|command| command.name.starts_with("client|"))
        {
            options.has_caching_override = false;
        }
    }
}

/// Tells a client, or the client that it redirects to, to drop these keys. `None` stands for every key.
fn send_invalidation(sessions: &mut Sessions, id: SessionId, keys: Option<&[&[u8]]>) {
    let Some(options) = sessions.get_mut(id).and_then(|session| session.tracking.as_ref()) else {
        return;
    };
    let redirect = options.redirect;
    // A session's `serial` is its `CLIENT ID`.
    let Some(target) = sessions.find_by_serial(redirect.unwrap_or(id.serial)) else {
        return report_broken_redirect(sessions, id);
    };
    let header: &[&str] = match target.out.protocol {
        Protocol::Resp3 => &["invalidate"],
        Protocol::Resp2 if redirect.is_some() && target.is_subscribed() => {
            &["message", "__redis__:invalidate"]
        }
        Protocol::Resp2 => return,
    };
    target.send(|out| {
        let element_count = header.len() + 1;
        out.push(element_count)?;
        header.iter().try_for_each(|word| out.text(word))?;
        match keys {
            Some(keys) => out.bulks(keys.iter()),
            None => out.null(),
        }
    });
}

fn report_broken_redirect(sessions: &mut Sessions, id: SessionId) {
    let session = &mut sessions[id];
    let Some(TrackingOptions { redirect: Some(target), redirect_broken, .. }) = &mut session.tracking else {
        return;
    };
    *redirect_broken = true;
    let target = *target;
    if session.out.protocol == Protocol::Resp3 {
        session.send(|out| {
            let element_count = 2;
            out.push(element_count)?;
            out.text("tracking-redir-broken")?;
            out.integer(target)
        });
    }
}
