//! One lock as the rest of the client knows it, whichever public type it came from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::kinds::{Kind, Tenure};
use super::ops::Call;
use super::servers::Core;
use super::terms::check_term;
use super::transport::Reply;
use super::{Error, Lease, Loss, redlock};
use crate::layout::Name;

/// The most leased permits in one acquisition, each of which is an entry on the server.
const MOST_PERMITS: u32 = 10_000;

/// Everything about one lock but who is asking.
#[derive(Clone)]
pub(super) struct Spec {
    pub core: Arc<Core>,
    pub kind: &'static Kind,
    pub name: String,
    pub lease: Lease,
    pub fenced: bool,
    pub fenceable: bool,
    /// How many to take, of a semaphore.
    pub permits: Option<u32>,
}

impl Spec {
    pub fn new(core: &Arc<Core>, kind: &'static Kind, name: String) -> Spec {
        let (lease, fenceable) = (Lease::default(), kind.exclusive && kind.owner_suffix.is_empty());
        Spec { core: core.clone(), kind, name, lease, fenced: false, fenceable, permits: None }
    }

    pub fn key(&self) -> &[u8] {
        self.name.as_bytes()
    }

    pub fn channel(&self) -> Option<Name> {
        self.kind.channel.map(|channel| channel(self.key()))
    }

    pub fn trusted_term(&self) -> Duration {
        self.lease.term.min(self.kind.trust)
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.permits {
            _ if self.name.is_empty() => Err(Error::EmptyName),
            _ if self.fenced && !self.fenceable => Err(Error::Misuse(
                "a read-write lock, leased permit, multi-lock or Redlock has no fencing token; \
                 fence a single exclusive lock on one server",
            )),
            Some(0) => Err(Error::Misuse("take at least one permit")),
            Some(count) if count > MOST_PERMITS && self.kind.tenure == Tenure::Leased => {
                Err(Error::Misuse("take at most 10,000 leased permits at once"))
            }
            _ => check_term(self.lease.term),
        }
    }

    /// Runs an operation of the kind's script that is no part of holding the lock.
    pub async fn call(&self, op: &'static str, owner: &[u8], args: &[&[u8]]) -> Result<Reply, Error> {
        self.check()?;
        let call = Call { spec: self, op, owner, args, promise: false };
        match self.core.sole() {
            Some(backend) => Ok(backend.request(&call).await?.reply),
            None => redlock::call(&self.core, &call).await,
        }
    }

    pub fn busy(&self) -> Error {
        Error::Busy { name: self.name.clone() }
    }

    pub fn lost(&self, cause: Loss) -> Error {
        Error::Lost { name: self.name.clone(), cause }
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.noun, self.name)
    }
}
