//! `LOCK.INFO`

use crate::engine::store::{Identity, KeyExpiry};
use crate::engine::{DbKey, Engine};
use crate::model::Class;
use crate::resp::{Args, Error, Outcome, Reply};

/// The most waiters that a reply describes.
const MAX_QUEUE: usize = 100;

/// `LOCK.INFO key`
pub(super) fn info(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (db, key) = (engine.current.db, args[1]);
    let Some(KeyExpiry { deadline_ms }) = engine.db().expiry(key) else { return reply.null() };
    let ttl = deadline_ms.map_or(-1, |deadline_ms| engine.ms_until(deadline_ms));
    let (waiters, token) =
        (engine.locks.waiting_for(db, key), engine.last_token(db, key).unwrap_or_default());
    let (engine, store) = (&*engine, &engine.store);
    // The caller has named the key, so it is described even if its class is data, provided that it can be read
    // as a lock.
    let entry = store.database(db).entries.get(key).ok_or(Error::WRONG_TYPE)?;
    let (kind, holders) = entry.holders(key).ok_or(Error::WRONG_TYPE)?;
    let (is_candidate, acquisition) = (entry.class() != Class::Lock, store.acquisition(entry));
    reply.map(8 + usize::from(is_candidate) + 2 * usize::from(acquisition.is_some()))?;
    reply.text("kind")?;
    reply.text(kind.as_str())?;
    reply.text("holders")?;
    reply.bulks(holders.iter().map(|&(holder, _)| holder))?;
    write_numbers(reply, is_candidate.then_some(("candidate", 1)))?;
    let subscribers = engine.subscriber_count(key) as i64;
    write_numbers(reply, [("ttl", ttl), ("waiters", waiters as i64), ("subscribers", subscribers)])?;
    reply.text("token")?;
    match token {
        Some(token) => reply.integer(token)?,
        None => reply.null()?,
    }
    let times = acquisition.map(|it| [("since", it.since_ms), ("held_for", engine.age_ms(it.since_ms))]);
    write_numbers(reply, times.into_iter().flatten())?;

    reply.text("holds")?;
    reply.array(holders.len())?;
    for (owner, count) in holders {
        let acquisition = store.acquisition_by(db, key, entry, owner);
        let age = acquisition.map(|it| ("held_for", engine.age_ms(it.since_ms)));
        let numbers: Vec<_> = [("count", count)].into_iter().chain(age).collect();
        write_holder_or_waiter(reply, owner, &numbers, acquisition.map(|it| &**it.taker))?;
    }
    let waits = engine.waits_for(&DbKey::new(db, key), MAX_QUEUE);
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

/// Writes a map, which leaves out what is not known.
fn write_holder_or_waiter(
    reply: &mut dyn Reply,
    owner: &[u8],
    numbers: &[(&str, i64)],
    identity: Option<&Identity>,
) -> Outcome {
    let texts = identity.into_iter().flat_map(Identity::fields).collect::<Vec<_>>();
    reply.map(1 + numbers.len() + texts.len())?;
    reply.text("owner")?;
    reply.bulk(owner)?;
    write_numbers(reply, numbers.iter().copied())?;
    texts.into_iter().try_for_each(|(name, text)| reply.text(name).and_then(|()| reply.text(text)))
}
