//! Records who took each lock, and when. Such a record is an *acquisition*.
//!
//! A key's entry in the store has only three bytes to spare. So the entry holds only an id, and the record
//! itself is split over two tables:
//!
//! ```text
//! key's entry  ->  acquisition (the time)  ->  taker (the connection's `Identity`)
//! ```
//!
//! The locks that one connection takes in the same millisecond share an acquisition, and all acquisitions of
//! a connection share one *taker*, which is the record of that connection. Acquisitions and takers are
//! reference-counted, so taking a lock needs no allocation or hashing.
//!
//! *Candidates*, the keys that may turn out to be locks, get an acquisition too.

use std::num::NonZeroU32;
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

use crate::model::{Class, MAX_OWNER_BYTES};

/// While there are at most this many acquisitions, each has its exact time. When there are more, to save
/// memory, the locks that a connection takes within [`SHARING_WINDOW_MS`] share one acquisition.
const MAX_EXACT_ACQUISITIONS: usize = 16_384;
const SHARING_WINDOW_MS: i64 = 1000;

/// A connection's address, and what the client has said about itself. An unknown part is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub address: String,
    /// The name from `CLIENT SETNAME`.
    pub name: String,
    /// The label from `CLIENT SETINFO LABEL`.
    pub label: String,
    /// The client library's name. It only helps to tell processes apart, and is not written to the journal.
    pub library: String,
}

impl Identity {
    /// The known parts, each with the field name that replies use for it.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [("address", &*self.address), ("client_name", &self.name), ("label", &self.label)];
        all.into_iter().filter(|(_, text)| !text.is_empty())
    }

    /// Whether the two identities could belong to connections of the same client process. The libraries are
    /// compared only if `self` has one, because an identity that was read from the journal has none.
    pub fn may_share_process(&self, other: &Identity) -> bool {
        // Most releases come from the connection that took the lock, which needs no comparison of texts.
        if std::ptr::eq(self, other) {
            return true;
        }
        let [host, other_host] =
            [self, other].map(|identity| identity.address.rsplit_once(':').map(|(host, _)| host));
        host == other_host
            && self.name == other.name
            && self.label == other.label
            && (self.library.is_empty() || self.library == other.library)
    }

    fn memory_bytes(&self) -> usize {
        let texts = [&self.address, &self.name, &self.label, &self.library];
        size_of::<Identity>() + texts.iter().map(|text| text.len()).sum::<usize>()
    }
}

/// Converts a client's bytes to text, cut to a length that is safe to store.
pub(crate) fn short_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_OWNER_BYTES)]).into()
}

/// The position of an acquisition in its table, plus one, so that 0 can stand for no acquisition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AcquisitionId(NonZeroU32);

impl AcquisitionId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Three bytes of a key's entry. The low 23 bits are an [`AcquisitionId`], or 0 for none. The top bit says
/// whether the holder has a fencing token.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LockBits([u8; 3]);

impl LockBits {
    const MAX_ID: u32 = (1 << 23) - 1;

    #[inline]
    pub fn new(acquisition: Option<AcquisitionId>, is_fenced: bool) -> LockBits {
        let [low, middle, high, _] = acquisition.map_or(0, |id| id.0.get()).to_le_bytes();
        LockBits([low, middle, high | u8::from(is_fenced) << 7])
    }

    #[inline]
    pub fn acquisition(self) -> Option<AcquisitionId> {
        let [low, middle, high] = self.0;
        NonZeroU32::new(u32::from_le_bytes([low, middle, high, 0]) & LockBits::MAX_ID).map(AcquisitionId)
    }

    #[inline]
    pub fn is_fenced(self) -> bool {
        self.0[2] >> 7 == 1
    }
}

/// Who took a lock, and at what Unix time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Acquisition<'a> {
    pub taker: &'a Arc<Identity>,
    pub since_ms: i64,
}

struct StoredAcquisition {
    since_ms: i64,
    /// An index into [`Acquisitions::takers`].
    taker: u32,
    /// How many keys refer to this acquisition.
    keys: u32,
    /// How many of those keys are of [`Class::Lock`].
    locks: u32,
}

/// A connection that has taken locks or may take some.
struct Taker {
    identity: Arc<Identity>,
    /// The reference count: one for each acquisition of this taker, plus one while its connection is open.
    references: u32,
    /// The taker's newest acquisition, which its next lock may share.
    latest: Option<AcquisitionId>,
}

