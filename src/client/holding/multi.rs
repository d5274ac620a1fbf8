//! Acquires a multi-lock: several locks, of which the caller gets all or none.
//!
//! Locks are taken in order of name, so that two processes cannot each hold a lock that the other waits for.
//!
//! Locks with the same name on different servers have no order on which every process would agree, because a
//! server can have many addresses and can change its id. So each attempt to take all the locks, called a
//! *round*, waits only for the first lock of each name, and tries the other locks of that name without
//! waiting. If one of them is busy, the round releases everything, and the next round tries the busy lock
//! before the other locks of its name.

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use smallvec::SmallVec;

use super::acquire::acquire_one;
use super::acquisition::HoldStart;
use super::release::ReleaseOnDrop;
use super::state::ClientLock;
use crate::client::base::{Backoff, Error, Wait};
use crate::clock::Moment;

/// The locks that one guard holds: a single lock, or each member of a multi-lock.
pub(in crate::client) type Holds = SmallVec<[ReleaseOnDrop; 1]>;

pub(in crate::client) async fn acquire_all(locks: &[ClientLock], wait: Wait) -> Result<Holds, Error> {
    let Some(first) = locks.first() else {
        return Err(Error::Misuse("a multi-lock needs at least one lock"));
    };
    let context = &first.client.context;
    let Wait(max_wait) = wait;
    let until = context.clock.now() + max_wait;
    let mut locks = sort_and_deduplicate(locks).await?;
    // The pauses between rounds are as long as those between attempts to reconnect.
    let mut backoff = Backoff::for_reconnecting();
    loop {
        let mut holds = Holds::new();
        let Err(error) = run_round(&locks, &mut holds, until).await else { return Ok(holds) };
        // This is the index of the lock that was not acquired, or `locks.len()` if the round failed later.
        let failed_index = holds.len();
        // `deadline` returns an error once the lock is lost.
        let is_any_lock_lost = holds.iter().any(|hold| hold.acquisition.deadline().is_err());
        join_all(holds.into_iter().map(ReleaseOnDrop::release)).await;
        let has_server_shut_down = locks.iter().any(|lock| lock.client.backend.has_shut_down());
        let is_temporary =
            matches!(error, Error::Busy { .. } | Error::Unavailable { .. } | Error::Unconfirmed { .. });
        if context.clock.now() >= until || has_server_shut_down || !(is_any_lock_lost || is_temporary) {
            return Err(error);
        }
        if failed_index < locks.len() {
            let first_of_name = first_with_same_name(&locks, failed_index);
            locks.swap(first_of_name, failed_index);
        }
        if !is_any_lock_lost {
            // A random pause keeps two processes from blocking each other in every round.
            backoff.pause(context, until).await;
        }
    }
}

/// Tries once to take each lock in order. The locks that it took are left in `holds`, even if it fails.
async fn run_round(locks: &[&ClientLock], holds: &mut Holds, until: Moment) -> Result<(), Error> {
    let clock = &locks[0].client.context.clock;
    for (index, lock) in locks.iter().enumerate() {
        let wait =
            if first_with_same_name(locks, index) == index { Wait(until - clock.now()) } else { Wait::NONE };
        let hold = tokio::select! {
            biased;
            lost = first_loss(holds) => return Err(lost),
            hold = acquire_one(lock, wait, HoldStart::Deferred) => hold?,
        };
        holds.push(hold);
    }
    // A *fixed* lease is normally not renewed. But `HoldStart::Deferred` has kept every lease renewed, so
    // that none ran out while the later locks were awaited. Now that every lock is held, each fixed lease
    // starts again with its full length, `initial_term`.
    holds.iter().for_each(|hold| hold.acquisition.start_hold());
    let fixed = holds.iter().filter(|hold| !hold.acquisition.lock.lease.renewed);
    try_join_all(fixed.map(|hold| hold.extend(hold.acquisition.lock.initial_term()))).await?;
    // The round fails if any lock has been lost meanwhile.
    holds.iter().try_for_each(|hold| hold.acquisition.deadline().map(drop))
}

/// The index of the first lock that has the same name as the lock at `index`.
fn first_with_same_name(sorted: &[&ClientLock], index: usize) -> usize {
    sorted.partition_point(|lock| lock.settings.name < sorted[index].settings.name)
}

/// Sorts locks by name, and drops repeats. Two entries are the same lock if their name, server and database
/// match.
async fn sort_and_deduplicate(locks: &[ClientLock]) -> Result<Vec<&ClientLock>, Error> {
    let mut sorted: Vec<_> = locks.iter().collect();
    sorted.sort_by_key(|lock| &lock.settings.name);
    let mut distinct = Vec::new();
    for same_name in sorted.chunk_by(|one, other| one.settings.name == other.settings.name) {
        if let [only] = same_name {
            distinct.push(*only);
            continue;
        }
        let mut seen: Vec<(_, &ClientLock)> = Vec::new();
        for &lock in same_name {
            // A *deployment* is a single server, a Sentinel service or a Cluster. A *keyspace* is a server's
            // id and a database number.
            let keyspaces =
                lock.client.backend.deployments().iter().map(|it| it.keyspace_of(lock.settings.key()));
            // A Redlock has several keyspaces, and is identified by the one that sorts first.
            let keyspace = join_all(keyspaces).await.into_iter().min();
            match seen.iter().find(|(other, _)| *other == keyspace) {
                None => seen.push((keyspace, lock)),
                // The same lock is listed twice, so this entry is dropped. A semaphore that is listed twice
                // is an error instead, because each entry asks for its own permits.
                Some((_, earlier))
                    if earlier.settings.kind.display_name == lock.settings.kind.display_name
                        && earlier.settings.permits.is_none() => {}
                Some(_) => {
                    return Err(Error::Misuse(
                        "a multi-lock has two different locks of one name, and would wait for itself",
                    ));
                }
            }
        }
        distinct.extend(seen.into_iter().map(|(_, lock)| lock));
    }
    Ok(distinct)
}

/// Completes when any of the locks is lost. It never completes if `holds` is empty.
pub(in crate::client) async fn first_loss(holds: &[ReleaseOnDrop]) -> Error {
    if let [hold] = holds {
        return hold.acquisition.lost().await;
    }
    let mut losses: FuturesUnordered<_> = holds.iter().map(|hold| hold.acquisition.lost()).collect();
    match losses.next().await {
        Some(lost) => lost,
        None => std::future::pending().await,
    }
}
