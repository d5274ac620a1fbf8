//! Learns what each Lua script is for: acquiring, releasing or renewing a lock.
//!
//! A script that finds a lock held by another owner usually just returns, whatever its purpose. So the
//! purpose of a failed call is inferred from the script's earlier successes. No script is known in advance.

use hashbrown::HashMap;
use sha1::{Digest, Sha1};

use super::activity::Intent;
use super::request::Request;
use super::text::hash_of;
use crate::model::Families;

/// When this many scripts are known, all are forgotten. Only a program that generates scripts reaches the
/// limit.
const MAX_SCRIPTS: usize = 10_000;

/// The length of a SHA-1 digest in hex.
const DIGEST_HEX_DIGITS: usize = 40;
/// How many bytes of the digest a [`ScriptId`] keeps.
const ID_BYTES: usize = size_of::<u64>();

/// The first 64 bits of a script's SHA-1 digest, so that `EVAL` and `EVALSHA` give the same id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ScriptId(u64);

/// What a script was seen to do when it succeeded.
#[derive(Clone, Copy)]
pub(super) struct Purpose {
    pub intent: Intent,
    /// The position of the owner among the arguments that are not keys.
    pub owner_index: usize,
}

#[derive(Default)]
pub(super) struct Scripts {
    /// Maps a fast hash of a script's text to its id, which saves computing the digest at each `EVAL`.
    ids: HashMap<u64, ScriptId>,
    purposes: HashMap<ScriptId, Purpose>,
    /// Whether any lock has been released by a request that had the lock's owner among its arguments.
    has_seen_release: bool,
    /// The string locks that have been released by a request that had the lock's owner among its arguments.
    /// A string lock's owner is the key's value, which is also called its *token* (not a fencing token). Key
    /// names that differ only in ids share one entry.
    pub released_with_token: Families,
}

impl Scripts {
    /// Returns a script's id, given either its text (from `EVAL`) or its SHA-1 digest in hex (from
    /// `EVALSHA`).
    pub fn identify(&mut self, text_or_digest: &[u8]) -> ScriptId {
        if self.ids.len() > MAX_SCRIPTS {
            *self = Scripts::default();
        }
        *self.ids.entry(hash_of(text_or_digest)).or_insert_with(|| {
            let as_digest =
                str::from_utf8(text_or_digest).ok().filter(|digest| digest.len() == DIGEST_HEX_DIGITS);
            let from_digest =
                as_digest.and_then(|digest| u64::from_str_radix(digest.get(..2 * ID_BYTES)?, 16).ok());
            let from_text = || {
                Sha1::digest(text_or_digest)[..ID_BYTES].iter().fold(0, |id, &byte| id << 8 | u64::from(byte))
            };
            ScriptId(from_digest.unwrap_or_else(from_text))
        })
    }

    /// Learns a script's purpose from a successful call. The first purpose seen is kept, except that
    /// acquiring replaces any other purpose, since a script that acquires may also renew.
    pub fn learn(&mut self, request: &Request, intent: Intent, owner: &[u8]) {
        self.has_seen_release |= intent == Intent::Release;
        // The scripts of leasehold's own client state their purpose in their arguments.
        let Some(script) = request.script.filter(|_| !request.is_own_client_script()) else { return };
        let should_learn =
            self.purposes.get(&script).is_none_or(|it| intent == Intent::Acquire && it.intent != intent);
        if should_learn && let Some(owner_index) = request.values().position(|value| value == owner) {
            self.purposes.insert(script, Purpose { intent, owner_index });
        }
    }

    pub fn has_seen_release(&self) -> bool {
        self.has_seen_release
    }

    pub fn purpose(&self, request: &Request) -> Option<Purpose> {
        self.purposes.get(&request.script?).copied()
    }
}
