//! Remembers the owners whose holds on one lock ended without a release that named them, for example by
//! expiry or by a plain `DEL`. The module `late_requests` uses these records to judge what those owners send
//! afterwards.
//!
//! A request *names* an owner if that owner is among its arguments. A plain `DEL` or `EXPIRE` names nobody
//! and is called *anonymous*. The *unaware holder* is the latest owner that lost the lock and has not been
//! seen to find out, which makes that owner a possible sender of any anonymous request.

use std::sync::Arc;

use hashlink::LinkedHashMap;

use super::EventKind;
use super::actor::Actor;
use super::clients::Client;
use super::event_log::LoggedEvent;
use super::findings::Cause;
use super::holds::Hold;
use super::text::NameBytes;

const MAX_FORMER_HOLDERS: usize = 1024;

/// Once the lock has been acquired more than this many times since a former holder lost it, anonymous
/// requests are no longer attributed to that holder.
const MAX_LATER_HOLDS: u8 = 3;

/// A *hold* (one owner's possession of the lock) that ended without a release that named its owner.
#[derive(Clone)]
pub(super) struct FormerHold {
    pub acquired: LoggedEvent,
    pub last_renewal: Option<Box<LoggedEvent>>,
    pub ended: LoggedEvent,
    pub lease_ms: Option<u64>,
    /// Whether the lease was being renewed, either automatically or by the holder's own code.
    pub was_renewing: bool,
    /// The time until which the owner may believe that it holds the lock. This is `u64::MAX` if the lock had
    /// no lease or the lease was being renewed.
    pub believed_held_until_ms: u64,
    /// The next acquisition by another owner.
    pub successor: Option<LoggedEvent>,
    pub end_detail: Option<EndDetail>,
}

/// More information about how a hold ended, which the event [`FormerHold::ended`] does not show.
#[derive(Clone)]
pub(super) enum EndDetail {
    /// Another owner had been refused just before, and so may have ended the hold.
    AfterRefusal,
    /// A request deleted the lock together with other keys.
    BulkDelete,
    /// This client emptied the database with `FLUSHDB` or `FLUSHALL`.
    Flush(Arc<Client>),
    /// The deadline in the lock's value had passed, and a competitor deleted the key.
    StaleDelete,
    /// The holder set a TTL that expired at once.
    ZeroLease,
}

/// An anonymous delete that either the holder or one other owner may have sent.
pub(super) struct AmbiguousDelete {
    pub acquired: LoggedEvent,
    pub deleted: LoggedEvent,
    /// The owner that had just been refused, if that owner is the other possible sender. With `None`, the
    /// other possible sender is the unaware holder.
    pub refused: Option<Actor>,
}

#[derive(Default)]
pub(super) struct FormerHolders {
    /// Each owner's last hold, oldest first.
    by_owner: LinkedHashMap<NameBytes, FormerHold>,
    /// The unaware holder's key in `by_owner`.
    unaware_holder: Option<NameBytes>,
    /// An earlier ambiguous delete. It is kept because a holder releases only once, so a second delete for
    /// the same hold would prove that someone else sent one of the two.
    pub ambiguous_delete: Option<Box<AmbiguousDelete>>,
    /// The cause of a hint that was reported about an anonymous renewal. It is reported again as a finding if
    /// a former holder proves to be still using the lock.
    pub ambiguous_renewal: Option<Box<Cause>>,
    /// How many holds have begun since `unaware_holder` or `ambiguous_delete` was set.
    later_holds: u8,
}

impl FormerHolders {
    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    pub fn get(&self, owner: &[u8]) -> Option<&FormerHold> {
        self.by_owner.get(owner)
    }

    pub fn owners(&self) -> impl Iterator<Item = &NameBytes> {
        self.by_owner.keys()
    }

    pub fn latest(&self) -> Option<&FormerHold> {
        self.by_owner.back().map(|(_, former)| former)
    }

