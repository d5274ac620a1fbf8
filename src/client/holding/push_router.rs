//! Passes the messages that servers push to the tasks that wait for them, and tells those tasks when a
//! connection closes.
//!
//! A server in this process calls the router with the engine's mutex locked, and sending that server a
//! command needs the same mutex. To avoid a deadlock, the router never sends a command itself, and no other
//! code may send a command while it has one of the router's tables locked.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dashmap::DashMap;

use super::acquisition::{Acquisition, OwnerEvent};
use super::local_queues::LocalQueues;
use super::schedule::Schedule;
use crate::client::backend::Backend;
use crate::client::kinds::{self, LockSettings, Release};
use crate::client::transport::{ConnectionObserver, Reply};

pub(super) struct PushRouter {
    /// The acquisitions about which a leasehold server may push events. An [`Acquisition`] is one owner's
    /// state on one lock. The map's key is the number at the end of the owner id, `uuid:number`.
    pub acquisitions: DashMap<u64, Arc<Acquisition>, foldhash::fast::FixedState>,
    /// The tasks that wait for a release to be published.
    pub queues: LocalQueues,
    /// The renewals of the locks that are held.
    pub schedule: Arc<Schedule<Acquisition>>,
    /// Used to send releases. It is set once the [`Backend`] exists, and is weak because the `Backend`'s
    /// connections point to this router.
    pub backend: OnceLock<Weak<Backend>>,
}

impl PushRouter {
    pub fn new(schedule: Arc<Schedule<Acquisition>>) -> Arc<PushRouter> {
        let (acquisitions, queues, backend) = Default::default();
        Arc::new(PushRouter { acquisitions, queues, schedule, backend })
    }

    /// Releases a lock that was granted although no task waits for it any more. That happens if a wait was
    /// cancelled and its release did not reach the server.
    fn release_unwanted_grant(&self, name: &Reply, owner: &Reply) {
        let backend = self.backend.get().cloned().unwrap_or_default();
        let lock = Arc::new(LockSettings::new(&kinds::EXCLUSIVE, name.text()));
        let owner = owner.bytes().to_vec();
        self.schedule.context.runtime.spawn(async move {
            let Some(backend) = backend.upgrade() else { return };
            backend.release_in_background(Release {
                lock: &lock,
                owner: &owner,
                was_granted: true,
                // Free the lock at once, with no minimum hold time.
                keep_for: Duration::ZERO,
                // Only semaphores use this field.
                resend_window: Duration::ZERO,
            });
        });
    }
}

impl ConnectionObserver for PushRouter {
    fn published(&self, channel: &[u8]) {
        self.queues.wake(channel);
    }

    fn lock_event(&self, connection_id: u64, message: &[Reply]) {
        let [event, name, owner, token] = message else { return };
        // This is the fencing token, which only a grant uses.
        let token = token.integer().unwrap_or(0) as u64;
        let event = match event.bytes() {
            b"granted" => OwnerEvent::Granted { token },
            // An offer is a grant that the server takes back unless the owner renews it promptly.
            b"offered" => OwnerEvent::Offered,
            b"refused" => OwnerEvent::Refused,
            b"lost" => OwnerEvent::Lost,
            _ => return,
        };
        // The owner id is `uuid:number`, and the number identifies the acquisition.
        let digits = owner.bytes().get(self.schedule.context.uuid.len() + 1..).unwrap_or_default();
        let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        match (number.and_then(|number| self.acquisitions.get(&number)), event) {
            (Some(acquisition), _) => acquisition.record_event(connection_id, event),
            (None, OwnerEvent::Granted { .. } | OwnerEvent::Offered) => {
                self.release_unwanted_grant(name, owner)
            }
            (None, _) => {}
        }
    }

    fn closed(&self, was_command_connection: bool) {
        // Every waiter is woken to check whether the connection that it relies on is still open.
        self.acquisitions.iter().for_each(|acquisition| acquisition.changed.notify_waiters());
        self.queues.wake_all();
        // A lock may have been lost while the connection for commands was down, so the schedule checks every
        // held lock. The other connections carry only subscriptions, or lead to a sentinel.
        if was_command_connection {
            self.schedule.connection_closed();
        }
    }
}
