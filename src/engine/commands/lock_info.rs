//! `LOCK.INFO`, which describes one lock: who holds it, since when, and who is waiting for it.

use crate::engine::store::{Acquisition, Identity, KeyExpiry};
use crate::engine::{DbKey, Engine};
use crate::model::Class;
use crate::resp::{Args, Error, Outcome, Reply};

/// The most waiters that a reply describes.
const MAX_WAITERS_SHOWN: usize = 100;

/// `LOCK.INFO key`
pub(super) fn info(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (db, key) = (engine.current.db, args[1]);
    let Some(KeyExpiry { deadline_ms }) = engine.db().expiry(key) else { return reply.null() };
    let ttl = deadline_ms.map_or(-1, |deadline_ms| engine.ms_until(deadline_ms));
    let native_waiters = engine.locks.waiter_count_of(db, key);
    let fencing_token = engine.last_token(db, key).unwrap_or_default();
    let (engine, store) = (&*engine, &engine.store);
    // The client asked for this key by name, so the key is described even if the store has not classified it
    // as a lock, provided that its value has a lock's layout.
    let entry = store.database(db).entries.get(key).ok_or(Error::WRONG_TYPE)?;
    let (kind, holders) = entry.holders(key).ok_or(Error::WRONG_TYPE)?;
    let (is_candidate, acquisition) = (entry.class() != Class::Lock, store.acquisition(entry));
    // Eight fields are always present. `candidate` marks a key that may not be a lock. `since` and `held_for`
    // are present only if the store has an `Acquisition`, which is its record of who took the lock and when.
    reply.map(8 + usize::from(is_candidate) + 2 * usize::from(acquisition.is_some()))?;
    reply.text("kind")?;
    reply.text(kind.as_str())?;
    reply.text("holders")?;
    reply.bulks(holders.iter().map(|&(holder, _)| holder))?;
    write_numbers(reply, is_candidate.then_some(("candidate", 1)))?;
    let subscribers = engine.subscriber_count(key) as i64;
    write_numbers(reply, [("ttl", ttl), ("waiters", native_waiters as i64), ("subscribers", subscribers)])?;
    reply.text("token")?;
    match fencing_token {
        Some(token) => reply.integer(token)?,
        None => reply.null()?,
    }
    let times = acquisition
        .map(|Acquisition { since_ms, .. }| [("since", since_ms), ("held_for", engine.age_ms(since_ms))]);
    write_numbers(reply, times.into_iter().flatten())?;

    reply.text("holds")?;
    reply.array(holders.len())?;
    for (owner, count) in holders {
        let acquisition = store.acquisition_by(db, key, entry, owner);
        let age = acquisition.map(|acquisition| ("held_for", engine.age_ms(acquisition.since_ms)));
        let numbers: Vec<_> = [("count", count)].into_iter().chain(age).collect();
        write_holder_or_waiter(reply, owner, &numbers, acquisition.map(|acquisition| &**acquisition.taker))?;
    }
    let waits = engine.longest_waits_for(&DbKey::new(db, key), MAX_WAITERS_SHOWN);
    reply.text("queue")?;
    reply.array(waits.len())?;
    waits.iter().try_for_each(|wait| {
        write_holder_or_waiter(
            reply,
            &wait.owner,
            &[("waited", engine.age_ms(wait.since_ms))],
            Some(&wait.identity),
        )
    })
}

fn write_numbers<'a>(reply: &mut dyn Reply, fields: impl IntoIterator<Item = (&'a str, i64)>) -> Outcome {
    fields.into_iter().try_for_each(|(name, value)| reply.text(name).and_then(|()| reply.integer(value)))
}

/// Writes a map with the owner, then `numbers`, and then the known parts of the client's identity.
fn write_holder_or_waiter(
    reply: &mut dyn Reply,
    owner: &[u8],
    numbers: &[(&str, i64)],
    identity: Option<&Identity>,
) -> Outcome {
    let identity_fields = identity.into_iter().flat_map(Identity::fields).collect::<Vec<_>>();
    reply.map(1 + numbers.len() + identity_fields.len())?;
    reply.text("owner")?;
    reply.bulk(owner)?;
    write_numbers(reply, numbers.iter().copied())?;
    identity_fields.into_iter().try_for_each(|(name, text)| reply.text(name).and_then(|()| reply.text(text)))
}
