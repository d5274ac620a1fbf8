//! Collects what the running request or timer does to each key: the commands that were called on the key, and
//! the changes that resulted. When the request is complete, the tracker reads each [`KeyActivity`] to work
//! out what happened to the lock.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::text::{NameBytes, abridged, hash_of};
use crate::engine::DbKey;
use crate::engine::commands::{Command, Role, flag};
use crate::engine::store::{Event, KeyChange};
use crate::model;
use crate::resp::Args;

/// When one request has used this many keys, further keys are recorded only if they are known to be locks.
const MAX_KEYS: usize = 50_000;

/// The most explicit attempts, and the most hash fields, that are kept for one key. A script that loops may
/// name any number of owners.
const MAX_OWNERS: usize = 8;

/// After a request that used more keys than this, the buffers are freed and not reused.
const MAX_REUSED_KEYS: usize = 1000;

/// What an owner is trying to do to a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    Acquire,
    Release,
    Renew,
    /// The owner asks whether it still holds the lock.
    Check,
}

/// What one request or timer has done to one key.
pub(super) struct KeyActivity {
    pub key: DbKey,
    pub changes: Changes,
    pub calls: Calls,
    /// The intent and the owner of each command that states both. `SET key owner NX`, for example, is an
    /// explicit attempt by `owner` to acquire.
    pub explicit_attempts: SmallVec<[(Intent, NameBytes); 1]>,
    /// The hash fields that commands have read or written.
    pub fields: SmallVec<[NameBytes; 2]>,
    /// The owners that have left the key's `LOCK.ACQUIRE` queue.
    pub dequeued: Vec<NameBytes>,
}

/// How the key has changed.
#[derive(Default)]
pub(super) struct Changes {
    /// The key expired before any other change.
    pub expired: bool,
    /// The key changed in any way other than by the expiry that `expired` records.
    pub written: bool,
    /// The key's database was emptied.
    pub flushed: bool,
    /// The key was restored from a checkpoint, in a simulated failover.
    pub restored: bool,
    /// The key was given a new string value.
    pub set: bool,
    /// The key's TTL was set or cleared.
    pub ttl_changed: bool,
    /// The key was deleted, or renamed to another key.
    pub deleted: bool,
}

/// Which commands were called on the key, whether or not they changed it.
#[derive(Default)]
pub(super) struct Calls {
    /// The role of the first command that a script ran on this key.
    pub first_in_script: Option<Role>,
    /// A command such as `PTTL` read the key's TTL.
    pub read_ttl: bool,
    /// `SET` was called with `XX`, which is how some clients renew.
    pub set_if_present: bool,
    /// A command such as `PEXPIRE` was called to set the key's TTL.
    pub set_ttl: bool,
    /// A delete was called on this key alone, which is usual for a release and rare for a bulk clean-up.
    pub delete: bool,
    /// A delete was called on this key together with others.
    pub delete_among_others: bool,
    /// `LOCK.ACQUIRE` was called with no time to wait.
    pub try_acquire: bool,
}

impl KeyActivity {
    pub fn has_explicit_attempt_by(&self, owner: &[u8]) -> bool {
        self.explicit_attempts.iter().any(|(_, named)| **named == *owner)
    }

    fn add_explicit_attempt(&mut self, intent: Intent, owner: &[u8]) {
        // A very long owner is stored in a shortened form that is still unique.
        let owner = abridged(owner);
        if self.explicit_attempts.len() < MAX_OWNERS
            && !self.explicit_attempts.iter().any(|(tried, named)| *tried == intent && **named == *owner)
        {
            self.explicit_attempts.push((intent, (*owner).into()));
        }
    }

    /// Records a command that was called on this key. `after_key` is the argument that follows the key, or is
    /// empty. For most lock commands, that argument is the owner.
    fn note_call(&mut self, command: &Command, args: Args, after_key: &[u8], in_script: bool) {
        let role = command.role;
        // Options such as `NX` start at index 3, after the command's name, the key, and the value or owner.
        let find_option = |name| (3..args.len()).find(|&at| args.is(at, name));
        if in_script {
            self.calls.first_in_script.get_or_insert(role);
        }
        match role {
            Role::Acquire => {
                self.calls.try_acquire =
                    find_option("wait").is_none_or(|at| args.get(at + 1).is_some_and(|ms| **ms == *b"0"));
                self.add_explicit_attempt(Intent::Acquire, after_key)
            }
            Role::SetIfAbsent => self.add_explicit_attempt(Intent::Acquire, after_key),
            Role::Release => self.add_explicit_attempt(Intent::Release, after_key),
            Role::Renew => self.add_explicit_attempt(Intent::Renew, after_key),
            Role::Set if find_option("nx").is_some() => self.add_explicit_attempt(Intent::Acquire, after_key),
            Role::Set => match find_option("ifeq").and_then(|at| args.get(at + 1)) {
                Some(owner) => self.add_explicit_attempt(Intent::Renew, owner),
                None => self.calls.set_if_present |= find_option("xx").is_some(),
            },
            // This is `DELEX key IFEQ owner`.
            Role::Deletes if args.len() == 4 && args.is(2, "ifeq") => {
                self.add_explicit_attempt(Intent::Release, args[3])
            }
            Role::Deletes if args.len() == 2 => self.calls.delete = true,
            Role::Deletes => self.calls.delete_among_others |= command.keys(args).nth(1).is_some(),
            Role::SetsTtl => self.calls.set_ttl = true,
            Role::ReadsTtl => self.calls.read_ttl = true,
            // A plain `HDEL key owner` is a release.
            Role::Field if !in_script && args.len() == 3 && command.has(flag::WRITE) => {
                self.add_explicit_attempt(Intent::Release, after_key)
            }
            Role::Field if self.fields.len() < MAX_OWNERS => {
                let field = abridged(after_key);
                if !self.fields.iter().any(|it| **it == *field) {
                    self.fields.push((*field).into());
                }
            }
            _ => {}
        }
    }
}

