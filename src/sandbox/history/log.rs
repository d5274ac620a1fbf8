//! The bounded store of events and findings.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::time::Duration;

use hashbrown::HashSet;

use super::event::{Party, Stamp};
use super::request::Caller;
use super::{EventKind, Finding, FindingKind, History, LockEvent};
use crate::clock::{Moment, Now};
use crate::engine::DbKey;

const MAX_EVENTS: usize = 100_000;
const MAX_FINDINGS_OF_A_KIND: usize = 1000;
const MAX_NAME_BYTES: usize = 256;

/// A key, owner or client as it is shown.
pub(super) fn text(bytes: &[u8]) -> String {
    let whole = str::from_utf8(bytes)
        .map_or_else(|_| bytes.escape_ascii().to_string().into(), std::borrow::Cow::from);
    match (0..=MAX_NAME_BYTES).rfind(|&end| whole.is_char_boundary(end)) {
        Some(end) if end < whole.len() => format!("{}…", &whole[..end]),
        _ => whole.into(),
    }
}

/// An owner and its client, for a sentence.
pub(super) fn party(owner: &[u8], caller: &Caller) -> String {
    Party { owner: &text(owner), client: &caller.to_string() }.to_string()
}

/// Which lock an entry is about. It shows as its quoted name.
#[derive(Clone)]
pub(super) struct Title {
    db: usize,
    key: String,
}

impl Title {
    pub fn of(id: &DbKey) -> Title {
        Title { db: id.db, key: text(&id.key) }
    }
}

impl Display for Title {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?}", self.key)
    }
}

pub(super) struct Log {
    pub now: Now,
    origin: Now,
    events: VecDeque<LockEvent>,
    dropped: u64,
    findings: Vec<Finding>,
    /// How many there have been, kept or not.
    counts: BTreeMap<FindingKind, usize>,
    /// The keys and commands that have had the finding that each gets only once.
    told: HashSet<(FindingKind, String)>,
}

impl Log {
    pub fn new(now: Now) -> Log {
        let (events, findings, counts, told) = Default::default();
        Log { now, origin: now, events, dropped: 0, findings, counts, told }
    }

    fn since_origin(&self, ms: u64) -> Duration {
        Duration::from_millis(ms.saturating_sub(self.origin.ms()))
    }

    pub fn stamp(&self, ms: u64) -> impl Display + use<> {
        Stamp(self.since_origin(ms))
    }

    pub fn span(&self) -> (Duration, Moment) {
        (self.since_origin(self.now.ms()), self.origin.real)
    }

    /// Records an event as of now. The caller may fill in more.
    pub fn record(&mut self, lock: &Title, kind: EventKind, owner: &[u8], caller: &Caller) -> &mut LockEvent {
        self.record_at(self.now.ms(), lock, kind, owner, caller)
    }

    pub fn record_at(
        &mut self,
        ms: u64,
        lock: &Title,
        kind: EventKind,
        owner: &[u8],
        caller: &Caller,
    ) -> &mut LockEvent {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
            self.dropped += 1;
        }
        let (at, Title { db, key }) = (self.since_origin(ms), lock.clone());
        self.events.push_back(LockEvent {
            at,
            kind,
            db,
            key,
            owner: text(owner),
            client: caller.to_string(),
            lease: None,
        });
        self.events.back_mut().expect("one was just pushed")
    }

    pub fn finding(&self, ms: u64, lock: &Title, kind: FindingKind, text: String) -> Finding {
        Finding { at: self.since_origin(ms), kind, db: lock.db, key: Some(lock.key.clone()), text }
    }

    pub fn report(&mut self, finding: Finding) {
        if finding.kind != FindingKind::NoTtl
            || self.is_first(finding.kind, finding.key.as_deref().unwrap_or(""))
        {
            keep(&mut self.findings, &mut self.counts, finding);
        }
    }

    pub fn note_unsupported(&mut self, name: String, caller: &Caller) {
        let (at, kind) = (self.since_origin(self.now.ms()), FindingKind::UnsupportedCommand);
        if self.is_first(kind, &name) {
            let text =
                format!("At {}, {caller} sent {name:?}, a command that leasehold does not serve.", Stamp(at));
            self.report(Finding { at, kind, db: 0, key: None, text });
        }
    }

    fn is_first(&mut self, kind: FindingKind, subject: &str) -> bool {
        let subject = (kind, subject.to_owned());
        if self.told.len() < 2 * MAX_FINDINGS_OF_A_KIND {
            self.told.insert(subject)
        } else {
            !self.told.contains(&subject)
        }
    }

    pub fn history(&self, key: Option<&[u8]>) -> History {
        let key = key.map(text);
        let wanted = self.events.iter().filter(|event| key.as_ref().is_none_or(|key| *key == event.key));
        let mut events: Vec<_> = wanted.cloned().collect();
        // That a poller has left, or that a deadline has passed, is learnt only later.
        events.sort_by_key(|event| event.at);
        History { events, dropped: self.dropped }
    }

    /// The findings so far, and then those that may yet be put right.
    pub fn findings(&self, open: Vec<Finding>) -> Vec<Finding> {
        let (mut findings, mut counts) = (self.findings.clone(), self.counts.clone());
        let is_told = |it: &Finding| self.told.contains(&(it.kind, it.key.clone().unwrap_or_default()));
        open.into_iter()
            .filter(|it| !is_told(it))
            .for_each(|finding| keep(&mut findings, &mut counts, finding));
        for (kind, count) in counts.into_iter().filter(|&(_, count)| count > MAX_FINDINGS_OF_A_KIND) {
            let text = format!("{} more findings of this kind were dropped.", count - MAX_FINDINGS_OF_A_KIND);
            findings.push(Finding { at: self.span().0, kind, db: 0, key: None, text });
        }
        findings
    }
}

fn keep(findings: &mut Vec<Finding>, counts: &mut BTreeMap<FindingKind, usize>, finding: Finding) {
    let count = counts.entry(finding.kind).or_default();
    *count += 1;
    if *count <= MAX_FINDINGS_OF_A_KIND {
        findings.push(finding);
    }
}
