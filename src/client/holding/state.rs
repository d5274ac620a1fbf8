//! The inside of a client, which its locks and guards keep alive.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::acquisition::{Acquisition, Owner};
use super::inbox::Inbox;
use super::schedule::Schedule;
use super::watchdog;
use crate::client::backend::Backend;
use crate::client::base::{Context, Error};
use crate::client::kinds::{Call, LockSettings, Renew};
use crate::client::transport::{Location, Reply, Retries};

pub(in crate::client) struct ClientState {
    pub context: Arc<Context>,
    pub backend: Arc<Backend>,
    pub(super) inbox: Arc<Inbox>,
    next_owner: AtomicU64,
    watchdog: AbortHandle,
}

impl ClientState {
    /// Several locations make a Redlock. Nothing is connected yet.
    pub fn new(context: Arc<Context>, locations: Vec<Location>, retries: Retries) -> Arc<ClientState> {
        let inbox = Inbox::new(Schedule::new(&context));
        let backend = Arc::new(Backend::new(&context, inbox.clone(), locations, retries));
        let weak_backend = inbox.backend.get_or_init(|| Arc::downgrade(&backend)).clone();
        let watchdog =
            context.runtime.spawn(watchdog::run(inbox.schedule.clone(), weak_backend)).abort_handle();
        Arc::new(ClientState { context, backend, inbox, next_owner: 1.into(), watchdog })
    }

    /// An owner that has never been used, and its number.
    pub fn new_owner(&self, suffix: &str) -> (u64, Owner) {
        let number = self.next_owner.fetch_add(1, Relaxed);
        let mut owner = Owner::from_slice(self.context.uuid.as_bytes());
        owner.push(b':');
        owner.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        if !suffix.is_empty() {
            owner.extend_from_slice(suffix.as_bytes());
        }
        (number, owner)
    }

    /// Renews one lease now, and returns whether the server still has it.
    pub(super) async fn renew(&self, acquisition: &Acquisition, term: Duration) -> Result<bool, Error> {
        let holds = &[(&*acquisition.lock, &acquisition.owner[..])];
        self.backend.renew(Renew { holds, term, until: Default::default(), notify: true }).await.remove(0)
    }
}

impl Drop for ClientState {
    fn drop(&mut self) {
        self.watchdog.abort();
    }
}

/// One lock of one client.
#[derive(Clone)]
pub(in crate::client) struct BoundLock {
    pub client: Arc<ClientState>,
    pub settings: Arc<LockSettings>,
}

impl BoundLock {
    pub fn new(client: &Arc<ClientState>, settings: LockSettings) -> BoundLock {
        BoundLock { client: client.clone(), settings: Arc::new(settings) }
    }

    /// Runs an operation of the kind's script other than acquiring, renewing or releasing.
    pub async fn call(&self, op: &'static str, owner: &[u8], args: &[&[u8]]) -> Result<Reply, Error> {
        self.settings.check()?;
        self.client.backend.call(Call { lock: &self.settings, op, owner, args, replicated: false }).await
    }
}

impl std::fmt::Debug for BoundLock {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.settings.fmt(f)
    }
}