#[derive(Default)]
pub(crate) struct Acquisitions {
    stored: Slab<StoredAcquisition>,
    takers: Slab<Taker>,
    /// Each open session's taker, indexed by the session's *slot*, which is its position in the engine's
    /// table of sessions.
    takers_by_slot: Vec<Option<u32>>,
    /// The slot of the session whose command is running. `None` while the journal is replayed.
    pub current_slot: Option<u32>,
    /// The current Unix time.
    pub now_ms: i64,
    /// The memory of the identities whose connections have closed, but whose locks are still held.
    disconnected_bytes: usize,
    /// The takers seen so far in the journal's replay. Each counts as connected until the replay ends.
    replayed_takers: HashMap<Identity, u32>,
    /// The acquisitions seen so far in the journal's replay, by taker and time.
    replayed_acquisitions: HashMap<(u32, i64), AcquisitionId>,
}

impl Acquisitions {
    /// Sets or clears the identity of the session in a slot. Locks that the session already holds keep the
    /// old identity.
    pub fn set_identity(&mut self, slot: u32, identity: Option<Identity>) {
        let (slot, taker) = (slot as usize, identity.map(|identity| self.add_taker(identity)));
        self.takers_by_slot.resize(self.takers_by_slot.len().max(slot + 1), None);
        if let Some(old) = std::mem::replace(&mut self.takers_by_slot[slot], taker) {
            self.disconnect(old);
        }
    }

    pub fn identity(&self, slot: u32) -> Option<&Arc<Identity>> {
        Some(&self.takers[self.taker_in_slot(slot)? as usize].identity)
    }

    /// The identity of the session whose command is running.
    pub fn sender(&self) -> Option<&Arc<Identity>> {
        self.identity(self.current_slot?)
    }

    /// The Unix time at which the oldest lock was taken. Candidates do not count.
    pub fn oldest_lock_ms(&self) -> Option<i64> {
        self.stored
            .iter()
            .filter(|(_, acquisition)| acquisition.locks > 0)
            .map(|(_, acquisition)| acquisition.since_ms)
            .min()
    }

