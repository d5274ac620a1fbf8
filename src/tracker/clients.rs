//! What the tracker knows about connections: which are open, and which belong to the same process.
//!
//! A connection pool may take a lock on one connection and release it on another, and one connection may
//! carry every thread of an application. So the connection alone does not prove whether two requests have the
//! same sender.

use std::fmt;
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use hashlink::LinkedHashMap;

use super::actor::{Actor, Owner};
use super::annotation::{Annotation, AnnotationTarget, CallerLookup};
use super::text::{NameBytes, abridged, hash_of, to_text};
use crate::engine::{Engine, Session, SessionId};
use crate::layout;
use crate::resp::Args;

const MAX_ANNOTATIONS: usize = 10_000;

/// A connection, with the details that identify its process. The default is an unknown connection.
#[derive(Default)]
pub(super) struct Client {
    pub session: SessionId,
    /// The name from `CLIENT SETNAME`, or empty.
    name: NameBytes,
    /// The UUID of the Redisson *instance*, or client object, that this connection belongs to. It is taken
    /// from the owners that the connection has sent, which have the form `uuid:thread`.
    pub instance: Option<NameBytes>,
}

impl Client {
    /// Whether the two connections are known to belong to one process.
    pub fn is_same_process(&self, other: &Client) -> bool {
        self.session == other.session
            || match (&self.instance, &other.instance) {
                (Some(mine), Some(theirs)) => mine == theirs,
                _ => !self.name.is_empty() && self.name == other.name,
            }
    }

    /// Whether the two connections are known to belong to different processes. This is not the negation of
    /// [`is_same_process`](Self::is_same_process): both are false when there is no evidence.
    pub fn is_other_process(&self, other: &Client) -> bool {
        let are_distinguishable =
            self.name != other.name || (self.instance.is_some() && other.instance.is_some());
        are_distinguishable
            && self.is_known_connection()
            && other.is_known_connection()
            && !self.is_same_process(other)
    }

    fn is_known_connection(&self) -> bool {
        self.session != SessionId::default()
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.is_empty() {
            _ if !self.is_known_connection() => Ok(()),
            true => write!(f, "connection {}", self.session.serial),
            false => f.write_str(&to_text(&self.name)),
        }
    }
}

/// The open connections, and the *annotations*, by which a test declares an owner's thread and source line.
#[derive(Default)]
pub(super) struct Clients {
    by_session: HashMap<SessionId, Arc<Client>>,
    /// The annotations, oldest first. Each is stored under a hash of two things: the lock's key, and the
    /// annotation's *target*, which says which owners the annotation applies to.
    annotations: LinkedHashMap<u64, Arc<Annotation>>,
    /// The callback that finds the thread and source line of an owner that has no annotation.
    pub locate: Option<CallerLookup>,
}

impl Clients {
    /// Returns the client for a session, updated with the session's name and any Redisson instance in `args`.
    pub fn identify(&mut self, session: &Session, args: Args) -> Arc<Client> {
        let client = self.by_session.entry(session.id).or_default();
        let instance = args.rest(1).find_map(layout::client_of_owner).or(client.instance.as_deref());
        if !client.is_known_connection()
            || *client.name != *session.name
            || client.instance.as_deref() != instance
        {
            let (name, instance) = (NameBytes::from(&*session.name), instance.map(NameBytes::from));
            *client = Arc::new(Client { session: session.id, name, instance });
        }
        client.clone()
    }

    pub fn forget(&mut self, session: SessionId) {
        self.by_session.remove(&session);
    }

    /// Whether this connection, or another of the same process, is open.
    pub fn is_connected(&self, engine: &Engine, client: &Client) -> bool {
        engine.live_session(client.session).is_some()
            || self.by_session.values().any(|open| open.is_same_process(client))
    }

    /// Whether the Redisson instance named in `owner` has an open connection. An owner that names no instance
    /// is assumed to be connected.
    pub fn is_redisson_instance_connected(&self, owner: &[u8]) -> bool {
        let instance = layout::client_of_owner(owner);
        instance.is_none() || self.by_session.values().any(|open| open.instance.as_deref() == instance)
    }

    /// Builds an [`Actor`], which pairs an owner of the lock `key` with the connection that the owner used.
    /// The owner's annotation is attached if there is one.
    pub fn actor(&self, key: &[u8], owner: &[u8], client: Arc<Client>) -> Actor {
        let find_caller = self.locate.as_ref().filter(|_| !owner.is_empty() && client.is_known_connection());
        let annotation = self.annotation(key, owner).or_else(|| find_caller?(owner).map(Arc::new));
        let annotation = annotation.map_or_else(OnceLock::new, OnceLock::from);
        Actor { owner: Arc::new(Owner { name: owner.into(), annotation }), client }
    }

    /// Stores an annotation. The key `*` stands for every key.
    pub fn annotate(&mut self, key: &[u8], target: AnnotationTarget, annotation: Annotation) {
        // The tracker stores very long keys in abridged form, so lookups will use that form.
        self.annotations.insert(hash_of((&*abridged(key), target)), Arc::new(annotation));
        if self.annotations.len() > MAX_ANNOTATIONS {
            self.annotations.pop_front();
        }
    }

    pub fn annotation(&self, key: &[u8], owner: &[u8]) -> Option<Arc<Annotation>> {
        if self.annotations.is_empty() {
            return None;
        }
        let find = |key: &[u8]| {
            AnnotationTarget::matching(owner).find_map(|target| self.annotations.get(&hash_of((key, target))))
        };
        find(key).or_else(|| find(b"*")).cloned()
    }

    pub fn forget_annotations(&mut self) {
        self.annotations.clear();
    }
}
