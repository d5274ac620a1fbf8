//! Parses the `LOCK.*` commands, which Redis does not have. `engine::locks` grants, renews and releases the
//! locks.

use smallvec::SmallVec;

use super::flag::{BLOCKING, DENY_OOM, FAST, READ, WRITE};
use super::scan::{Scan, Target};
use super::{Command, Growth, Keys, Role, lock_info, row};
use crate::engine::Engine;
use crate::engine::locks::AcquireOptions;
use crate::layout;
use crate::model::Class;
use crate::resp::{Args, Error, Outcome, Protocol, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
/// `grows` says how the command can add data, for enforcing the memory limit.
pub(super) const COMMANDS: &[Command] = &[
    row("lock.acquire", -5, WRITE | DENY_OOM | BLOCKING | FAST, Keys::ONE, acquire)
        .with_role(Role::Acquire)
        .grows(Growth::OnlyByCreating),
    row("lock.info", 2, READ | FAST, Keys::ONE, lock_info::info),
    row("lock.list", -2, READ, Keys::None, list),
    row("lock.release", -3, WRITE | FAST, Keys::ONE, release).with_role(Role::Release),
    row("lock.renew", -4, WRITE | FAST, Keys::Range { first: 2, last: -2, step: 2 }, renew)
        .with_role(Role::Renew),
];

const MAX_LEASE_MS: i64 = layout::MAX_LEASE.as_millis() as i64;

/// The shortest interval that `HEARTBEAT` accepts. The clock that measures heartbeats advances in steps of a
/// second, so it cannot measure much shorter intervals.
const MIN_HEARTBEAT_MS: i64 = 2000;

const USAGE: Error = Error::new(
    "ERR syntax error, expected LOCK.ACQUIRE key owner LEASE ms [WAIT ms|FOREVER] [FENCED] [NOTIFY [HEARTBEAT ms]]",
);

#[inline]
fn parse_lease_ms(args: Args, index: usize) -> Outcome<u64> {
    let error = Error::new("ERR a lease is a whole number of milliseconds, from 1 to 31622400000 (a year)");
    Ok(args.integer_in(index, 1..=MAX_LEASE_MS, error)? as u64)
}

fn parse_wait_ms(args: Args, index: usize) -> Outcome<u64> {
    if args.is(index, "forever") {
        return Ok(u64::MAX);
    }
    let error = Error::new("ERR a wait is a whole number of milliseconds, 0 or more, or FOREVER");
    Ok(args.integer_in(index, 0..=i64::MAX, error)? as u64)
}

/// `LOCK.ACQUIRE key owner LEASE ms [WAIT ms | FOREVER] [FENCED] [NOTIFY [HEARTBEAT ms]]`
fn acquire(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let (key, owner) = (args[1], args[2]);
    let (mut lease, mut wait, mut heartbeat_ms) = (None, None, None);
    let (mut fenced, mut notify) = (false, false);
    let first_option = 3;
    let mut at = first_option;
    while at < args.len() {
        let has_value = at + 1 < args.len();
        match () {
            () if has_value && lease.is_none() && args.is(at, "lease") => {
                at += 1;
                lease = Some(parse_lease_ms(args, at)?);
            }
            () if has_value && wait.is_none() && args.is(at, "wait") => {
                at += 1;
                wait = Some(parse_wait_ms(args, at)?);
            }
            () if has_value && heartbeat_ms.is_none() && args.is(at, "heartbeat") => {
                at += 1;
                let error =
                    Error::new("ERR a heartbeat is a whole number of milliseconds, from 2000 to a year");
                heartbeat_ms = Some(args.integer_in(at, MIN_HEARTBEAT_MS..=MAX_LEASE_MS, error)? as u64);
            }
            () if args.is(at, "fenced") => fenced = true,
            () if args.is(at, "notify") => notify = true,
            () => return Err(USAGE),
        }
        at += 1;
    }
    let options = AcquireOptions {
        lease_ms: lease.ok_or(USAGE)?,
        wait_ms: wait.unwrap_or(0),
        heartbeat_ms,
        fenced,
        notify,
    };
    if key.is_empty() || owner.is_empty() {
        return Err(Error::new("ERR a lock's key and owner cannot be empty"));
    } else if owner == layout::MODE_FIELD {
        return Err(Error::new(
            "ERR a lock's owner cannot be 'mode', the field that marks a read-write lock",
        ));
    } else if notify {
        require_resp3(engine)?;
    } else if heartbeat_ms.is_some() {
        return Err(Error::new("ERR HEARTBEAT needs NOTIFY: a blocked connection cannot repeat its request"));
    }
    engine.acquire(key, owner, options, reply)
}

/// `LOCK.RELEASE key owner [AFTER ms]`
fn release(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let was_held = match args.len() {
        3 => engine.release(args[1], args[2])?,
        // The delay becomes the lock's remaining lease, so it has the same limits as a lease.
        5 if args.is(3, "after") => engine.release_after(args[1], args[2], parse_lease_ms(args, 4)?)?,
        _ => return Err(Error::new("ERR syntax error, expected LOCK.RELEASE key owner [AFTER ms]")),
    };
    reply.flag(was_held)
}

fn require_resp3(engine: &mut Engine) -> Outcome {
    match engine.session().out.protocol {
        Protocol::Resp2 => Err(Error::new("ERR NOTIFY needs RESP3: send HELLO 3 first")),
        Protocol::Resp3 => Ok(()),
    }
}

/// `LOCK.RENEW ms key owner [key owner ...] [NOTIFY]`
fn renew(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    // Without `NOTIFY`, the command's name, `ms` and the pairs make an even number of arguments.
    let notify = !args.len().is_multiple_of(2);
    if notify && !args.is(args.len() - 1, "notify") {
        return Err(Error::arity("lock.renew"));
    } else if notify {
        require_resp3(engine)?;
    }
    let (lease_ms, holds) = (parse_lease_ms(args, 1)?, args[2..].chunks_exact(2));
    // Every lock is renewed before the reply begins, so that no push message is written inside the reply.
    let renew_one = |hold: &[&[u8]]| {
        let (key, owner) = (hold[0], hold[1]);
        let held = engine.renew(key, owner, lease_ms);
        if held && notify {
            // The client will be sent a RESP3 push message if it loses the lock.
            engine.register_for_loss_push(engine.current.db, key, owner, engine.current.session);
        }
        held
    };
    let results: SmallVec<[bool; 16]> = holds.map(renew_one).collect();
    reply.array(results.len())?;
    results.into_iter().try_for_each(|held| reply.flag(held))
}

/// `LOCK.LIST cursor [MATCH pattern] [COUNT count]`
fn list(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let first_option = 2;
    // `Target::Other` allows only the options `MATCH` and `COUNT`.
    let scan = Scan::starting_at(args[1])?.with_options(args, first_option, Target::Other)?;
    let page = scan.page(engine.key_count());
    let locks = engine
        .live_keys(page.clone())
        .filter(|(key, entry)| scan.matches(key) && entry.class() != Class::Data);
    // A scan runs from the last position to the first, so the next page ends where this one starts.
    let next_cursor = page.start;
    scan.reply(reply, next_cursor, &locks.map(|(key, _)| key).collect::<Vec<_>>())
}