    /// The memory that counts towards the server's limit on data: that of the identities which are kept only
    /// because keys still refer to them, after their connections have closed.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.disconnected_bytes
    }

    #[inline]
    pub(super) fn get(&self, id: AcquisitionId) -> Acquisition<'_> {
        let acquisition = &self.stored[id.index()];
        Acquisition {
            taker: &self.takers[acquisition.taker as usize].identity,
            since_ms: acquisition.since_ms,
        }
    }

    /// Returns the acquisition for a key that the current session is taking now. Returns `None` if there is
    /// no current session, or if all ids are in use.
    #[inline]
    pub(super) fn record_acquisition(&mut self, class: Class) -> Option<AcquisitionId> {
        let taker = self.taker_in_slot(self.current_slot?)?;
        let window_ms = if self.stored.len() > MAX_EXACT_ACQUISITIONS { SHARING_WINDOW_MS } else { 1 };
        let is_recent =
            |id: &AcquisitionId| (0..window_ms).contains(&(self.now_ms - self.stored[id.index()].since_ms));
        let latest = self.takers[taker as usize].latest.filter(is_recent);
        let id = latest.or_else(|| self.add_acquisition(taker, self.now_ms))?;
        Some(self.add_key(id, class))
    }

    /// As [`record_acquisition`](Self::record_acquisition), for an acquisition that the journal recorded.
    pub(super) fn replay(
        &mut self,
        identity: Identity,
        since_ms: i64,
        class: Class,
    ) -> Option<AcquisitionId> {
        let taker = self.replayed_takers.get(&identity).copied().unwrap_or_else(|| {
            let taker = self.add_taker(identity.clone());
            self.replayed_takers.insert(identity, taker);
            taker
        });
        // The remembered acquisition may have been freed since, and its id used again.
        let is_same = |id: &AcquisitionId| {
            self.stored
                .get(id.index())
                .is_some_and(|acquisition| (acquisition.taker, acquisition.since_ms) == (taker, since_ms))
        };
        let known = self.replayed_acquisitions.get(&(taker, since_ms)).copied().filter(is_same);
        let id = known.or_else(|| self.add_acquisition(taker, since_ms))?;
        self.replayed_acquisitions.insert((taker, since_ms), id);
        Some(self.add_key(id, class))
    }

    pub fn end_replay(&mut self) {
        self.replayed_acquisitions = HashMap::new();
        std::mem::take(&mut self.replayed_takers).into_values().for_each(|taker| self.disconnect(taker));
    }

    /// Updates the acquisition's count of locks after one of its keys has changed class.
    #[inline]
    pub(super) fn reclassify(&mut self, id: AcquisitionId, old: Class, new: Class) {
        let acquisition = &mut self.stored[id.index()];
        acquisition.locks = acquisition.locks + u32::from(new == Class::Lock) - u32::from(old == Class::Lock);
    }

    /// Notes that a key of this class no longer has this acquisition. The acquisition is freed with its last
    /// key.
    #[inline]
    pub(super) fn remove_key(&mut self, id: AcquisitionId, class: Class) {
        // `Class::Data` is not counted in `locks`, so here and in `add_key` it stands for no key.
        self.reclassify(id, class, Class::Data);
        let acquisition = &mut self.stored[id.index()];
        acquisition.keys -= 1;
        if acquisition.keys == 0 {
            let taker = self.stored.remove(id.index()).taker;
            self.takers[taker as usize].latest.take_if(|latest| *latest == id);
            self.drop_reference(taker);
        }
    }

    #[inline]
    fn taker_in_slot(&self, slot: u32) -> Option<u32> {
        *self.takers_by_slot.get(slot as usize)?
    }

    fn add_taker(&mut self, identity: Identity) -> u32 {
        self.takers.insert(Taker { identity: Arc::new(identity), references: 1, latest: None }) as u32
    }

    #[inline]
    fn add_acquisition(&mut self, taker: u32, since_ms: i64) -> Option<AcquisitionId> {
        let number = NonZeroU32::new(self.stored.vacant_key() as u32 + 1);
        let id = AcquisitionId(number.filter(|number| number.get() <= LockBits::MAX_ID)?);
        self.stored.insert(StoredAcquisition { since_ms, taker, keys: 0, locks: 0 });
        let taker = &mut self.takers[taker as usize];
        (taker.references, taker.latest) = (taker.references + 1, Some(id));
        Some(id)
    }

    /// Notes that one more key has this acquisition, and returns `id` unchanged.
    #[inline]
    fn add_key(&mut self, id: AcquisitionId, class: Class) -> AcquisitionId {
        self.stored[id.index()].keys += 1;
        self.reclassify(id, Class::Data, class);
        id
    }

    /// Notes that a taker no longer has a connection.
    fn disconnect(&mut self, taker: u32) {
        self.disconnected_bytes += self.takers[taker as usize].identity.memory_bytes();
        self.drop_reference(taker);
    }

    #[inline]
    fn drop_reference(&mut self, taker: u32) {
        self.takers[taker as usize].references -= 1;
        if self.takers[taker as usize].references == 0 {
            // An open connection holds a reference, so `disconnect` has already counted this taker.
            self.disconnected_bytes -= self.takers.remove(taker as usize).identity.memory_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_locks_share_acquisitions_and_removing_the_last_lock_frees_their_taker() {
        let mut table = Acquisitions { current_slot: Some(0), ..Acquisitions::default() };
        table.set_identity(0, Some(Identity::default()));
        let mut take_lock_at = |now_ms| {
            table.now_ms = now_ms;
            table.record_acquisition(Class::Lock).unwrap()
        };
        // One lock is taken each millisecond for 100 seconds. Past the limit, each second adds only one
        // acquisition.
        let ids: Vec<_> = (0..100_000).map(&mut take_lock_at).collect();
        assert!(table.stored.len() < MAX_EXACT_ACQUISITIONS + 100);
        assert!(
            ids.iter()
                .zip(0..)
                .all(|(&id, taken_ms)| (0..SHARING_WINDOW_MS).contains(&(taken_ms - table.get(id).since_ms)))
        );
        table.set_identity(0, None);
        assert!(table.bytes() > 0 && table.oldest_lock_ms() == Some(0));
        ids.into_iter().for_each(|id| table.remove_key(id, Class::Lock));
        assert_eq!((table.stored.len(), table.takers.len(), table.bytes()), (0, 0, 0));
    }
}
