//! Hands what servers push to whoever waits for it.
//!
//! A server in this process calls in while it holds its own lock. So nothing here sends a command, and no
//! command may be sent while one of these tables is locked.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dashmap::DashMap;

use super::acquisition::{Acquisition, Event};
use super::local_queues::LocalQueues;
use super::schedule::Schedule;
use crate::client::backend::Backend;
use crate::client::kinds::{self, LockSettings, Release};
use crate::client::transport::{ConnectionObserver, Reply};

pub(super) struct Inbox {
    /// The acquisitions about which a native server may push events, by their numbers.
    pub acquisitions: DashMap<u64, Arc<Acquisition>, foldhash::fast::FixedState>,
    pub queues: LocalQueues,
    pub schedule: Arc<Schedule<Acquisition>>,
    /// Set once the back end exists. It is weak because the back end's connections point to this inbox.
    pub backend: OnceLock<Weak<Backend>>,
}

impl Inbox {
    pub fn new(schedule: Arc<Schedule<Acquisition>>) -> Arc<Inbox> {
        let (acquisitions, queues, backend) = Default::default();
        Arc::new(Inbox { acquisitions, queues, schedule, backend })
    }

    /// Releases a grant that nobody waits for, as happens if a cancelled waiter's own release has failed.
    fn give_back(&self, name: &Reply, owner: &Reply) {
        let backend = self.backend.get().cloned().unwrap_or_default();
        let release = Release {
            lock: Arc::new(LockSettings::new(&kinds::EXCLUSIVE, name.text())),
            owner: owner.bytes().into(),
            was_granted: true,
            keep_for: Duration::ZERO,
            resend_window: Duration::ZERO,
        };
        self.schedule.context.runtime.spawn(async move {
            backend.upgrade().inspect(|backend| backend.release_in_background(&release));
        });
    }
}

impl ConnectionObserver for Inbox {
    fn published(&self, channel: &[u8]) {
        self.queues.wake(channel);
    }

    fn lock_event(&self, connection: u64, message: &[Reply]) {
        let [event, name, owner, token] = message else { return };
        let token = token.integer().unwrap_or(0) as u64;
        let event = match event.bytes() {
            b"granted" => Event::Granted { token },
            b"offered" => Event::Offered,
            b"refused" => Event::Refused,
            b"lost" => Event::Lost,
            _ => return,
        };
        let digits = owner.bytes().get(self.schedule.context.uuid.len() + 1..).unwrap_or_default();
        let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        match (number.and_then(|number| self.acquisitions.get(&number)), event) {
            (Some(acquisition), _) => acquisition.receive(connection, event),
            (None, Event::Granted { .. } | Event::Offered) => self.give_back(name, owner),
            (None, _) => {}
        }
    }

    fn closed(&self, carried_locks: bool) {
        // Each waiter looks whether the connection that it relies on is still open.
        self.acquisitions.iter().for_each(|acquisition| acquisition.changed.notify_waiters());
        self.queues.wake_all();
        if carried_locks {
            self.schedule.connection_closed();
        }
    }
}
