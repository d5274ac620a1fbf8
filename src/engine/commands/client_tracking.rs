//! The `CLIENT` subcommands that configure client-side caching. A client that turns *tracking* on is sent an
//! invalidation message when a key that it has read changes. In `BCAST` mode, it is sent a message for every
//! change to a key that starts with a prefix that it has given. `engine::tracking` sends the messages.

use crate::engine::store::Blob;
use crate::engine::tracking::TrackingOptions;
use crate::engine::{Engine, Session};
use crate::resp::{Args, Error, Outcome, Reply};

/// The total length of a client's prefixes is limited, because every write is compared with each prefix, and
/// each new prefix with all the others.
const MAX_PREFIX_BYTES: usize = 16 << 10;
/// A shorter prefix counts as this long, so that the number of prefixes is limited too.
const MIN_COUNTED_PREFIX_BYTES: usize = 16;

/// `CLIENT TRACKING ON | OFF [REDIRECT id] [PREFIX prefix]... [BCAST] [OPTIN] [OPTOUT] [NOLOOP]`
pub(super) fn tracking(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let mut options = parse_options(engine, args)?;
    if args.is(2, "off") {
        engine.tracking.stop(&mut engine.sessions[engine.current.session]);
        return reply.ok();
    } else if !args.is(2, "on") {
        return Err(Error::SYNTAX);
    }
    let old = engine.session().tracking.as_ref();
    let prefixes = options.prefixes.iter().chain(old.iter().flat_map(|old| &old.prefixes));
    if prefixes.map(|prefix| prefix.len().max(MIN_COUNTED_PREFIX_BYTES)).sum::<usize>() > MAX_PREFIX_BYTES {
        return Err(Error::new("ERR this connection's tracking prefixes are at the limit of 16 KiB"));
    }
    check_compatible(&options, old)?;
    if options.broadcast && options.prefixes.is_empty() {
        // The empty prefix matches every key.
        options.prefixes.push(Blob::default());
    }
    options.prefixes.extend(old.into_iter().flat_map(|old| old.prefixes.clone()));
    options.prefixes.sort_by(|a, b| a.cmp(b));
    options.prefixes.dedup();
    engine.tracking.start(&mut engine.sessions[engine.current.session], options);
    reply.ok()
}

fn parse_options(engine: &mut Engine, args: Args) -> Outcome<TrackingOptions> {
    let (mut options, mut at) = (TrackingOptions::default(), 3);
    while at < args.len() {
        match args.get(at + 1) {
            Some(_) if args.is(at, "redirect") => {
                at += 1;
                if options.redirect.is_some() {
                    return Err(Error::new("ERR A client can only redirect to a single other client"));
                }
                // A session's serial number is its `CLIENT ID`.
                let target = engine.sessions.find_by_serial(args.integer(at)?);
                let target =
                    target.ok_or(Error::new("ERR The client ID you want redirect to does not exist"))?;
                options.redirect = Some(target.id.serial);
            }
            Some(&prefix) if args.is(at, "prefix") => {
                at += 1;
                options.prefixes.push(prefix.into());
            }
            _ if args.is(at, "bcast") => options.broadcast = true,
            _ if args.is(at, "optin") => options.opt_in = true,
            _ if args.is(at, "optout") => options.opt_out = true,
            _ if args.is(at, "noloop") => options.no_loop = true,
            _ => return Err(Error::SYNTAX),
        }
        at += 1;
    }
    Ok(options)
}

/// Checks that the `new` options agree with each other, and with the `old` ones if tracking is already on.
fn check_compatible(new: &TrackingOptions, old: Option<&TrackingOptions>) -> Outcome {
    const SWITCH_ERROR_ENDING: &str =
        "before disabling tracking for this client, and then re-enabling it with a different mode.";
    if !new.broadcast && !new.prefixes.is_empty() {
        return Err(Error::new("ERR PREFIX option requires BCAST mode to be enabled"));
    } else if old.is_some_and(|old| old.broadcast != new.broadcast) {
        return Err(format!("ERR You can't switch BCAST mode on/off {SWITCH_ERROR_ENDING}").into());
    } else if new.broadcast && (new.opt_in || new.opt_out) {
        return Err(Error::new("ERR OPTIN and OPTOUT are not compatible with BCAST"));
    } else if new.opt_in && new.opt_out {
        return Err(Error::new("ERR You can't specify both OPTIN mode and OPTOUT mode"));
    } else if old.is_some_and(|old| (old.opt_in && new.opt_out) || (old.opt_out && new.opt_in)) {
        return Err(format!("ERR You can't switch OPTIN/OPTOUT mode {SWITCH_ERROR_ENDING}").into());
    }
    for (index, prefix) in new.prefixes.iter().enumerate() {
        let existing = old.iter().flat_map(|old| &old.prefixes).map(|other| (other, "an existing"));
        let mut others =
            existing.chain(new.prefixes[index + 1..].iter().map(|other| (other, "another provided")));
        if let Some((other, which)) =
            others.find(|(other, _)| other.starts_with(prefix) || prefix.starts_with(other))
        {
            let (prefix, other) = (String::from_utf8_lossy(prefix), String::from_utf8_lossy(other));
            let rule = "Prefixes for a single client must not overlap.";
            return Err(
                format!("ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. {rule}").into()
            );
        }
    }
    Ok(())
}

/// `CLIENT CACHING YES | NO`
pub(super) fn caching(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let options = engine.session().tracking.as_mut().ok_or(Error::new(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    let (word, mode, in_mode) = if args.is(2, "yes") {
        ("YES", "OPTIN", options.opt_in)
    } else if args.is(2, "no") {
        ("NO", "OPTOUT", options.opt_out)
    } else {
        return Err(Error::SYNTAX);
    };
    if !in_mode {
        return Err(format!(
            "ERR CLIENT CACHING {word} is only valid when tracking is enabled in {mode} mode."
        )
        .into());
    }
    // The mode already says whether the override means "yes" or "no", so the word need not be stored.
    options.has_caching_override = true;
    reply.ok()
}

/// The id of the client to which this session's invalidations are redirected. Returns 0 if they are not
/// redirected, and -1 if tracking is off.
pub(super) fn redirect_of(session: &Session) -> i64 {
    session.tracking.as_ref().map_or(-1, |options| options.redirect.unwrap_or(0))
}

/// `CLIENT GETREDIR`
pub(super) fn getredir(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    reply.integer(redirect_of(engine.session()))
}

/// `CLIENT TRACKINGINFO`
pub(super) fn trackinginfo(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    let (session, off) = (&*engine.session(), TrackingOptions::default());
    let options = session.tracking.as_ref().unwrap_or(&off);
    let flags = [
        (if session.tracking.is_some() { "on" } else { "off" }, true),
        ("bcast", options.broadcast),
        ("optin", options.opt_in),
        ("caching-yes", options.opt_in && options.has_caching_override),
        ("optout", options.opt_out),
        ("caching-no", options.opt_out && options.has_caching_override),
        ("noloop", options.no_loop),
        ("broken_redirect", options.redirect_broken),
    ];
    let flags: Vec<_> = flags.into_iter().filter_map(|(name, set)| set.then_some(name)).collect();
    reply.map(3)?;
    reply.text("flags")?;
    reply.set(flags.len())?;
    flags.into_iter().try_for_each(|name| reply.text(name))?;
    reply.text("redirect")?;
    reply.integer(redirect_of(session))?;
    reply.text("prefixes")?;
    reply.bulks(options.prefixes.iter())
}
