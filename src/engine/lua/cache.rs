//! The script cache.
//!
//! A script is found by its digest or by its body, so `EVAL` computes SHA-1 only for a new one. Those
//! from `SCRIPT LOAD` stay until a flush. Those that came with `EVAL` make way for newer ones, least
//! recently used first; a use only leaves a stamp, and the search is left to the eviction.

use foldhash::HashMap;
use sha1::{Digest as _, Sha1};
use slab::Slab;
use std::sync::Arc;

use super::interpreter::{Function, Interpreter};
use super::shebang::{self, Flags};
use super::{Host, limits};
use crate::resp::{Error, Outcome, Reply};

/// A script that is built anew for each call is not worth compiling twice.
const RUNS_BEFORE_OPTIMIZING: u64 = 2;

/// SHA-1 in lower-case hexadecimal.
type Digest = [u8; 40];

pub(super) fn digest(bytes: &[u8]) -> Digest {
    format!("{:x}", Sha1::digest(bytes)).into_bytes().try_into().expect("SHA-1 has 160 bits")
}

/// A cached script, good until the cache next changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Script {
    slot: usize,
    /// What its shebang declares, if it has one.
    pub flags: Option<Flags>,
}

struct Entry {
    body: Arc<[u8]>,
    digest: Digest,
    flags: Option<Flags>,
    function: Function,
    last_use: u64,
    runs: u64,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Entry>() + self.body.len() + self.function.bytes
    }
}

#[derive(Default)]
pub(crate) struct Scripts {
    pub(super) interpreter: Option<Interpreter>,
    entries: Slab<Entry>,
    by_digest: HashMap<Digest, usize>,
    by_body: HashMap<Arc<[u8]>, usize>,
    uses: u64,
    evictable: Vec<usize>,
    evictable_bytes: usize,
    loaded_bytes: usize,
}

impl Scripts {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The memory that the cache and the interpreter hold.
    pub fn bytes(&self) -> usize {
        let bodies: usize = self.entries.iter().map(|(_, entry)| entry.body.len()).sum();
        bodies + self.interpreter.as_ref().map_or(0, |interpreter| interpreter.lua().shared.heap.used())
    }

    /// The script with this digest, in either case.
    #[inline]
    pub fn find(&self, digest: &[u8]) -> Option<Script> {
        let digest: &Digest = digest.try_into().ok()?;
        let lower_case = || self.by_digest.get(&digest.map(|digit| digit.to_ascii_lowercase()));
        self.by_digest.get(digest).or_else(lower_case).map(|&slot| self.script(slot))
    }

    /// The script with this body, which is cached for as long as there is room.
    #[inline]
    pub fn find_or_compile(&mut self, body: &[u8]) -> Outcome<Script> {
        match self.by_body.get(body) {
            Some(&slot) => Ok(self.script(slot)),
            None => self.add_evictable(body),
        }
    }

    /// Caches a script until the next flush, and gives its digest.
    pub fn load(&mut self, body: &[u8]) -> Outcome<Digest> {
        let known = self.by_body.get(body).copied();
        let evictable = known.and_then(|slot| self.evictable.iter().position(|&other| other == slot));
        if let (Some(slot), None) = (known, evictable) {
            return Ok(self.entries[slot].digest);
        } else if self.loaded_bytes >= limits::CACHE_BYTES {
            let limit = limits::CACHE_BYTES >> 20;
            return Err(format!("ERR loaded scripts fill their {limit} MiB; use SCRIPT FLUSH or EVAL").into());
        }
        let slot = match evictable {
            Some(position) => self.take_evictable(position),
            None => self.add(body)?,
        };
        self.loaded_bytes += self.entries[slot].bytes();
        Ok(self.entries[slot].digest)
    }

    /// Runs a script with these `KEYS` and `ARGV`, and replies with its result.
    #[inline]
    pub fn run(
        &mut self,
        script: Script,
        (keys, arguments): (&[&[u8]], &[&[u8]]),
        host: &mut dyn Host,
        reply: &mut dyn Reply,
    ) -> Outcome {
        let entry = &mut self.entries[script.slot];
        self.uses += 1;
        entry.last_use = self.uses;
        let interpreter = self.interpreter.as_mut().expect("the interpreter compiled this script");
        entry.runs += 1;
        if entry.runs == RUNS_BEFORE_OPTIMIZING {
            interpreter.optimize(&entry.function, shebang::split(&entry.body)?.1);
        }
        interpreter.run(&entry.function, &entry.digest, [keys, arguments], host, reply)
    }

    fn script(&self, slot: usize) -> Script {
        Script { slot, flags: self.entries[slot].flags }
    }

    fn add(&mut self, body: &[u8]) -> Outcome<usize> {
        if body.len() > limits::SOURCE_BYTES {
            let limit = limits::SOURCE_BYTES >> 20;
            return Err(Error::from(format!("ERR script is longer than the limit of {limit} MiB")));
        }
        let (flags, source) = shebang::split(body)?;
        let function = self.interpreter.get_or_insert_with(Interpreter::new).compile(source)?;
        let (body, digest) = (Arc::<[u8]>::from(body), digest(body));
        let slot = self.entries.insert(Entry {
            body: body.clone(),
            digest,
            flags,
            function,
            last_use: self.uses,
            runs: 0,
        });
        self.by_digest.insert(digest, slot);
        self.by_body.insert(body, slot);
        Ok(slot)
    }

    #[cold]
    fn add_evictable(&mut self, body: &[u8]) -> Outcome<Script> {
        let slot = self.add(body)?;
        self.evictable_bytes += self.entries[slot].bytes();
        while (self.evictable.len() >= limits::EVAL_SCRIPTS || self.evictable_bytes > limits::CACHE_BYTES)
            && let Some(oldest) =
                (0..self.evictable.len()).min_by_key(|&at| self.entries[self.evictable[at]].last_use)
        {
            let oldest = self.take_evictable(oldest);
            let entry = self.entries.remove(oldest);
            self.by_digest.remove(&entry.digest);
            self.by_body.remove(&entry.body);
            self.interpreter.as_mut().expect("the interpreter compiled this script").forget(entry.function);
        }
        self.evictable.push(slot);
        Ok(self.script(slot))
    }

    fn take_evictable(&mut self, position: usize) -> usize {
        let slot = self.evictable.swap_remove(position);
        self.evictable_bytes -= self.entries[slot].bytes();
        slot
    }
}
