//! What the tracker keeps of the running request: who sent it, which script it runs, and its arguments.
//!
//! The arguments matter because an owner among them shows on whose behalf the request was sent. The request
//! is then said to *name* that owner. In this file, a *value* is an argument that is not a key.

use std::ops::Range;
use std::sync::Arc;

use super::activity::Intent;
use super::clients::Client;
use super::scripts::{ScriptId, Scripts};
use super::text::{NameBytes, abridged};
use crate::engine::Session;
use crate::engine::commands::{Command, flag};
use crate::layout::{self, HelperKind};
use crate::resp::{Args, number};

/// The most values that are kept for one request. No lock library sends more than this in one request.
const MAX_VALUES: usize = 4096;
/// The index of the first key in `EVAL script numkeys key... value...`.
const FIRST_SCRIPT_KEY: usize = 3;

/// The request that is running. A transaction counts as one request. The buffers are reused for the next
/// request.
#[derive(Default)]
pub(super) struct Request {
    /// `None` between requests.
    client: Option<Arc<Client>>,
    /// Whether the connection has watched a key, which makes its transaction conditional.
    pub is_watching: bool,
    /// The script that the request runs. For a transaction, this is the last script.
    pub script: Option<ScriptId>,
    /// Whether the script was given no keys, and so must build or search for the names of its keys.
    pub is_keyless_script: bool,
    /// The kinds of *helper* among the script's arguments. A helper is a key or channel that Redisson uses
    /// besides the lock itself, such as a fair lock's queue. Helpers show what the script is for.
    helper_kinds: Vec<HelperKind>,
    /// The request's values, concatenated. A very long value is shortened.
    value_bytes: Vec<u8>,
    /// The position of each value in `value_bytes`.
    value_ranges: Vec<Range<usize>>,
    /// What the request does to each lock. This is empty unless it runs a script of leasehold's own client.
    operations: Vec<Operation>,
}

/// What a script of leasehold's own client is asked to do to one lock.
struct Operation {
    key: NameBytes,
    intent: Intent,
    owner: NameBytes,
}

impl Request {
    pub fn start(&mut self, client: Arc<Client>, session: &Session) {
        self.end();
        (self.client, self.is_watching) = (Some(client), session.is_watching());
    }

    pub fn end(&mut self) {
        (self.client, self.script, self.is_keyless_script) = (None, None, false);
        self.helper_kinds.clear();
        self.value_bytes.clear();
        self.value_ranges.clear();
        self.operations.clear();
    }

    pub fn is_running(&self) -> bool {
        self.client.is_some()
    }

    pub fn client(&self) -> Option<&Arc<Client>> {
        self.client.as_ref()
    }

    /// Like [`client`](Self::client), for callers that know that a request is running.
    pub fn sender(&self) -> &Arc<Client> {
        self.client().expect("the caller has checked that a request is running")
    }

    /// Records the request's own command, or one command of its transaction.
    pub fn note_command(&mut self, command: &Command, args: Args, scripts: &mut Scripts) {
        let key_count = command.keys(args).count();
        let first_value = if command.has(flag::SCRIPT) {
            let keys_end = FIRST_SCRIPT_KEY + key_count;
            self.script = Some(scripts.identify(args[1]));
            self.is_keyless_script = key_count == 0;
            for kind in args.rest(FIRST_SCRIPT_KEY).filter_map(layout::helper_kind) {
                if !self.has_helper_argument(kind) {
                    self.helper_kinds.push(kind);
                }
            }
            if key_count > 0 && parse_operation(&args[keys_end..]).is_some() {
                self.note_operations(&args[FIRST_SCRIPT_KEY..keys_end], &args[keys_end..]);
            }
            keys_end
        } else if key_count + 1 < args.len() {
            // For any other command, everything after its name and its first key is treated as a value.
            2
        } else {
            // The command has only its name and keys.
            return;
        };
        for value in args.iter().skip(first_value).take(MAX_VALUES - self.value_ranges.len()) {
            let start = self.value_bytes.len();
            self.value_bytes.extend_from_slice(&abridged(value));
            self.value_ranges.push(start..self.value_bytes.len());
        }
    }

