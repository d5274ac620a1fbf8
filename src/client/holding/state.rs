//! The state that the clones of a client share. The client's locks and guards also keep that state alive, so
//! leases are still renewed after the `Client` itself has been dropped.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::acquisition::{Acquisition, Owner};
use super::push_router::PushRouter;
use super::schedule::Schedule;
use super::watchdog;
use crate::client::backend::Backend;
use crate::client::base::{Context, Error};
use crate::client::kinds::{LockSettings, Renew, ScriptCall};
use crate::client::transport::{Location, Reply, Retries};

pub(in crate::client) struct ClientState {
    pub context: Arc<Context>,
    pub backend: Arc<Backend>,
    /// Receives the servers' push messages, and wakes the tasks that wait for those messages.
    pub(super) router: Arc<PushRouter>,
    /// The number for the next owner id.
    next_owner: AtomicU64,
    /// The task that renews leases.
    watchdog: AbortHandle,
}

impl ClientState {
    /// Each location is the address of one server, Sentinel service or Cluster, and several locations make a
    /// Redlock. This does not connect yet.
    pub fn new(context: Arc<Context>, locations: Vec<Location>, retries: Retries) -> Arc<ClientState> {
        let router = PushRouter::new(Schedule::new(&context));
        let backend = Arc::new(Backend::new(&context, router.clone(), locations, retries));
        let weak_backend = router.backend.get_or_init(|| Arc::downgrade(&backend)).clone();
        let watchdog =
            context.runtime.spawn(watchdog::run(router.schedule.clone(), weak_backend)).abort_handle();
        Arc::new(ClientState { context, backend, router, next_owner: 1.into(), watchdog })
    }

    /// Returns a new number, and the owner id made from it: `uuid:number` followed by `suffix`. An owner id
    /// identifies one acquisition to the server.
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

    /// Renews one lease now, with the length `term`, and returns whether the owner still holds the lock.
    pub(super) async fn renew(&self, acquisition: &Acquisition, term: Duration) -> Result<bool, Error> {
        let holds = &[(&*acquisition.lock, &acquisition.owner[..])];
        // The client waits for the reply until its timeout or `until`, whichever is later. Here `until` is
        // zero, so only the timeout applies. `notify` asks the server to report if the lock is lost.
        let request = Renew { holds, term, until: Default::default(), notify: true };
        let mut result_for_each_hold = self.backend.renew(request).await;
        result_for_each_hold.remove(0)
    }
}

impl Drop for ClientState {
    fn drop(&mut self) {
        self.watchdog.abort();
    }
}

/// A lock's settings, together with the client through which the lock is taken.
#[derive(Clone)]
pub(in crate::client) struct ClientLock {
    pub client: Arc<ClientState>,
    pub settings: Arc<LockSettings>,
}

impl ClientLock {
    pub fn new(client: &Arc<ClientState>, settings: LockSettings) -> ClientLock {
        ClientLock { client: client.clone(), settings: Arc::new(settings) }
    }

    /// Runs an operation of the lock's Lua script other than acquire, renew and release.
    pub async fn call(&self, op: &'static str, owner: &[u8], args: &[&[u8]]) -> Result<Reply, Error> {
        self.settings.check()?;
        self.client
            .backend
            .call(ScriptCall { lock: &self.settings, op, owner, args, must_be_replicated: false })
            .await
    }
}

impl std::fmt::Debug for ClientLock {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.settings.fmt(f)
    }
}
