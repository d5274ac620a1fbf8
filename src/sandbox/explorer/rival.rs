//! The rival: a simulated second instance of the program under test, which competes for one lock.
//!
//! The rival copies what the program wrote in the recorded run (the one with no fault), with a different
//! owner, and so needs no knowledge of any lock library. It sends ordinary commands on its own connection,
//! which the tracker observes like any other.

use std::time::Duration;

use crate::clock::Now;
use crate::engine::commands::{Command, Role};
use crate::engine::store::{Entry, Value};
use crate::engine::{DbKey, Engine, Peer};
use crate::model::{self, LockKind};
use crate::resp::Args;
use crate::{layout, sandbox};

/// The client name of the rival's connections.
pub(super) const CLIENT_NAME: &str = "rival";

/// The maximum number of [`WakeUp`] commands that are kept for one release. No lock library sends more.
const MAX_WAKE_UPS: usize = 4;

/// A command and its arguments.
type CommandWords = Vec<Vec<u8>>;

fn words<const N: usize>(words: [&[u8]; N]) -> CommandWords {
    words.map(Vec::from).into()
}

/// How the program stored a lock in Redis, as seen just after the acquisition.
pub(super) struct Layout {
    shape: Shape,
    owner: Vec<u8>,
    taken_at_unix_ms: i64,
}

/// The Redis type of the lock's key.
enum Shape {
    String,
    /// The hash's fields and values.
    Hash(Vec<[Vec<u8>; 2]>),
    /// Symfony's layout, with two members: the owner, and a marker for a write lock. Each has the deadline as
    /// its score.
    SortedSet,
}

impl Layout {
    /// Reads the layout of a held lock. Returns `None` for a semaphore, since a single rival would not
    /// block the program.
    pub fn of(key: &[u8], entry: &Entry, now: Now) -> Option<Layout> {
        let (kind, holders) = entry.holders(key).filter(|(kind, _)| *kind != LockKind::Semaphore)?;
        let mut owner = holders.first()?.0.to_vec();
        let shape = match &entry.value {
            // The rival takes a read-write lock as a writer, which excludes both readers and writers.
            Value::Hash(_) if matches!(kind, LockKind::Read | LockKind::Write) => {
                owner = [model::without_write_suffix(&owner), b":write"].concat();
                let reentry_count = b"1";
                Shape::Hash(vec![
                    [layout::MODE_FIELD.into(), b"write".into()],
                    [owner.clone(), reentry_count.into()],
                ])
            }
            Value::Hash(hash) => {
                Shape::Hash(hash.iter().map(|(field, value)| [field.into(), value.into()]).collect())
            }
            Value::SortedSet(_) => Shape::SortedSet,
            _ => Shape::String,
        };
        Some(Layout { shape, owner, taken_at_unix_ms: now.unix_ms() })
    }

    pub fn is_redisson_lock(&self) -> bool {
        model::is_redisson_owner(&self.owner) && !matches!(self.shape, Shape::String)
    }

    pub fn is_shedlock_lock(&self) -> bool {
        model::is_shedlock_owner(&self.owner)
    }
}

/// A command with which a release wakes waiters: a published message, or a push to a list that they block on.
#[derive(Clone)]
pub(super) struct WakeUp {
    words: CommandWords,
    is_list_push: bool,
}

impl WakeUp {
    /// Adds the command to `wake_ups` if it may wake waiters. A message on one of Redisson's channels is
    /// skipped, because [`sandbox::wake_waiters`] publishes those messages itself.
    pub fn add(wake_ups: &mut Vec<WakeUp>, command: &Command, args: Args) {
        let is_list_push = matches!(command.name, "lpush" | "rpush");
        let is_message = command.role == Role::Publishes && layout::parse_channel(args[1]).is_none();
        if (is_list_push || is_message) && wake_ups.len() < MAX_WAKE_UPS {
            wake_ups.push(WakeUp { words: args.iter().map(|word| word.to_vec()).collect(), is_list_push });
        }
    }

    /// Adapts the command, which was recorded for the lock `recorded`, to the lock `current`. The two names
    /// differ only in an id, as `order:1` and `order:27` do.
    pub fn for_lock(&self, recorded: &[u8], current: &[u8]) -> WakeUp {
        let common_length = recorded.iter().zip(current).take_while(|(one, other)| one == other).count();
        // The id is assumed to start after the last separator in the prefix that the two names share.
        let id_at =
            recorded[..common_length].iter().rposition(u8::is_ascii_punctuation).map_or(0, |at| at + 1);
        let words = self.words.iter().map(|word| replace_last(word, &recorded[id_at..], &current[id_at..]));
        // The first word is the command's name, which stays as it is.
        WakeUp { words: self.words[..1].iter().cloned().chain(words.skip(1)).collect(), ..*self }
    }
}

fn replace_last(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    match memchr::memmem::rfind(text, old) {
        Some(at) => [&text[..at], new, &text[at + old.len()..]].concat(),
        None => text.into(),
    }
}