/// The activity on each key, in the order in which the keys were first used. The buffers are reused for the
/// next request.
#[derive(Default)]
pub(super) struct ActivityByKey {
    list: Vec<KeyActivity>,
    /// The positions in `list`, by a hash of the key.
    index: HashTable<usize>,
    /// Whether this request has emptied a database, which is the first step of restoring a checkpoint.
    has_flushed: bool,
}

impl ActivityByKey {
    pub fn iter(&self) -> impl Iterator<Item = &KeyActivity> {
        self.list.iter()
    }

    pub fn clear(&mut self) {
        if self.list.len() > MAX_REUSED_KEYS {
            *self = ActivityByKey::default();
        }
        self.list.clear();
        self.index.clear();
        self.has_flushed = false;
    }

    /// Returns the key's activity, which is created if necessary. Two kinds of key are skipped, with the
    /// result `None`: a key that a lock library uses only for bookkeeping, and any new key once there are
    /// [`MAX_KEYS`]. If `must_record` returns true, the key is never skipped.
    fn get_or_insert(
        &mut self,
        db: usize,
        key: &[u8],
        must_record: impl FnOnce() -> bool,
    ) -> Option<&mut KeyActivity> {
        let ActivityByKey { list, index, .. } = self;
        let is_match = |&at: &usize| list[at].key.db == db && *list[at].key.key == *key;
        // A lock's script uses its first key in nearly every call, so that is tried before any hashing.
        if !list.is_empty() && is_match(&0) {
            return list.first_mut();
        }
        let hash = hash_of(key);
        if let Some(&at) = index.find(hash, is_match) {
            return list.get_mut(at);
        } else if (list.len() >= MAX_KEYS || model::is_helper_key(key)) && !must_record() {
            return None;
        }
        index.insert_unique(hash, list.len(), |&at| hash_of(&*list[at].key.key));
        let (changes, calls, explicit_attempts, fields, dequeued) = Default::default();
        list.push(KeyActivity {
            key: DbKey::new(db, key),
            changes,
            calls,
            explicit_attempts,
            fields,
            dequeued,
        });
        list.last_mut()
    }

    pub fn note_call(&mut self, db: usize, command: &Command, args: Args, in_script: bool) {
        // A command with several owners lists `key owner key owner ...`. So the first owner is at index 2,
        // except in `LOCK.RENEW`, whose lease comes before the list.
        let first_owner_index = if command.role == Role::Renew { 3 } else { 2 };
        for (key, owner_index) in command.keys(args).zip((first_owner_index..).step_by(2)) {
            let must_record = || command.role == Role::Acquire;
            if let Some(activity) = self.get_or_insert(db, key, must_record) {
                activity.note_call(
                    command,
                    args,
                    args.get(owner_index).copied().unwrap_or_default(),
                    in_script,
                );
            }
        }
    }

    /// Records a change to a key. `is_tracked` returns whether the tracker already has state for the key.
    pub fn note_change(
        &mut self,
        KeyChange { db, key, event }: KeyChange,
        is_tracked: impl FnOnce() -> bool,
    ) {
        let has_flushed = self.has_flushed;
        let Some(KeyActivity { changes, .. }) = self.get_or_insert(db, key, is_tracked) else { return };
        match event {
            Event::Expired if !changes.written => {
                changes.expired = true;
                return;
            }
            // A checkpoint is restored by emptying the database and then copying each key in.
            Event::CopyTo => changes.restored = has_flushed,
            Event::Set => changes.set = true,
            Event::Expire | Event::Persist => changes.ttl_changed = true,
            Event::Del | Event::RenameFrom => changes.deleted = true,
            _ => {}
        }
        changes.written = true;
    }

    pub fn note_dequeued(&mut self, lock: &DbKey, owner: &[u8]) {
        let must_record = || true;
        if let Some(activity) = self.get_or_insert(lock.db, &lock.key, must_record) {
            activity.dequeued.push((*abridged(owner)).into());
        }
    }

    pub fn note_flush<'a>(&mut self, locks: impl Iterator<Item = &'a DbKey>) {
        self.has_flushed = true;
        for lock in locks {
            let must_record = || true;
            if let Some(KeyActivity { changes, .. }) = self.get_or_insert(lock.db, &lock.key, must_record) {
                (changes.flushed, changes.written) = (true, true);
            }
        }
    }
}
