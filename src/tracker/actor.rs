//! Identifies who acts on a lock. An [`Actor`] is an *owner* (the token or hash field that stands for a
//! holder) together with the connection that it used. Tests can add an owner's thread and source line as an
//! [`Annotation`].
//!
//! A connection pool may take a lock on one connection and release it on another, and one connection may
//! carry every thread of an application. So the connection alone does not prove whether two requests have the
//! same sender.

use std::fmt;
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use hashlink::LinkedHashMap;

use super::text::{self, abridged, hash_of, to_text};
use crate::engine::store::Blob;
use crate::engine::{Engine, Session, SessionId};
use crate::layout;
use crate::model::{self, LockKind};
use crate::resp::Args;

const MAX_ANNOTATIONS: usize = 10_000;

/// A connection, with the details that identify its process. The default is an unknown connection.
#[derive(Default)]
pub(super) struct Client {
    pub session: SessionId,
    /// The name from `CLIENT SETNAME`, or empty.
    name: Blob,
    /// The id of the Redisson instance, taken from the `uuid:thread` owners that the connection has sent.
    instance: Option<Blob>,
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

    /// Whether the two connections are known to belong to different clients. This is not the negation of
    /// [`is_same_process`](Self::is_same_process): both are false when there is no evidence.
    pub fn is_other_process(&self, other: &Client) -> bool {
        let differ = self.name != other.name || (self.instance.is_some() && other.instance.is_some());
        differ && self.is_identified() && other.is_identified() && !self.is_same_process(other)
    }

    fn is_identified(&self) -> bool {
        self.session != SessionId::default()
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.is_empty() {
            _ if !self.is_identified() => Ok(()),
            true => write!(f, "connection {}", self.session.serial),
            false => f.write_str(&to_text(&self.name)),
        }
    }
}

/// What a test has said about an owner with `SANDBOX.ANNOTATE`.
#[derive(Default)]
pub(crate) struct Annotation {
    thread: Option<String>,
    location: Option<String>,
}

impl Annotation {
    pub fn new(thread: Option<&[u8]>, location: Option<&[u8]>) -> Annotation {
        Annotation { thread: thread.map(to_text), location: location.map(to_text) }
    }
}

/// A callback that finds the thread and the source line that sent the running request, given the request's
/// owner.
pub(super) type CallerLookup = Box<dyn Fn(&[u8]) -> Option<Annotation> + Send>;

/// The owners that an [`Annotation`] applies to.
#[derive(Clone, Copy, Hash)]
pub(crate) enum AnnotationTarget<'a> {
    Owner(&'a [u8]),
    /// The Redisson owners that end in this thread number.
    ThreadId(&'a [u8]),
}

impl AnnotationTarget<'_> {
    /// Returns the targets that match this owner, the most specific first.
    fn matching(owner: &[u8]) -> impl Iterator<Item = AnnotationTarget<'_>> {
        let thread_id = model::thread_id(owner).map(AnnotationTarget::ThreadId);
        [
            Some(AnnotationTarget::Owner(owner)),
            Some(AnnotationTarget::Owner(model::without_mode(owner))),
            thread_id,
        ]
        .into_iter()
        .flatten()
    }
}

pub(super) struct Owner {
    /// A hash's field or a string's value. Empty for someone known only by a connection.
    pub name: Blob,
    /// The annotation may arrive after the owner's first events, which then show it too.
    pub annotation: OnceLock<Arc<Annotation>>,
}

/// An owner, and the connection that it used.
#[derive(Clone)]
pub(super) struct Actor {
    pub owner: Arc<Owner>,
    pub client: Arc<Client>,
}

/// A thread of the application. While it waits for one lock, it cannot release another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Thread {
    /// The thread is identified by its owner or by an annotation.
    Known(Blob),
    /// A random token does not identify a thread, so its connection is used. That is wrong for a pool.
    Guessed(SessionId),
}

impl Actor {
    /// Returns the same owner with another connection.
    pub fn with_client(&self, client: &Arc<Client>) -> Actor {
        Actor { owner: self.owner.clone(), client: client.clone() }
    }

