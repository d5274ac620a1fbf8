//! Telling the store who each session is, so that it can say who took a lock.

use super::store::{Identity, short_text};
use super::{Engine, SessionId};

impl Engine {
    /// Follows the opening of a session, or a change to its name or library. `label` replaces its label.
    pub(super) fn update_identity(&mut self, id: SessionId, label: Option<&[u8]>) {
        let (session, acquisitions) = (&self.sessions[id], &mut self.store.acquisitions);
        let kept = || acquisitions.identity(id.slot).map(|old| old.label.clone()).unwrap_or_default();
        let identity = Identity {
            address: session.peer.remote.clone(),
            name: short_text(&session.name),
            label: label.map_or_else(kept, short_text),
            library: short_text(&session.library.name),
        };
        acquisitions.identify(id.slot, Some(identity));
    }
}
