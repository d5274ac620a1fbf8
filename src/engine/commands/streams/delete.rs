//! Commands that delete stream entries by ID: `XDEL`, `XDELEX` and `XACKDEL`. A consumer group may still have
//! a deleted entry *pending* (delivered but not acknowledged), and a [`PendingPolicy`] says what happens
//! then.

use std::ops::Range;

use super::acknowledge::acknowledge;
use super::{edit_groups, ids};
use crate::engine::Engine;
use crate::engine::commands::parse;
use crate::engine::store::{Edit, Event, Stream, StreamChange, StreamCounters, StreamId};
use crate::resp::{Args, Error, Outcome, Reply};

/// What happens when an entry is deleted while some groups still have it pending.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum PendingPolicy {
    /// `KEEPREF`: the ID stays pending.
    #[default]
    Keep,
    /// `DELREF`: the ID stops being pending.
    Delete,
    /// `ACKED`: the entry is deleted only if every group has read and acknowledged it.
    MustBeAcknowledged,
}

impl PendingPolicy {
    pub fn parse(args: Args, at: usize) -> Option<PendingPolicy> {
        let names = [
            ("keepref", PendingPolicy::Keep),
            ("delref", PendingPolicy::Delete),
            ("acked", PendingPolicy::MustBeAcknowledged),
        ];
        parse::choice(args, at, &names)
    }

    /// Whether the policy is `ACKED` and some group has yet to read or acknowledge the entry.
    pub fn forbids_deleting(self, stream: &Stream, id: StreamId) -> bool {
        self == PendingPolicy::MustBeAcknowledged
            && stream
                .groups
                .values()
                .any(|group| group.progress.last_delivered < id || group.delivery(id).is_some())
    }

    /// Under `DELREF`, takes the ID out of every group's pending entries.
    pub fn remove_from_pending(self, stream: &mut Edit<Stream>, id: StreamId) {
        if self == PendingPolicy::Delete {
            let groups = stream.groups.iter().filter(|(_, group)| group.delivery(id).is_some());
            for group in groups.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                stream.apply(StreamChange::RemovePending { group: &group, id });
            }
        }
    }
}

/// The result of deleting one ID. Each variant's value is the number in the reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Deletion {
    NotFound = -1,
    Deleted = 1,
    /// The entry was kept, because the policy is `ACKED` and some group has not acknowledged it.
    StillReferenced = 2,
}

fn delete(stream: &mut Edit<Stream>, id: StreamId, policy: PendingPolicy) -> Deletion {
    if policy.forbids_deleting(stream, id) {
        return Deletion::StillReferenced;
    }
    policy.remove_from_pending(stream, id);
    if !stream.entries.contains(id) {
        return Deletion::NotFound;
    }
    stream.apply(StreamChange::Remove { ids: id..=id });
    if id > stream.counters.max_deleted_id {
        stream.apply(StreamChange::SetCounters(StreamCounters { max_deleted_id: id, ..stream.counters }));
    }
    stream.set_event(Event::XDel);
    Deletion::Deleted
}

/// Reads `[KEEPREF | DELREF | ACKED] IDS count id...` from `at` on. Returns the policy, and the positions
/// of the IDs in `args`.
fn parse_options(args: Args, mut at: usize) -> Outcome<(PendingPolicy, Range<usize>)> {
    let (mut policy, mut id_positions) = (None, None);
    while at < args.len() {
        if args.is(at, "ids") && at + 1 < args.len() {
            let not_positive = Error::new("ERR Number of IDs must be a positive integer");
            let count = args.integer_in(at + 1, 1..=i64::MAX, not_positive)? as usize;
            let first_id_at = at + 2;
            at = first_id_at + count;
            id_positions = Some(first_id_at..at);
            if at > args.len() {
                return Err(Error::new("ERR The `numids` parameter must match the number of arguments"));
            }
        } else {
            policy = Some(PendingPolicy::parse(args, at).filter(|_| policy.is_none()).ok_or(Error::SYNTAX)?);
            at += 1;
        }
    }
    Ok((policy.unwrap_or_default(), id_positions.ok_or(Error::new("ERR IDS option is required"))?))
}

fn reply_deletions(reply: &mut dyn Reply, mut deletions: impl ExactSizeIterator<Item = Deletion>) -> Outcome {
    reply.array(deletions.len())?;
    deletions.try_for_each(|deletion| reply.integer(deletion as i64))
}

/// `XDEL key id...`
pub(super) fn xdel(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let Some(mut stream) = engine.db().edit::<Stream>(args[1], Event::XDel)? else { return reply.count(0) };
    let ids = ids::parse_list(args, 2..args.len())?.into_iter();
    reply.count(ids.filter(|&id| delete(&mut stream, id, PendingPolicy::Keep) == Deletion::Deleted).count())
}

/// `XDELEX key [KEEPREF | DELREF | ACKED] IDS count id...`
pub(super) fn xdelex(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    // `Event::Unannounced` sends no keyspace event. `delete` sets the event if it removes an entry.
    let stream = engine.db().edit::<Stream>(args[1], Event::Unannounced)?;
    let (policy, id_positions) = parse_options(args, 2)?;
    let Some(mut stream) = stream else {
        return reply_deletions(reply, id_positions.map(|_| Deletion::NotFound));
    };
    reply_deletions(
        reply,
        ids::parse_list(args, id_positions)?.into_iter().map(|id| delete(&mut stream, id, policy)),
    )
}

/// `XACKDEL key group [KEEPREF | DELREF | ACKED] IDS count id...`
pub(super) fn xackdel(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let stream = edit_groups(engine, args[1])?.filter(|stream| stream.groups.contains_key(args[2]));
    let (policy, id_positions) = parse_options(args, 3)?;
    let Some(mut stream) = stream else {
        return reply_deletions(reply, id_positions.map(|_| Deletion::NotFound));
    };
    let deletions = ids::parse_list(args, id_positions)?.into_iter().map(|id| {
        if !acknowledge(&mut stream, args[2], id) {
            return Deletion::NotFound;
        }
        // A pending ID counts as deleted even if its entry had already been deleted.
        match delete(&mut stream, id, policy) {
            Deletion::StillReferenced => Deletion::StillReferenced,
            Deletion::Deleted | Deletion::NotFound => Deletion::Deleted,
        }
    });
    reply_deletions(reply, deletions)
}
