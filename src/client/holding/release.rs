//! Releases an acquisition's lock, or its place in the server's queue, even if the caller is cancelled.
//!
//! An *owner* is the id under which one acquisition requests and holds a lock.

use std::sync::Arc;
use std::time::Duration;

use super::acquisition::{Acquisition, PendingRelease};
use super::state::{ClientLock, ClientState};
use crate::client::base::{Error, Loss};
use crate::client::kinds::{Grant, Release};

/// One guard's reference to an acquisition. Re-entering a lock makes further references. The last reference
/// to go releases the lock, in the background if it is dropped without a call to [`release`](Self::release).
///
/// The first reference is created before any request is sent. So a caller that drops the acquiring future at
/// any point releases whatever the server may have granted.
pub(in crate::client) struct ReleaseOnDrop {
    pub acquisition: Arc<Acquisition>,
    pub client: Arc<ClientState>,
    state: State,
}

enum State {
    /// The server has neither a hold nor a queued request for this owner.
    NothingOnServer,
    /// The server may have granted the lock to this owner, or queued its request.
    MaybeOnServer,
    /// This was the last reference, and the server has not answered the release yet.
    Releasing(PendingRelease),
    /// This was the last reference, and nothing remains to be sent.
    Released,
    /// This reference has been given up, but other guards still hold the lock.
    HeldByOtherGuards,
}

impl ReleaseOnDrop {
    /// Starts an acquisition under a new owner.
    pub fn new(ClientLock { client, settings }: &ClientLock) -> ReleaseOnDrop {
        let (number, owner) = client.new_owner(settings.kind.owner_suffix);
        let acquisition = Acquisition::new(settings, number, owner, &client.router.schedule);
        if settings.kind.has_native_commands {
            // The router delivers the server's pushes, such as grants, to the acquisition with this number.
            client.router.acquisitions.insert(number, acquisition.clone());
        }
        ReleaseOnDrop { acquisition, client: client.clone(), state: State::NothingOnServer }
    }

    /// Makes another reference to a lock that is held.
    pub fn reenter(&self) -> ReleaseOnDrop {
        self.acquisition.add_guard();
        ReleaseOnDrop {
            acquisition: self.acquisition.clone(),
            client: self.client.clone(),
            state: State::MaybeOnServer,
        }
    }

    /// Call this before sending a request that the server could grant or queue.
    pub fn mark_maybe_on_server(&mut self) {
        // With `NoHold`, as for a latch, the caller only waits, so there is never anything to release.
        if self.acquisition.lock.kind.grant != Grant::NoHold {
            self.state = State::MaybeOnServer;
        }
    }

    /// Records that the server has nothing to release, so that no release is sent.
    pub fn mark_nothing_on_server(&mut self) {
        self.state = State::NothingOnServer;
    }

    /// Whether the server may have granted or queued an earlier request.
    pub fn may_be_on_server(&self) -> bool {
        matches!(self.state, State::MaybeOnServer)
    }

    /// Makes the lease last at least `term` from now, as far as the lock's `hold_at_most` option allows.
    pub async fn extend(&self, term: Duration) -> Result<(), Error> {
        let (acquisition, schedule) = (&self.acquisition, &self.client.router.schedule);
        let (sent_at, disconnections_before) = (self.client.context.clock.now(), schedule.disconnections());
        let term = term.min(acquisition.longest_term()?);
        let is_held = self.client.renew(acquisition, term).await?;
        acquisition.record_renewal(sent_at, term, is_held)?;
        // A closed connection makes the client check every held lock with the server. If one closed during
        // this request, that check may have run before the renewal was recorded, so it is repeated.
        schedule.recheck_locks_if_disconnected_since(disconnections_before);
        Ok(())
    }

    /// Gives up this reference. If it is the last one, this sends a release even if the lock seems to be
    /// lost.
    pub async fn release(mut self) -> Result<(), Error> {
        let error_if_lost = self.give_up_reference();
        let State::Releasing(pending) = self.state else { return error_if_lost };
        let was_held = self.client.backend.release(self.release_request(pending)).await;
        self.state = State::Released;
        error_if_lost?;
        if was_held? { Ok(()) } else { Err(self.acquisition.lock.lost_error(Loss::Revoked)) }
    }

    /// Stops counting this reference as a guard, and records in `state` whether a release must be sent. Call
    /// this only in the state `NothingOnServer` or `MaybeOnServer`. Returns an error if the lock was lost.
    fn give_up_reference(&mut self) -> Result<(), Error> {
        // `pending` is `Some` only if this was the last reference.
        let (error_if_lost, pending) = self.acquisition.remove_guard();
        self.state = match pending {
            Some(pending) if self.may_be_on_server() => State::Releasing(pending),
            Some(_) => State::Released,
            None => State::HeldByOtherGuards,
        };
        error_if_lost
    }

    fn release_request(&self, PendingRelease { was_granted, keep_for }: PendingRelease) -> Release<'_> {
        let Acquisition { lock, owner, .. } = &*self.acquisition;
        let resend_window = self.client.context.options.resend_window();
        Release { lock, owner, was_granted, keep_for, resend_window }
    }
}

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        if matches!(self.state, State::NothingOnServer | State::MaybeOnServer) {
            // A destructor has no caller to which it could report a lost lock.
            let _ = self.give_up_reference();
        }
        if let State::Releasing(pending) = self.state {
            self.client.backend.release_in_background(self.release_request(pending));
        }
        if self.acquisition.lock.kind.has_native_commands && !matches!(self.state, State::HeldByOtherGuards) {
            self.client.router.acquisitions.remove(&self.acquisition.number);
        }
    }
}
