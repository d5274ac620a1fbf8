//! `XCLAIM` and `XAUTOCLAIM`, by which a consumer takes over *pending* entries: those that were delivered to
//! some consumer and not acknowledged. An entry can be claimed once it has been *idle* (not delivered again)
//! for long enough.

use super::groups::touch_consumer;
use super::pending::is_idle;
use super::{edit_groups, ids, reply_entry, reply_id, require_group};
use crate::engine::Engine;
use crate::engine::store::{Delivery, Edit, Progress, Stream, StreamChange, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

/// `XAUTOCLAIM` examines at most this many pending entries for each entry that `COUNT` lets it return.
const EXAMINED_PER_RETURNED_ENTRY: usize = 10;
const DEFAULT_AUTOCLAIM_COUNT: usize = 100;
/// Redis's limit, which keeps the number of entries to examine from overflowing.
const MAX_AUTOCLAIM_COUNT: i64 = i64::MAX / 16;

/// The claiming consumer, and the options of its request.
struct Claim<'a> {
    group: &'a [u8],
    consumer: &'a [u8],
    min_idle_ms: i64,
    now_unix_ms: i64,
    /// The time of delivery to record. It is now, unless `IDLE` or `TIME` gives an earlier time.
    delivered_unix_ms: i64,
    /// `RETRYCOUNT`: the count of deliveries to record.
    retry_count: Option<i64>,
    /// `FORCE`: an entry that is not pending is claimed too.
    force: bool,
    /// `JUSTID`: the reply has only IDs, and the claim does not count as a delivery.
    just_id: bool,
}

/// The result of trying to claim one ID.
#[derive(PartialEq, Eq)]
enum ClaimResult {
    Claimed,
    /// The entry has been deleted, so the ID has stopped being pending.
    Deleted,
    /// The entry is not pending, or has not been idle for long enough.
    Skipped,
}

