//! Calling scripts: by digest once a connection has carried the body, alone or in a batch.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::{Connection, Sent};
use crate::layout::Name;

/// One piece of Lua in two wrappings.
pub(in crate::client) struct Script {
    single: Body,
    pub(super) batched: Body,
}

pub(super) struct Body {
    text: &'static str,
    /// Its SHA-1 in hex, and its bit in [`Connection::loaded`].
    identity: OnceLock<(String, u64)>,
}

impl Script {
    pub const fn new(single: &'static str, batched: &'static str) -> Script {
        Script {
            single: Body { text: single, identity: OnceLock::new() },
            batched: Body { text: batched, identity: OnceLock::new() },
        }
    }
}

impl Body {
    /// The first use on a connection carries the text, which saves a round trip and keeps later
    /// commands from overtaking it.
    pub(super) fn call<'a>(
        &self,
        connection: &Connection,
        reload: bool,
        keys: &[Name],
        args: impl Iterator<Item = &'a [u8]>,
        send: impl FnOnce(&[&[u8]]) -> Sent,
    ) -> Sent {
        static BODIES: AtomicU32 = AtomicU32::new(0);
        let identify = || (format!("{:x}", Sha1::digest(self.text)), 1 << BODIES.fetch_add(1, Relaxed));
        let (digest, bit) = self.identity.get_or_init(identify);
        let loaded = !reload && connection.loaded.load(SeqCst) & bit != 0;
        let (verb, code) = if loaded { ("EVALSHA", digest.as_str()) } else { ("EVAL", self.text) };
        let mut count = itoa::Buffer::new();
        let mut command = SmallVec::<[&[u8]; 16]>::new();
        command.extend([verb, code, count.format(keys.len())].map(str::as_bytes));
        command.extend(keys.iter().map(|key| &key[..]));
        args.for_each(|arg| command.push(arg));
        let sent = send(&command);
        if !loaded {
            connection.loaded.fetch_or(*bit, SeqCst);
        }
        sent
    }
}

/// A connection as one attempt at a request sees it.
#[derive(Clone, Copy)]
pub(in crate::client) struct Wire<'a> {
    pub connection: &'a Arc<Connection>,
    /// The key's slot is moving to this node.
    pub(super) asking: bool,
    /// The server has forgotten its scripts.
    pub(super) reload: bool,
}

impl Wire<'_> {
    pub fn send(self, args: &[&[u8]]) -> Sent {
        if self.asking {
            self.connection.send_both(&[b"ASKING"], args, 2)
        } else {
            self.connection.send(args)
        }
    }

    pub fn eval(self, script: &'static Script, keys: &[Name], args: &[&[u8]]) -> Sent {
        if !(self.asking || self.reload)
            && let Some(sent) = self.connection.post(script, keys, args)
        {
            return sent;
        }
        script
            .single
            .call(self.connection, self.reload, keys, args.iter().copied(), |command| self.send(command))
    }

    pub fn publish_verb(self) -> &'static [u8] {
        if self.connection.profile.sharded { b"spublish" } else { b"publish" }
    }
}
