//! Recognises a key from one run of a program to the next, although the ids in its name differ.
//!
//! A *family* is the names that differ only in parts that look like ids, such as `order:1` and `order:27`. A
//! random id of letters alone, as in `order:qwhz`, does not look like an id. So a name also has *wider
//! families*, each of which treats one more part of the name as an id.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::engine::DbKey;
use crate::{model, tracker};

/// If a wider family covers more than this many families, the part in which they differ is assumed to be an
/// id.
const MAX_COVERED_FAMILIES: usize = 50;

/// A name is split into *parts* at its colons, or at all punctuation if it has no colon. Only this many parts
/// are tried as a possible id.
const MAX_PARTS: usize = 8;

/// A hash that identifies a family.
pub(super) type FamilyId = u64;

/// A key in the text form that findings use, with its family.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct KeyName {
    pub db: usize,
    pub text: Arc<str>,
    /// The id of the key's family.
    pub family: FamilyId,
}

impl KeyName {
    pub fn new(db: usize, text: &str) -> KeyName {
        KeyName { db, text: text.into(), family: family(text) }
    }

    pub fn of(key: &DbKey) -> KeyName {
        KeyName::new(key.db, &tracker::to_text(&key.key))
    }

    /// Returns, for each part of the name, the family that the name would have if that part were an id.
    fn wider_families(&self) -> Vec<FamilyId> {
        let has_colon = self.text.contains(':');
        let is_separator = |it: char| if has_colon { it == ':' } else { it.is_ascii_punctuation() };
        let parts: Vec<_> = self.text.split(is_separator).collect();
        let any_id = "0";
        let with_id_at = |at: usize| family(&[&parts[..at], &[any_id], &parts[at + 1..]].concat().join(":"));
        (0..parts.len().min(MAX_PARTS)).map(with_id_at).collect()
    }

    /// Returns the word that stands for this key in a trial's id, such as `invoice` for `lock:invoice:7`.
    /// That is the name's first word other than `lock`, or `lock` if there is no other. The last of several
    /// words is skipped, since it may be an id of letters alone. Words of hexadecimal digits are skipped too.
    pub fn word_for_trial_id(&self) -> String {
        let parts: Vec<_> = self.text.split(|it: char| !it.is_ascii_alphanumeric()).collect();
        let is_word = |part: &&&str| {
            part.bytes().all(|byte| byte.is_ascii_alphabetic())
                && !part.bytes().all(|byte| byte.is_ascii_hexdigit())
                && !["lock", "locks"].iter().any(|word| part.eq_ignore_ascii_case(word))
        };
        parts[..(parts.len() - 1).max(1)].iter().find(is_word).unwrap_or(&"lock").to_lowercase()
    }
}

/// The family of a name. `model::family` gives each name that consists only of ids a family of its own. Here
/// such names must share a family, so a word is put in front of every name.
fn family(text: &str) -> FamilyId {
    model::family(&[b"key:", text.as_bytes()].concat())
}

/// The families of all the keys of the *first run*: the run with no fault that precedes the trials.
#[derive(Default)]
pub(super) struct RecordedNames {
    /// The wider families of each family.
    wider_families: HashMap<FamilyId, Vec<FamilyId>>,
    /// How many families each wider family covers.
    covered_counts: HashMap<FamilyId, usize>,
}

impl RecordedNames {
    pub fn insert(&mut self, name: &KeyName) {
        if !self.is_known(name) {
            let wider = name.wider_families();
            wider.iter().for_each(|family| *self.covered_counts.entry(*family).or_default() += 1);
            self.wider_families.insert(name.family, wider);
        }
    }

    pub fn is_known(&self, name: &KeyName) -> bool {
        self.wider_families.contains_key(&name.family)
    }

    /// Returns the id of a recorded name's *group*: the names that share one set of trials. The group is the
    /// name's family, unless one of its wider families covers more than [`MAX_COVERED_FAMILIES`] families.
    pub fn group(&self, name: &KeyName) -> FamilyId {
        let mut wider = self.wider_families.get(&name.family).into_iter().flatten();
        *wider.find(|&family| self.covered_counts[family] > MAX_COVERED_FAMILIES).unwrap_or(&name.family)
    }

    /// Whether the `live` key of a trial corresponds to the `recorded` key of the first run. Until its fault
    /// is injected, a trial does what the first run did. So if the first run never used the family of `live`,
    /// that name must have a random part. It then matches any recorded name that differs only in one part.
    pub fn matches(&self, recorded: &KeyName, live: &KeyName) -> bool {
        let differs_in_one_part = || {
            let wider = recorded.wider_families();
            live.wider_families().iter().any(|family| wider.contains(family))
        };
        recorded.family == live.family || (!self.is_known(live) && differs_in_one_part())
    }
}