    pub fn thread(&self, kind: LockKind) -> Thread {
        let name = &self.owner.name;
        match self.owner.annotation.get().and_then(|it| it.thread.as_ref()) {
            Some(thread) if !model::is_redisson_owner(name) => Thread::Known(thread.as_bytes().into()),
            // A string's value may stand for a whole process, as Spring Integration's does.
            _ if kind == LockKind::String && model::thread_id(name).is_none() => {
                Thread::Guessed(self.client.session)
            }
            _ => Thread::Known(model::without_mode(name).into()),
        }
    }

    pub fn thread_name(&self) -> Option<String> {
        let annotated = self.owner.annotation.get().and_then(|it| it.thread.clone());
        annotated.or_else(|| model::thread_id(&self.owner.name).map(to_text))
    }

    pub fn location(&self) -> Option<String> {
        self.owner.annotation.get()?.location.clone()
    }

    /// A name that all the connections of one process share, as far as that can be told.
    pub fn process(&self) -> String {
        let instance = layout::client_of_owner(&self.owner.name).or(self.client.instance.as_deref());
        instance.map_or_else(|| self.client.to_string(), to_text)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (owner, client) = (to_text(&self.owner.name), self.client.to_string());
        f.write_str(&text::describe(
            &owner,
            self.thread_name().as_deref(),
            &client,
            self.location().as_deref(),
        ))
    }
}

/// The open connections, and the annotations that tests have made.
#[derive(Default)]
pub(super) struct Clients {
    by_session: HashMap<SessionId, Arc<Client>>,
    /// The annotations by a hash of their key and target, oldest first.
    annotations: LinkedHashMap<u64, Arc<Annotation>>,
    /// The callback that is asked about owners with no annotation.
    pub locate: Option<CallerLookup>,
}

impl Clients {
    /// Returns the client for a session, updated with the session's name and any Redisson instance in `args`.
    pub fn identify(&mut self, session: &Session, args: Args) -> Arc<Client> {
        let client = self.by_session.entry(session.id).or_default();
        let instance = args.rest(1).find_map(layout::client_of_owner).or(client.instance.as_deref());
        if !client.is_identified() || client.name != session.name || client.instance.as_deref() != instance {
            let (name, instance) = (session.name.clone(), instance.map(Blob::from));
            *client = Arc::new(Client { session: session.id, name, instance });
        }
        client.clone()
    }

    pub fn forget(&mut self, session: SessionId) {
        self.by_session.remove(&session);
    }

    /// Whether this connection, or another of the same process, is open.
    pub fn is_connected(&self, engine: &Engine, client: &Client) -> bool {
        engine.open_session(client.session).is_some()
            || self.by_session.values().any(|open| open.is_same_process(client))
    }

    /// Whether the owner's Redisson instance has an open connection. This is true for an owner that is not
    /// Redisson's.
    pub fn has_instance_of(&self, owner: &[u8]) -> bool {
        let instance = layout::client_of_owner(owner);
        instance.is_none() || self.by_session.values().any(|open| open.instance.as_deref() == instance)
    }

    /// Builds the actor for an owner of the lock `key`, with the owner's annotation if there is one.
    pub fn actor(&self, key: &[u8], owner: &[u8], client: Arc<Client>) -> Actor {
        let locate = self.locate.as_ref().filter(|_| !owner.is_empty() && client.is_identified());
        let annotation = self.annotation(key, owner).or_else(|| locate?(owner).map(Arc::new));
        let annotation = annotation.map_or_else(OnceLock::new, OnceLock::from);
        Actor { owner: Arc::new(Owner { name: owner.into(), annotation }), client }
    }

    /// Stores an annotation. The key `*` stands for every key.
    pub fn annotate(&mut self, key: &[u8], target: AnnotationTarget, annotation: Annotation) {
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
            AnnotationTarget::matching(owner).find_map(|it| self.annotations.get(&hash_of((key, it))))
        };
        find(key).or_else(|| find(b"*")).cloned()
    }

    pub fn forget_annotations(&mut self) {
        self.annotations.clear();
    }
}
