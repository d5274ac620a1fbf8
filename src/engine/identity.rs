//! Copies a session's address, name, label and client library name to the store, which uses them to record
//! who took each lock.

use super::store::{Identity, short_text};
use super::{Engine, SessionId};

impl Engine {
    /// Call this when a session opens or changes its name, library or label. `label` is the new value from
    /// `CLIENT SETINFO LABEL`, or `None` to keep the current label.
    pub(super) fn update_identity(&mut self, id: SessionId, label: Option<&[u8]>) {
        let (session, acquisitions) = (&self.sessions[id], &mut self.store.acquisitions);
        let old_label = || acquisitions.identity(id.slot).map(|old| old.label.clone()).unwrap_or_default();
        let identity = Identity {
            address: session.peer.remote.clone(),
            name: short_text(&session.name),
            label: label.map_or_else(old_label, short_text),
            library: short_text(&session.library.name),
        };
        acquisitions.set_identity(id.slot, Some(identity));
    }
}