/// A rival that has taken a lock.
pub(super) struct Rival {
    key: DbKey,
    owner: Vec<u8>,
    /// The command with which the rival releases the lock.
    release: CommandWords,
}

impl Rival {
    /// Takes the lock. Returns `None` if the lock is not free.
    pub fn take(engine: &mut Engine, key: &DbKey, layout: &Layout, lease: Duration) -> Option<Rival> {
        if engine.store_mut().db(key.db).lookup_write(&key.key).is_some() {
            return None;
        }
        let (name, lease_ms) = (&*key.key, lease.as_millis() as i64);
        let deadline_ms = engine.now().unix_ms() + lease_ms;
        // Some libraries store a Unix time in the lock's value. The recorded time has passed, so it is moved
        // forward.
        let shift_times =
            |value: &[u8]| super::owners::shift_times(value, deadline_ms - layout.taken_at_unix_ms);
        let unshifted_owner = super::owners::different_owner(&layout.owner);
        let (owner, deadline) = (shift_times(&unshifted_owner), deadline_ms.to_string());
        let (create, release) = match &layout.shape {
            Shape::String => (words([b"SET", name, &owner, b"NX"]), words([b"DELEX", name, b"IFEQ", &owner])),
            Shape::SortedSet => (
                words([b"ZADD", name, deadline.as_bytes(), &owner, deadline.as_bytes(), model::WRITE_MEMBER]),
                words([b"ZREM", name, &owner, model::WRITE_MEMBER]),
            ),
            Shape::Hash(fields) => {
                let with_rival_owner =
                    |word: &Vec<u8>| shift_times(&replace_last(word, &layout.owner, &unshifted_owner));
                let (mut create, mut release) = (words([b"HSET", name]), words([b"HDEL", name, &owner]));
                create.extend(fields.iter().flatten().map(with_rival_owner));
                release.extend(fields.iter().map(|[field, _]| with_rival_owner(field)));
                (create, release)
            }
        };
        // `EXISTS` is sent so that the store classifies the key as a lock. The store does that when one
        // request finds a key absent and then creates it.
        let (exists, expire) = (words([b"EXISTS", name]), words([b"PEXPIREAT", name, deadline.as_bytes()]));
        send(engine, key.db, [words([b"MULTI"]), exists, create, expire, words([b"EXEC"])]);
        Some(Rival { key: key.clone(), owner, release })
    }

    /// Releases the lock, unless the rival has lost it.
    pub fn release(self, engine: &mut Engine, wake_ups: &[WakeUp]) {
        let entry = engine.store().database(self.key.db).entries.get(&self.key.key);
        let holders =
            entry.and_then(|it| it.holders(&self.key.key)).map(|(_, holders)| holders).unwrap_or_default();
        if holders.iter().any(|(holder, _)| **holder == *self.owner) {
            send(engine, self.key.db, [self.release]);
            wake(engine, &self.key, wake_ups);
        }
    }
}

/// Tells the waiters that a lock is free, as a release by the program would.
pub(super) fn wake(engine: &mut Engine, key: &DbKey, wake_ups: &[WakeUp]) {
    sandbox::wake_waiters(engine, key);
    // A list push is sent only if some client is blocked. Otherwise the pushed element would stay in the
    // list.
    let is_anyone_blocked = engine.live_sessions().any(|session| session.is_blocked());
    let to_send = wake_ups.iter().filter(|wake_up| is_anyone_blocked || !wake_up.is_list_push);
    send(engine, key.db, to_send.map(|wake_up| wake_up.words.clone()));
}

/// Runs the requests on a new connection, and then closes the connection.
fn send(engine: &mut Engine, db: usize, requests: impl IntoIterator<Item = CommandWords>) {
    let Ok(session) = engine.open(Peer::in_process()) else { return };
    let set_name = words([b"CLIENT", b"SETNAME", CLIENT_NAME.as_bytes()]);
    for request in [set_name, words([b"SELECT", db.to_string().as_bytes()])].into_iter().chain(requests) {
        engine.execute(session, Args(&request.iter().map(Vec::as_slice).collect::<Vec<_>>()));
    }
    engine.close(session);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;
    use crate::engine::Config;

    #[test]
    fn a_rival_holds_a_hash_lock_under_its_own_name_even_if_owners_contain_a_time() {
        let (now, key) = (Clock::new().read(), DbKey::new(0, b"job"));
        let mut engine = Engine::new(Config::default(), now);
        let owner = format!("web:{}", now.unix_ms()).into_bytes();
        let shape = Shape::Hash(vec![[owner.clone(), b"1".into()]]);
        let layout = Layout { shape, owner, taken_at_unix_ms: now.unix_ms() };
        let rival = Rival::take(&mut engine, &key, &layout, Duration::from_secs(60)).unwrap();
        let entry = engine.store().database(0).entries.get(b"job").unwrap();
        assert_eq!(entry.holders(b"job").unwrap().1, [(&rival.owner[..], 1)]);
    }
}
