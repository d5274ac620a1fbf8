//! The script cache.
//!
//! A script is found by its digest or by its body, so `EVAL` computes SHA-1 only for a new script. Scripts
//! from `EVAL` and scripts from `SCRIPT LOAD` are in two *pools* with separate limits, so that a client that
//! generates a new script for each `EVAL` cannot evict the loaded scripts. A full pool evicts its least
//! recently used script. Clients load a script again when they get `NOSCRIPT`.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use sha1::{Digest as _, Sha1};
use slab::Slab;

use super::interpreter::{Function, Interpreter};
use super::shebang::{self, Flags};
use super::{Host, limits};
use crate::resp::{Error, Outcome, Reply};

/// A script is optimized just before its second run. Optimizing means compiling again, which would be wasted
/// on a script that runs only once.
const FIRST_OPTIMIZED_RUN: u64 = 2;

/// SHA-1 in lower-case hexadecimal.
type Digest = [u8; 40];

pub(super) fn digest(bytes: &[u8]) -> Digest {
    format!("{:x}", Sha1::digest(bytes)).into_bytes().try_into().expect("SHA-1 has 160 bits")
}

/// A reference to a cached script, which is valid until the cache next changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Script {
    /// The script's key in [`Scripts::entries`].
    id: usize,
    /// The flags from the script's `#!lua` line, or `None` if it has no such line.
    pub flags: Option<Flags>,
}

/// The command that cached a script, which decides its pool.
#[derive(Clone, Copy, PartialEq)]
enum CachedBy {
    Eval,
    Load,
}

#[derive(Default)]
struct Pool {
    /// Each script's [`Entry::indexed_use`] and id, least recently used first. To keep runs quick, running a
    /// script does not update this index. Instead, when eviction finds an outdated entry at the front, it
    /// reinserts that entry under the script's [`Entry::last_use`].
    by_use: BTreeSet<(u64, usize)>,
    bytes: usize,
}

struct Entry {
    body: Arc<[u8]>,
    digest: Digest,
    flags: Option<Flags>,
    function: Function,
    cached_by: CachedBy,
    /// The value of [`Scripts::use_counter`] when the script last ran or was loaded.
    last_use: u64,
    /// The `last_use` under which [`Pool::by_use`] has the script, which may be out of date.
    indexed_use: u64,
    /// How many times the script has run.
    runs: u64,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Entry>() + self.body.len() + self.function.bytes
    }
}

#[derive(Default)]
pub(crate) struct Scripts {
    /// `None` until the first script is compiled.
    pub(super) interpreter: Option<Interpreter>,
    entries: Slab<Entry>,
    by_digest: HashMap<Digest, usize>,
    by_body: HashMap<Arc<[u8]>, usize>,
    /// Rises by one at each run or load of a script, which gives the order for eviction.
    use_counter: u64,
    /// One pool for each [`CachedBy`].
    pools: [Pool; 2],
}

impl Scripts {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The memory that the cache and the interpreter hold.
    pub fn bytes(&self) -> usize {
        let bodies: usize = self.entries.iter().map(|(_, entry)| entry.body.len()).sum();
        bodies + self.interpreter.as_ref().map_or(0, |interpreter| interpreter.shared().heap.used())
    }

    /// The script with this digest, which may be in upper or lower case.
    #[inline]
    pub fn find(&self, digest: &[u8]) -> Option<Script> {
        let digest: &Digest = digest.try_into().ok()?;
        let lower_case = || self.by_digest.get(&digest.map(|digit| digit.to_ascii_lowercase()));
        self.by_digest.get(digest).or_else(lower_case).map(|&id| self.script(id))
    }

    /// The script with this body, which is compiled and cached if it is new.
    #[inline]
    pub fn find_or_compile(&mut self, body: &[u8]) -> Outcome<Script> {
        match self.by_body.get(body) {
            Some(&id) => Ok(self.script(id)),
            None => self.add(body, CachedBy::Eval).map(|id| self.script(id)),
        }
    }

    /// Caches a script for `SCRIPT LOAD`, and returns its digest.
    pub fn load(&mut self, body: &[u8]) -> Outcome<Digest> {
        let id = match self.by_body.get(body) {
            Some(&id) => {
                self.leave_pool(id);
                self.join_pool(id, CachedBy::Load);
                id
            }
            None => self.add(body, CachedBy::Load)?,
        };
        Ok(self.entries[id].digest)
    }