    /// Whether the script was given a key or channel of this kind.
    pub fn has_helper_argument(&self, kind: HelperKind) -> bool {
        self.helper_kinds.contains(&kind)
    }

    /// Returns the arguments that are not keys.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.value_ranges.iter().map(|range| &self.value_bytes[range.clone()])
    }

    /// Whether an argument equals `owner`. Such a request is attributed to that owner, on any connection.
    pub fn names(&self, owner: &[u8]) -> bool {
        self.values().any(|value| value == owner)
    }

    /// Returns the argument that has the form of a Redisson owner, `uuid:thread`. A read lock's request also
    /// has that owner with `:write` appended, and `min` picks the owner without the suffix.
    pub fn redisson_owner(&self) -> Option<&[u8]> {
        self.values().filter(|value| layout::client_of_owner(value).is_some()).min()
    }

    /// Whether the request runs a script of leasehold's own client, whose arguments state what it does.
    pub fn is_own_client_script(&self) -> bool {
        !self.operations.is_empty()
    }

    /// Returns what the script of leasehold's own client does to this lock, and for which owners.
    pub fn operations_on(&self, key: &[u8]) -> impl Iterator<Item = (Intent, &[u8])> {
        self.operations.iter().filter(move |it| *it.key == *key).map(|it| (it.intent, &*it.owner))
    }

    /// Parses the arguments of a script of leasehold's own client: `acquire owner ...`, `release owner ...`
    /// or `renew lease owner...`. One request may carry a *batch* of such calls. Its values are then those of
    /// each call in turn, equally many for each, followed by the number of calls.
    fn note_operations(&mut self, keys: &[&[u8]], values: &[&[u8]]) {
        let last_number = values.last().and_then(|last| usize::try_from(number::parse_integer(last)?).ok());
        // A single call may also end in a number. The number is a batch's size only if the other values
        // divide evenly by it, and a second call begins where that division predicts.
        let is_batch_size = |&count: &usize| {
            (2..=keys.len()).contains(&count)
                && (values.len() - 1).is_multiple_of(count)
                && parse_operation(&values[(values.len() - 1) / count..]).is_some()
        };
        let call_count = last_number.filter(is_batch_size).unwrap_or(1);
        let calls = keys.chunks(keys.len() / call_count).zip(values.chunks(values.len() / call_count));
        for (keys, values) in calls {
            let Some((intent, owners)) = parse_operation(values) else { continue };
            // The call's keys form one equal group for each owner. A group's first key is that owner's lock.
            for (key, &owner) in keys.iter().step_by((keys.len() / owners.len()).max(1)).zip(owners) {
                if layout::client_of_owner(owner).is_some() && self.operations.len() < MAX_VALUES {
                    self.operations.push(Operation {
                        key: (*key).into(),
                        intent,
                        owner: (*abridged(owner)).into(),
                    });
                }
            }
        }
    }
}

/// Parses one call to a script of leasehold's own client into its intent and its owners.
fn parse_operation<'a>(values: &'a [&'a [u8]]) -> Option<(Intent, &'a [&'a [u8]])> {
    match values {
        [b"acquire", _, ..] => Some((Intent::Acquire, &values[1..2])),
        [b"release", _, ..] => Some((Intent::Release, &values[1..2])),
        // `shorten lease owner` counts as a release. The holder has finished, but the lock has a minimum
        // holding time, so the lease is shortened to end when that time is up.
        [b"shorten", _, _, ..] => Some((Intent::Release, &values[2..])),
        // A renewal with a lease of 0 only checks that the lock is still held.
        [b"renew", b"0", _, ..] => Some((Intent::Check, &values[2..])),
        [b"renew", _, _, ..] => Some((Intent::Renew, &values[2..])),
        _ => None,
    }
}
