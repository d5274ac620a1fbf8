//! Computes a consumer group's *lag*: how many of the stream's entries it has yet to read.
//!
//! The stream counts the entries that were ever added, and each group counts the entries that it has read.
//! The lag is the difference. Deleting entries from the middle, or moving the group with `XGROUP SETID`, can
//! make the group's count unknown. The count becomes known again when the group reaches an ID whose position
//! in the stream is certain, such as the last ID. The rules are Redis's, so that `XINFO` gives the same
//! replies.

use crate::engine::store::{Progress, Stream, StreamId};

fn first_id(stream: &Stream) -> StreamId {
    stream.entries.first_id().unwrap_or_default()
}

/// Whether an entry at or after `id` may have been deleted by `XDEL` or a similar command. Trimming does not
/// count.
fn has_gap_from(stream: &Stream, id: StreamId) -> bool {
    stream.counters.max_deleted_id != StreamId::ZERO && id <= stream.counters.max_deleted_id
}

/// How many entries had ever been added up to and including `id`, or `None` if that cannot be determined.
fn entries_up_to(stream: &Stream, id: StreamId) -> Option<i64> {
    let (counters, first_id) = (stream.counters, first_id(stream));
    let added = counters.entries_added.cast_signed();
    let removed = added.wrapping_sub(stream.entries.len() as i64);
    if added == 0 {
        Some(0)
    } else if id != StreamId::ZERO && id < counters.max_deleted_id {
        None
    } else if id == counters.last_id {
        Some(added)
    } else if has_gap_from(stream, first_id) {
        None
    } else if id < first_id {
        // The stream has no gaps, so every removed entry came before its first entry.
        Some(removed)
    } else {
        (id == first_id).then_some(removed.wrapping_add(1))
    }
}

/// A group's progress after it has read its next entry, `id`.
pub(super) fn advance(stream: &Stream, progress: Progress, id: StreamId) -> Progress {
    let Progress { last_delivered, entries_read } = progress;
    let entries_read = match entries_read {
        // No entry has been trimmed or deleted between the last delivered entry and `id`.
        Some(count) if last_delivered >= first_id(stream) && !has_gap_from(stream, last_delivered) => {
            Some(count.wrapping_add(1))
        }
        _ => entries_up_to(stream, id),
    };
    Progress { last_delivered: id, entries_read }
}

/// How many entries the group has yet to read, or `None` if that cannot be determined.
pub(super) fn lag(stream: &Stream, Progress { last_delivered, entries_read }: Progress) -> Option<i64> {
    let len = stream.entries.len() as i64;
    // A group that has not reached the first entry of a stream with no gaps has every entry left to read.
    if len == 0 || (last_delivered < first_id(stream) && stream.counters.max_deleted_id < first_id(stream)) {
        return Some(len);
    }
    let entries_read = entries_read.filter(|_| !has_gap_from(stream, last_delivered));
    let entries_read = entries_read.or_else(|| entries_up_to(stream, last_delivered))?;
    Some(stream.counters.entries_added.cast_signed().wrapping_sub(entries_read))
}