impl<'a> Claim<'a> {
    /// Reads `key group consumer min-idle-time`.
    fn parse(args: Args<'a>, command: &str, now_unix_ms: i64) -> Outcome<Claim<'a>> {
        Ok(Claim {
            group: args.0[2],
            consumer: args.0[3],
            min_idle_ms: args
                .integer(4)
                .map_err(|_| format!("ERR Invalid min-idle-time argument for {command}"))?,
            now_unix_ms,
            delivered_unix_ms: now_unix_ms,
            retry_count: None,
            force: false,
            just_id: false,
        })
    }

    /// Reads the options of `XCLAIM` from `at` on, and returns the value of `LASTID`, or 0-0 without it.
    fn read_options(&mut self, args: Args, mut at: usize) -> Outcome<StreamId> {
        let mut last_id = StreamId::ZERO;
        while at < args.len() {
            let option_value = |option| {
                args.integer(at + 1).map_err(|_| format!("ERR Invalid {option} option argument for XCLAIM"))
            };
            let unrecognised = || Error::quoting("ERR Unrecognized XCLAIM option '", args[at], "'");
            let is_flag = args.is(at, "force") || args.is(at, "justid");
            if args.is(at, "force") {
                self.force = true;
            } else if args.is(at, "justid") {
                self.just_id = true;
            } else if at + 1 == args.len() {
                return Err(unrecognised());
            } else if args.is(at, "idle") {
                self.delivered_unix_ms = self.now_unix_ms.saturating_sub(option_value("IDLE")?);
            } else if args.is(at, "time") {
                self.delivered_unix_ms = option_value("TIME")?;
            } else if args.is(at, "retrycount") {
                self.retry_count = Some(option_value("RETRYCOUNT")?).filter(|&count| count >= 0);
            } else if args.is(at, "lastid") {
                last_id = ids::parse(args[at + 1])?;
            } else {
                return Err(unrecognised());
            }
            at += if is_flag { 1 } else { 2 };
        }
        // A time that is out of range is replaced instead of refused, because a client's clock may be ahead
        // of the server's.
        if !(0..=self.now_unix_ms).contains(&self.delivered_unix_ms) {
            self.delivered_unix_ms = self.now_unix_ms;
        }
        Ok(last_id)
    }

    fn try_claim(&self, stream: &mut Edit<Stream>, id: StreamId) -> ClaimResult {
        let Claim { group, consumer, now_unix_ms, .. } = *self;
        let entry_exists = stream.entries.contains(id);
        let old_count = match (stream.groups[group].delivery(id), entry_exists) {
            (Some(_), false) => {
                stream.apply(StreamChange::RemovePending { group, id });
                return ClaimResult::Deleted;
            }
            (Some(delivery), true) if is_idle(delivery, self.min_idle_ms, now_unix_ms) => delivery.count,
            // As in Redis, an entry that `FORCE` makes pending counts as having been delivered once.
            (None, true) if self.force => 1,
            _ => return ClaimResult::Skipped,
        };
        let count = self.retry_count.unwrap_or(old_count.saturating_add(i64::from(!self.just_id)));
        let delivery = Delivery { consumer: Some(consumer), unix_ms: self.delivered_unix_ms, count };
        stream.apply(StreamChange::SetPending { group, id, delivery });
        ClaimResult::Claimed
    }

    /// Records the consumer as active if it claimed anything, and replies with the `claimed` entries.
    fn finish(&self, stream: &mut Edit<Stream>, claimed: &[StreamId], reply: &mut dyn Reply) -> Outcome {
        if !claimed.is_empty() {
            let Claim { group, consumer, now_unix_ms, .. } = *self;
            stream.apply(StreamChange::SetConsumer { group, consumer, active_unix_ms: Some(now_unix_ms) });
        }
        reply.array(claimed.len())?;
        claimed.iter().try_for_each(|&id| match stream.entries.get(id).filter(|_| !self.just_id) {
            Some(fields) => reply_entry(reply, (id, fields)),
            None => reply_id(reply, id),
        })
    }
}

/// `XCLAIM key group consumer min-idle-time id... [IDLE ms] [TIME unix-ms] [RETRYCOUNT count] [FORCE]
/// [JUSTID] [LASTID id]`
pub(super) fn xclaim(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let now_unix_ms = engine.now.unix_ms();
    let mut stream = require_group(edit_groups(engine, args[1])?, args)?;
    let mut claim = Claim::parse(args, "XCLAIM", now_unix_ms)?;
    // The options begin at the first argument that is not an ID.
    let mut ids: Vec<_> = args.rest(5).map_while(|text| ids::parse(text).ok()).collect();
    // The `LASTID` option can move the group's last delivered ID forwards.
    let last_delivered = claim.read_options(args, 5 + ids.len())?;
    let progress = stream.groups[claim.group].progress;
    if last_delivered > progress.last_delivered {
        stream.apply(StreamChange::SetGroup {
            group: claim.group,
            progress: Progress { last_delivered, ..progress },
        });
    }
    touch_consumer(&mut stream, claim.group, claim.consumer, now_unix_ms);
    ids.retain(|&id| claim.try_claim(&mut stream, id) == ClaimResult::Claimed);
    claim.finish(&mut stream, &ids, reply)
}

/// `XAUTOCLAIM key group consumer min-idle-time start [COUNT count] [JUSTID]`. The reply has the `start` for
/// the next call, the claimed entries, and the pending IDs whose entries had been deleted.
pub(super) fn xautoclaim(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let now_unix_ms = engine.now.unix_ms();
    // An error from this look-up is returned only after the arguments have been checked, as in Redis.
    let stream = edit_groups(engine, args[1]);
    let (mut claim, start) = (Claim::parse(args, "XAUTOCLAIM", now_unix_ms)?, ids::parse_start(args[5])?);
    let (mut count, mut at) = (DEFAULT_AUTOCLAIM_COUNT, 6);
    while at < args.len() {
        if args.is(at, "count") && at + 1 < args.len() {
            at += 1;
            count =
                args.integer_in(at, 1..=MAX_AUTOCLAIM_COUNT, Error::new("ERR COUNT must be > 0"))? as usize;
        } else if args.is(at, "justid") {
            claim.just_id = true;
        } else {
            return Err(Error::SYNTAX);
        }
        at += 1;
    }
    let mut stream = require_group(stream?, args)?;
    touch_consumer(&mut stream, claim.group, claim.consumer, now_unix_ms);
    let first_pending = |stream: &Stream, from| Some(stream.groups[claim.group].pending_from(from).next()?.0);
    let (mut claimed, mut deleted, mut next) = (Vec::new(), Vec::new(), first_pending(&stream, start));
    for _ in 0..count * EXAMINED_PER_RETURNED_ENTRY {
        let Some(id) = next.filter(|_| claimed.len() + deleted.len() < count) else { break };
        match claim.try_claim(&mut stream, id) {
            ClaimResult::Claimed => claimed.push(id),
            ClaimResult::Deleted => deleted.push(id),
            ClaimResult::Skipped => {}
        }
        next = id.next().and_then(|from| first_pending(&stream, from));
    }
    reply.array(3)?;
    // The ID 0-0 tells the client that no pending entries are left to examine.
    reply_id(reply, next.unwrap_or(StreamId::ZERO))?;
    claim.finish(&mut stream, &claimed, reply)?;
    reply.bulks(deleted.into_iter().map(StreamId::format))
}
