//! Calls a Lua script: with its text the first time on a connection, and by its digest afterwards.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sha1::{Digest, Sha1};
use smallvec::SmallVec;

use super::pipe::{Pipe, SentCommand};
use crate::layout::Name;

/// One script in two forms. `single` handles one call. `batched` handles several calls in one command, and is
/// used when the connection is busy.
pub(in crate::client) struct Script {
    pub(super) single: ScriptText,
    pub(super) batched: ScriptText,
}

pub(super) struct ScriptText {
    text: &'static str,
    /// Computed at the first call.
    id: OnceLock<ScriptId>,
}

struct ScriptId {
    /// The text's SHA-1, in hex.
    digest: String,
    /// The script's bit in each connection's [`Pipe::loaded_scripts`]. The bit is set once the text has been
    /// sent on that connection. So there can be at most 64 script texts.
    bit: u64,
}

impl Script {
    pub const fn new(single: &'static str, batched: &'static str) -> Script {
        Script {
            single: ScriptText { text: single, id: OnceLock::new() },
            batched: ScriptText { text: batched, id: OnceLock::new() },
        }
    }
}

impl ScriptText {
    /// Builds the `EVAL` or `EVALSHA` command and passes it to `send`, which writes it to `pipe`, the
    /// connection to the server. If `resend_script` is true, the command includes the script's text even if
    /// the text has been sent on `pipe` before.
    ///
    /// The text goes with the first call, and not in a `SCRIPT LOAD`. Waiting for the reply to `SCRIPT LOAD`
    /// would cost a round trip, during which later commands could overtake the call.
    pub(super) fn call<'a>(
        &self,
        pipe: &Pipe,
        resend_script: bool,
        keys: &[Name],
        args: impl Iterator<Item = &'a [u8]>,
        send: impl FnOnce(&[&[u8]]) -> SentCommand,
    ) -> SentCommand {
        static NEXT_BIT: AtomicU32 = AtomicU32::new(0);
        let new_id = || ScriptId {
            digest: format!("{:x}", Sha1::digest(self.text)),
            bit: 1 << NEXT_BIT.fetch_add(1, Relaxed),
        };
        let ScriptId { digest, bit } = self.id.get_or_init(new_id);
        let loaded = !resend_script && pipe.loaded_scripts.load(SeqCst) & bit != 0;
        let (command_name, digest_or_text) =
            if loaded { ("EVALSHA", digest.as_str()) } else { ("EVAL", self.text) };
        let mut key_count = itoa::Buffer::new();
        let mut command = SmallVec::<[&[u8]; 16]>::new();
        command.extend([command_name, digest_or_text, key_count.format(keys.len())].map(str::as_bytes));
        command.extend(keys.iter().map(|key| &key[..]));
        args.for_each(|arg| command.push(arg));
        let sent = send(&command);
        if !loaded {
            pipe.loaded_scripts.fetch_or(*bit, SeqCst);
        }
        sent
    }
}
