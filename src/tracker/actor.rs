//! Identifies who acts on a lock. An [`Actor`] is an *owner* (the string value or hash field that
//! identifies a holder) together with the connection that it used.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::annotation::Annotation;
use super::clients::Client;
use super::text::{self, NameBytes, to_text};
use crate::engine::SessionId;
use crate::layout;
use crate::model::{self, LockKind};

/// The placeholder owner name of an actor that is known only by its connection.
pub(super) const UNKNOWN_OWNER: &[u8] = b"";

pub(super) struct Owner {
    /// A hash's field or a string's value, or [`UNKNOWN_OWNER`].
    pub name: NameBytes,
    /// The owner's thread and source line, from `SANDBOX.ANNOTATE`. Logged events point to this `Owner` and
    /// do not copy it, so an annotation also appears in the events that were logged before it arrived.
    pub annotation: OnceLock<Arc<Annotation>>,
}

/// An owner, and the connection that it used.
#[derive(Clone)]
pub(super) struct Actor {
    pub owner: Arc<Owner>,
    /// The connection that the owner used.
    pub client: Arc<Client>,
}

/// A thread of the application. Threads matter for deadlocks, because a thread that waits for one lock cannot
/// release another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Thread {
    /// The owner's name or an annotation identifies the thread.
    Known(NameBytes),
    /// The owner is a random value, which does not identify a thread, so each connection is assumed to be one
    /// thread. The guess is wrong for a connection pool.
    Guessed(SessionId),
}

impl Actor {
    /// Returns the same owner with another connection.
    pub fn with_client(&self, client: &Arc<Client>) -> Actor {
        Actor { owner: self.owner.clone(), client: client.clone() }
    }

    /// Returns the thread that this actor runs on. `kind` is the kind of the lock that it acts on.
    pub fn thread(&self, kind: LockKind) -> Thread {
        let name = &self.owner.name;
        match self.owner.annotation.get().and_then(|it| it.thread.as_ref()) {
            // A Redisson owner already identifies its thread, so its annotation is not needed.
            Some(thread) if !model::is_redisson_owner(name) => Thread::Known(thread.as_bytes().into()),
            // All threads of a process may use the same value for a string lock, as in Spring Integration.
            // So the value identifies a thread only if it contains a thread's id.
            _ if kind == LockKind::String && model::thread_id(name).is_none() => {
                Thread::Guessed(self.client.session)
            }
            // Redisson appends `:write` to the owner of a write lock, but the thread is the same.
            _ => Thread::Known(model::without_write_suffix(name).into()),
        }
    }

    pub fn thread_name(&self) -> Option<String> {
        let annotated = self.owner.annotation.get().and_then(|it| it.thread.clone());
        annotated.or_else(|| model::thread_id(&self.owner.name).map(to_text))
    }

    /// The owner's source line, if an annotation gave it.
    pub fn location(&self) -> Option<String> {
        self.owner.annotation.get()?.location.clone()
    }

    /// Returns a name for the actor's process. This is the UUID of its *instance*, the client object that a
    /// library such as Redisson creates. If that UUID is unknown, the name of its connection is used.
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
