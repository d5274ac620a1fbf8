//! The part of `XREADGROUP` that delivers entries to a consumer. The module `read` parses the request and
//! handles blocking.
//!
//! The ID `>` asks for entries that the group has not delivered yet. Each then becomes *pending* for this
//! consumer until it is acknowledged. Any other ID asks again for the consumer's own pending entries after
//! that ID. A pending entry's *idle* time is the time since its last delivery.

use smallvec::SmallVec;

use super::groups::touch_consumer;
use super::read::reply_by_stream;
use super::{edit_groups, lag, reply_id};
use crate::engine::Engine;
use crate::engine::store::{Delivery, Edit, Stream, StreamChange, StreamId};
use crate::resp::{Error, Outcome, Reply};

/// While nothing is pending, a consumer that is blocked with `CLAIM` waits at least this long before it
/// checks for idle entries again.
const MIN_CLAIM_RETRY_MS: i64 = 100;

/// The reading consumer, and the options that only `XREADGROUP` has.
#[derive(Clone, Copy)]
pub(super) struct GroupRead<'a> {
    pub group: &'a [u8],
    pub consumer: &'a [u8],
    /// False with `NOACK`, under which new entries do not become pending.
    pub needs_ack: bool,
    /// `CLAIM`: pending entries that have been idle this long are reassigned to this consumer and
    /// delivered before any new entries.
    pub claim_idle_ms: Option<i64>,
}

/// An entry to reply with.
struct DeliveredEntry {
    id: StreamId,
    /// Present if the request has `CLAIM` and reads this stream with the ID `>`.
    claim_details: Option<ClaimDetails>,
}

/// The two extra numbers that `CLAIM` adds to each entry in the reply. They give the entry's state before
/// this delivery. Both numbers are 0 for a new entry.
#[derive(Clone, Copy, Default)]
struct ClaimDetails {
    idle_ms: i64,
    /// How many times the entry had been delivered.
    deliveries: i64,
}

type DeliveredEntries = SmallVec<[DeliveredEntry; 1]>;

/// Reads each stream in `starts`, which pairs a key with the ID to read after, or with `None` for `>`. Every
/// stream must have the group. At most `count` entries are read from each stream. Returns false, without
/// replying, if only new entries were wanted and there are none.
pub(super) fn read(
    engine: &mut Engine,
    request: GroupRead,
    starts: &[(&[u8], Option<StreamId>)],
    count: usize,
    reply: &mut dyn Reply,
) -> Outcome<bool> {
    let now_unix_ms = engine.now.unix_ms();
    let mut found = SmallVec::<[_; 2]>::new();
    for &(key, start) in starts {
        let mut stream = edit_groups(engine, key)?.ok_or(Error::NO_SUCH_KEY)?;
        touch_consumer(&mut stream, request.group, request.consumer, now_unix_ms);
        let delivered = match start {
            Some(start) => request.redeliver_pending(&mut stream, start, count, now_unix_ms),
            None => request.claim_and_read_new(&mut stream, count, now_unix_ms),
        };
        if start.is_some() || !delivered.is_empty() {
            found.push((key, delivered));
        }
    }
    reply_by_stream(reply, found.into_iter(), |reply, key, delivered| {
        let stream = engine.db().lookup_write_as::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
        reply.array(delivered.len())?;
        delivered.iter().try_for_each(|delivered| reply_entry(reply, stream, delivered))
    })
}

fn reply_entry(reply: &mut dyn Reply, stream: &Stream, delivered: &DeliveredEntry) -> Outcome {
    reply.array(if delivered.claim_details.is_some() { 4 } else { 2 })?;
    reply_id(reply, delivered.id)?;
    match stream.entries.get(delivered.id) {
        Some(fields) => reply.bulks(fields)?,
        // The entry was deleted while it was pending.
        None => reply.null_array()?,
    }
    let Some(ClaimDetails { idle_ms, deliveries }) = delivered.claim_details else { return Ok(()) };
    reply.integer(idle_ms)?;
    reply.integer(deliveries)
}