    /// Runs a script with these `KEYS` and `ARGV`, and replies with its result.
    #[inline]
    pub fn run(
        &mut self,
        script: Script,
        (keys, arguments): (&[&[u8]], &[&[u8]]),
        host: &mut (dyn Host + 'static),
        reply: &mut dyn Reply,
    ) -> Outcome {
        let entry = &mut self.entries[script.id];
        self.use_counter += 1;
        entry.last_use = self.use_counter;
        let interpreter = self.interpreter.as_mut().expect("the interpreter compiled this script");
        entry.runs += 1;
        if entry.runs == FIRST_OPTIMIZED_RUN {
            let (_flags, source) = shebang::split(&entry.body)?;
            interpreter.optimize(&mut entry.function, source);
        }
        interpreter.run(&entry.function, &entry.digest, [keys, arguments], host, reply)
    }

    /// The parameters of the script with this body, if it has been optimized to take its inputs that way.
    #[cfg(test)]
    pub(super) fn parameters(&self, body: &[u8]) -> Option<&[super::parameters::Parameter]> {
        self.entries[*self.by_body.get(body)?].function.parameters.as_deref()
    }

    fn script(&self, id: usize) -> Script {
        Script { id, flags: self.entries[id].flags }
    }

    /// Compiles and caches a new script, and returns its id.
    #[cold]
    fn add(&mut self, body: &[u8], cached_by: CachedBy) -> Outcome<usize> {
        limits::check_source_length(body).map_err(|message| Error::from(format!("ERR {message}")))?;
        let (flags, source) = shebang::split(body)?;
        let function = self.interpreter.get_or_insert_with(Interpreter::new).compile(source)?;
        let (body, digest) = (Arc::<[u8]>::from(body), digest(body));
        let entry = Entry {
            body: body.clone(),
            digest,
            flags,
            function,
            cached_by,
            last_use: 0,
            indexed_use: 0,
            runs: 0,
        };
        let id = self.entries.insert(entry);
        self.by_digest.insert(digest, id);
        self.by_body.insert(body, id);
        self.join_pool(id, cached_by);
        Ok(id)
    }

    /// Adds a script to a pool as its most recently used script, after evicting others to make room.
    fn join_pool(&mut self, id: usize, cached_by: CachedBy) {
        let bytes = self.entries[id].bytes();
        let max_scripts = if cached_by == CachedBy::Eval { limits::MAX_EVAL_SCRIPTS } else { usize::MAX };
        while let pool = &self.pools[cached_by as usize]
            && (pool.by_use.len() >= max_scripts || pool.bytes + bytes > limits::MAX_CACHE_BYTES)
            && let Some(oldest) = self.least_recently_used(cached_by)
        {
            self.evict(oldest);
        }
        self.use_counter += 1;
        let (entry, pool) = (&mut self.entries[id], &mut self.pools[cached_by as usize]);
        (entry.cached_by, entry.last_use, entry.indexed_use) =
            (cached_by, self.use_counter, self.use_counter);
        pool.by_use.insert((entry.indexed_use, id));
        pool.bytes += bytes;
    }

    fn leave_pool(&mut self, id: usize) {
        let entry = &self.entries[id];
        let pool = &mut self.pools[entry.cached_by as usize];
        pool.by_use.remove(&(entry.indexed_use, id));
        pool.bytes -= entry.bytes();
    }

    fn least_recently_used(&mut self, cached_by: CachedBy) -> Option<usize> {
        let by_use = &mut self.pools[cached_by as usize].by_use;
        loop {
            let &(indexed_use, id) = by_use.first()?;
            let entry = &mut self.entries[id];
            if entry.last_use == indexed_use {
                return Some(id);
            }
            entry.indexed_use = entry.last_use;
            by_use.pop_first();
            by_use.insert((entry.indexed_use, id));
        }
    }

    fn evict(&mut self, id: usize) {
        self.leave_pool(id);
        let entry = self.entries.remove(id);
        self.by_digest.remove(&entry.digest);
        self.by_body.remove(&entry.body);
        self.interpreter.as_mut().expect("the interpreter compiled this script").forget(entry.function);
    }
}
