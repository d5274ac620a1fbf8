//! The commands of transactions. After `MULTI`, the dispatcher queues a connection's commands instead of
//! running them, and `EXEC` runs the queue. `WATCH` makes the next `EXEC` fail if a key has changed.

use super::flag::{FAST, NO_SCRIPT, NOT_QUEUED, RUNS_QUEUED};
use super::{Command, Keys, row};
use crate::engine::Engine;
use crate::engine::memory::WriteContext;
use crate::engine::transaction::Transaction;
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] = &[
    row("discard", 1, NO_SCRIPT | FAST | NOT_QUEUED, Keys::None, discard),
    row("exec", 1, NO_SCRIPT | NOT_QUEUED | RUNS_QUEUED, Keys::None, exec),
    row("multi", 1, NO_SCRIPT | FAST | NOT_QUEUED, Keys::None, multi),
    row("unwatch", 1, NO_SCRIPT | FAST, Keys::None, unwatch),
    row("watch", -2, NO_SCRIPT | FAST | NOT_QUEUED, Keys::ALL, watch),
];

/// `MULTI`
fn multi(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    if engine.session().transaction.is_some() {
        return Err(Error::new("ERR MULTI calls can not be nested"));
    }
    engine.session().transaction = Some(Transaction::default());
    reply.ok()
}

/// `EXEC`
fn exec(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let transaction = engine.session().transaction.take().ok_or(Error::new("ERR EXEC without MULTI"))?;
    let watched_key_changed = engine.unwatch(engine.current.session);
    if transaction.has_failed {
        return Err(Error::new("EXECABORT Transaction discarded because of previous errors."));
    } else if watched_key_changed {
        return reply.null_array();
    }
    engine.current.in_exec_or_script = true;
    // A request's changes wait in memory for the journal until the request ends, so their size is limited.
    // The size of the queued commands is added to that limit.
    engine.current.usage.queued_bytes = transaction.bytes;
    // Every command runs even if the reply has grown too large, because losing the reply does less harm than
    // running half of a transaction.
    let (start, mut write_result) = (reply.position(), reply.array(transaction.queued.len()));
    // `finish_reply_part` drops what was just written if `CLIENT REPLY` has turned replies off. It is
    // called for each part of the reply, because a queued command may be `CLIENT REPLY` itself.
    let ignores_reply_mode = false;
    engine.finish_reply_part(reply, start, ignores_reply_mode);
    for (command, owned_args) in &transaction.queued {
        let (start, arguments) = (reply.position(), owned_args.borrow());
        let memory_check = engine.check_memory(command, Args(&arguments), WriteContext::MidRequest);
        if let Err(error) = memory_check.and_then(|()| engine.call(*command, Args(&arguments), reply)) {
            reply.rewind(start);
            engine.counters.statistics.count_error(&error);
            write_result = write_result.and(reply.error(error.text()));
        }
        let ignores_reply_mode = command.replies_with_pushes();
        engine.finish_reply_part(reply, start, ignores_reply_mode);
    }
    engine.current.in_exec_or_script = false;
    write_result
}

/// `DISCARD`
fn discard(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    if engine.session().transaction.is_none() {
        return Err(Error::new("ERR DISCARD without MULTI"));
    }
    engine.discard_transaction(engine.current.session);
    reply.ok()
}

/// `WATCH key...`
fn watch(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if engine.session().transaction.is_some() {
        return Err(Error::new("ERR WATCH inside MULTI is not allowed"));
    }
    // The quota limits the memory of a connection's watched keys, subscriptions and waits.
    engine.session().check_quota(args.rest(1))?;
    args.rest(1).for_each(|key| engine.watch(key));
    reply.ok()
}

/// `UNWATCH`
fn unwatch(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    engine.unwatch(engine.current.session);
    reply.ok()
}