impl GroupRead<'_> {
    /// Makes an entry pending for this consumer, as delivered now. `deliveries` includes this delivery.
    fn deliver(self, stream: &mut Edit<Stream>, id: StreamId, deliveries: i64, now_unix_ms: i64) {
        let delivery = Delivery { consumer: Some(self.consumer), unix_ms: now_unix_ms, count: deliveries };
        stream.apply(StreamChange::SetPending { group: self.group, id, delivery });
    }

    /// Delivers again the consumer's own pending entries that come after `start`.
    fn redeliver_pending(
        self,
        stream: &mut Edit<Stream>,
        start: StreamId,
        count: usize,
        now_unix_ms: i64,
    ) -> DeliveredEntries {
        let group = &stream.groups[self.group];
        let pending =
            group.pending_of(&group.consumers()[self.consumer], start).filter(|(id, _)| *id > start);
        let pending: Vec<_> = pending.take(count).map(|(id, delivery)| (id, delivery.count)).collect();
        let delivered = pending.into_iter().map(|(id, deliveries)| {
            if stream.entries.contains(id) {
                self.deliver(stream, id, deliveries.saturating_add(1), now_unix_ms);
            }
            DeliveredEntry { id, claim_details: None }
        });
        delivered.collect()
    }

    /// Delivers up to `count` entries: first the idle entries that `CLAIM` reassigns, and then new entries.
    fn claim_and_read_new(
        self,
        stream: &mut Edit<Stream>,
        count: usize,
        now_unix_ms: i64,
    ) -> DeliveredEntries {
        let (group, mut delivered) = (&stream.groups[self.group], DeliveredEntries::new());
        if let Some(min_idle_ms) = self.claim_idle_ms {
            let pending = group.oldest_first().map(|(id, delivery)| {
                (id, ClaimDetails { idle_ms: now_unix_ms - delivery.unix_ms, deliveries: delivery.count })
            });
            let idle = pending.take_while(|(_, details)| details.idle_ms.max(0) >= min_idle_ms);
            let claimed = idle.filter(|&(id, _)| stream.entries.contains(id)).take(count);
            delivered
                .extend(claimed.map(|(id, details)| DeliveredEntry { id, claim_details: Some(details) }));
        }
        let (claimed_count, mut progress) = (delivered.len(), group.progress);
        for (id, _) in stream.entries.after(progress.last_delivered).take(count - claimed_count) {
            progress = lag::advance(stream, progress, id);
            delivered.push(DeliveredEntry {
                id,
                claim_details: self.claim_idle_ms.map(|_| ClaimDetails::default()),
            });
        }
        if delivered.len() > claimed_count {
            stream.apply(StreamChange::SetGroup { group: self.group, progress });
        }
        // With `NOACK`, new entries do not become pending, but claimed entries stay pending.
        let now_pending = if self.needs_ack { &delivered[..] } else { &delivered[..claimed_count] };
        for &DeliveredEntry { id, claim_details } in now_pending {
            let earlier_deliveries = claim_details.map_or(0, |details| details.deliveries);
            self.deliver(stream, id, earlier_deliveries.saturating_add(1), now_unix_ms);
        }
        if !now_pending.is_empty() {
            let GroupRead { group, consumer, .. } = self;
            stream.apply(StreamChange::SetConsumer { group, consumer, active_unix_ms: Some(now_unix_ms) });
        }
        delivered
    }
}

/// The time on the server's clock at which a consumer that is blocked with `CLAIM` should try again, which is
/// when the oldest pending entry will have been idle for long enough.
pub(super) fn next_claim_ms(engine: &mut Engine, request: GroupRead, keys: &[&[u8]]) -> Option<u64> {
    let (min_idle_ms, now_unix_ms) = (request.claim_idle_ms?, engine.now.unix_ms());
    let oldest_deliveries = keys.iter().filter_map(|key| {
        let stream = engine.db().lookup_write_as::<Stream>(key).ok()??;
        let mut pending = stream.groups.get(request.group)?.oldest_first();
        pending.find(|&(id, _)| stream.entries.contains(id)).map(|(_, delivery)| delivery.unix_ms)
    });
    let unix_ms = match oldest_deliveries.min() {
        Some(delivered_ms) => delivered_ms.checked_add(min_idle_ms)?,
        None => now_unix_ms.checked_add(min_idle_ms.max(MIN_CLAIM_RETRY_MS))?,
    };
    engine.deadline_at(unix_ms)
}