    pub fn unaware_holder(&self) -> Option<&FormerHold> {
        self.get(self.unaware_holder.as_ref()?)
    }

    /// Remembers a hold that has ended. If `may_be_unaware` is true, its owner becomes the unaware holder.
    pub fn remember(
        &mut self,
        hold: Hold,
        ended: LoggedEvent,
        end_detail: Option<EndDetail>,
        may_be_unaware: bool,
    ) {
        let (owner, was_renewing) = (hold.actor.owner.name.clone(), hold.is_renewing());
        let fixed_lease = hold.lease.filter(|_| !was_renewing);
        let believed_held_until_ms =
            fixed_lease.map_or(u64::MAX, |lease| lease.since_ms.saturating_add(lease.length_ms));
        let (acquired, lease_ms) = (hold.acquired, hold.lease.map(|lease| lease.length_ms));
        if may_be_unaware {
            (self.unaware_holder, self.later_holds) = (Some(owner.clone()), 0);
        } else if self.unaware_holder.as_ref() == Some(&owner) {
            // This hold has the same owner value as the unaware holder's, as when every client writes `1`.
            // Storing it would overwrite the unaware holder's entry in `by_owner`.
            return;
        }
        let former = FormerHold {
            acquired,
            last_renewal: hold.last_renewal,
            ended,
            lease_ms,
            was_renewing,
            believed_held_until_ms,
            successor: None,
            end_detail,
        };
        self.by_owner.insert(owner, former);
        if self.by_owner.len() > MAX_FORMER_HOLDERS {
            self.by_owner.pop_front();
        }
    }

    pub fn forget(&mut self, owner: &[u8]) {
        self.by_owner.remove(owner);
        self.mark_aware(owner);
    }

    /// Records that `owner` has found out that it lost the lock.
    pub fn mark_aware(&mut self, owner: &[u8]) {
        self.unaware_holder.take_if(|unaware| **unaware == *owner);
    }

    /// Stops attributing anonymous requests to a former holder, and forgets the ambiguous ones already seen.
    pub fn forget_unaware_holder(&mut self) {
        (self.unaware_holder, self.ambiguous_delete, self.ambiguous_renewal) = (None, None, None);
    }

    /// Remembers an anonymous delete if the unaware holder or the `refused` owner may have sent it.
    pub fn note_ambiguous_delete(&mut self, hold: &Hold, deleted: &LoggedEvent, refused: Option<Actor>) {
        // An event has a `sender` only if the request may have come from someone other than the holder.
        let may_be_from_unaware_holder = deleted.sender.is_some() && self.unaware_holder().is_some();
        let ambiguous = |refused| {
            Box::new(AmbiguousDelete { acquired: hold.acquired.clone(), deleted: deleted.clone(), refused })
        };
        if may_be_from_unaware_holder {
            self.ambiguous_delete.get_or_insert_with(|| ambiguous(None));
        } else if refused.is_some() {
            (self.ambiguous_delete, self.later_holds) = (Some(ambiguous(refused)), 0);
        }
    }

    pub fn note_ambiguous_renewal(&mut self, cause: Cause) {
        self.ambiguous_renewal.get_or_insert_with(|| Box::new(cause));
    }

    /// Records the new acquisition `acquired` as the successor of each former hold that has none yet. If any
    /// of those holds vanished in a flush, a failover or a restart, returns the latest such hold, since its
    /// owner may still be relying on the lock.
    pub fn set_successor(&mut self, acquired: &LoggedEvent) -> Option<FormerHold> {
        self.later_holds = self.later_holds.saturating_add(1);
        if self.later_holds > MAX_LATER_HOLDS {
            self.forget_unaware_holder();
        }
        let mut vanished = None;
        for former in self.by_owner.values_mut().rev().take_while(|former| former.successor.is_none()) {
            former.successor = Some(acquired.clone());
            if vanished.is_none() && former.ended.kind == EventKind::Lost {
                vanished = Some(former.clone());
            }
        }
        vanished
    }
}
