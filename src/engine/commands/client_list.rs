//! `CLIENT LIST` and `CLIENT KILL`, which select connections by filters, and describe or close them. The
//! engine calls a connection a *session*, and a session's `serial` is the ID that clients see.

use super::{client_tracking, parse};
use crate::engine::{Engine, Session, SessionId};
use crate::resp::{Args, Error, Outcome, Reply};

#[derive(Clone, Copy)]
enum ClientType {
    Normal,
    PubSub,
    /// `master` or `replica`. No session has these types, because the server does not replicate.
    Replication,
}

impl ClientType {
    fn parse(args: Args, index: usize) -> Outcome<ClientType> {
        let names = [
            ("normal", ClientType::Normal),
            ("pubsub", ClientType::PubSub),
            ("master", ClientType::Replication),
            ("replica", ClientType::Replication),
            ("slave", ClientType::Replication),
        ];
        parse::choice(args, index, &names)
            .ok_or_else(|| Error::quoting("ERR Unknown client type '", args[index], "'"))
    }

    fn matches(self, session: &Session) -> bool {
        match self {
            ClientType::Normal => !session.is_subscribed(),
            ClientType::PubSub => session.is_subscribed(),
            ClientType::Replication => false,
        }
    }
}

/// The sessions for which `wanted` is true, oldest first.
fn sessions_where(engine: &Engine, wanted: impl Fn(&Session) -> bool) -> Vec<SessionId> {
    let mut ids: Vec<_> =
        engine.sessions.iter().filter(|session| wanted(session)).map(|session| session.id).collect();
    ids.sort_unstable();
    ids
}

/// `CLIENT LIST [TYPE type | ID id...]`
pub(super) fn list(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let ids = match args.len() {
        2 => sessions_where(engine, |_| true),
        4 if args.is(2, "type") => {
            let client_type = ClientType::parse(args, 3)?;
            sessions_where(engine, |session| client_type.matches(session))
        }
        4.. if args.is(2, "id") => {
            let client_ids =
                (3..args.len()).map(|at| args.integer(at).map_err(|_| Error::new("ERR Invalid client ID")));
            let client_ids = client_ids.collect::<Outcome<Vec<_>>>()?;
            client_ids
                .into_iter()
                .filter_map(|serial| Some(engine.sessions.find_by_serial(serial)?.id))
                .collect()
        }
        _ => return Err(Error::SYNTAX),
    };
    describe(engine, &ids, reply)
}

/// Replies with one line of `CLIENT LIST` for each of these sessions.
pub(super) fn describe(engine: &Engine, ids: &[SessionId], reply: &mut dyn Reply) -> Outcome {
    let lines: String = ids.iter().map(|&id| description(&engine.sessions[id], engine.now.ms())).collect();
    reply.verbatim(*b"txt", lines.as_bytes())
}

/// One line of `CLIENT LIST`. It has every field that clients parse. The fields about Redis's internal
/// buffers are always 0.
fn description(session: &Session, now_ms: u64) -> String {
    let tracking = session.tracking.as_ref();
    let flags = [
        ('O', session.monitor),
        ('P', session.is_subscribed()),
        ('x', session.transaction.is_some()),
        ('b', session.is_blocked() || session.paused),
        ('t', tracking.is_some()),
        ('R', tracking.is_some_and(|options| options.redirect_broken)),
        ('B', tracking.is_some_and(|options| options.broadcast)),
        ('d', session.watch_broken),
    ];
    let flags: String = flags.into_iter().filter_map(|(letter, set)| set.then_some(letter)).collect();
    let [channels, patterns, shard_channels] = session.subscriptions.each_ref().map(|names| names.len());
    let [library, version] =
        [&session.library.name, &session.library.version].map(|text| String::from_utf8_lossy(text));
    format!(
        "id={id} addr={remote} laddr={local} fd={slot} name={name} age={age} idle={idle} flags={flags} db={db} \
         sub={channels} psub={patterns} ssub={shard_channels} multi={queued} watch={watched} qbuf=0 qbuf-free=0 \
         argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={unsent} tot-mem={unsent} events=r cmd={command} \
         user=default redir={redirect} resp={protocol} lib-name={library} lib-ver={version}\n",
        id = session.id.serial,
        remote = session.peer.remote,
        local = session.peer.local,
        // The session's index in the engine's table stands in for a file descriptor.
        slot = session.id.slot,
        name = String::from_utf8_lossy(&session.name),
        age = now_ms.saturating_sub(session.opened_ms) / 1000,
        idle = now_ms.saturating_sub(session.active_ms) / 1000,
        flags = if flags.is_empty() { "N" } else { &flags },
        db = session.db,
        queued = session.transaction.as_ref().map_or(-1, |transaction| transaction.queued.len() as i64),
        watched = session.watched.len(),
        unsent = session.out.bytes.len(),
        command = session.last_command.map_or("NULL", |command| command.name),
        redirect = client_tracking::redirect_of(session),
        protocol = session.out.protocol.version(),
    )
}

/// `CLIENT KILL address`, `CLIENT KILL filter value...`
pub(super) fn kill(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let own_id = engine.current.session;
    let is_address_form = args.len() == 3;
    let victims = if is_address_form {
        sessions_where(engine, |session| session.peer.remote.as_bytes() == args[2])
    } else {
        sessions_matching_filters(engine, args)?
    };
    for &id in &victims {
        engine.end_session(id);
        // The caller still gets its reply. The unsent output of the other sessions is discarded.
        if id != own_id {
            engine.sessions[id].abort();
        }
    }
    match victims.len() {
        0 if is_address_form => Err(Error::new("ERR No such client")),
        _ if is_address_form => reply.ok(),
        killed => reply.count(killed),
    }
}

/// Parses the `filter value...` arguments of `CLIENT KILL`, and returns the sessions that match them all.
fn sessions_matching_filters(engine: &Engine, args: Args) -> Outcome<Vec<SessionId>> {
    let (mut serial, mut client_type, mut remote, mut local, mut latest_opened_ms) =
        (None, None, None, None, u64::MAX);
    let mut skip_me = true;
    for at in (2..args.len()).step_by(2) {
        let value = *args.get(at + 1).ok_or(Error::SYNTAX)?;
        if args.is(at, "id") {
            serial = Some(args.integer_in(
                at + 1,
                1..=i64::MAX,
                Error::new("ERR client-id should be greater than 0"),
            )?);
        } else if args.is(at, "maxage") {
            let seconds = args
                .integer(at + 1)
                .map_err(|_| Error::new("ERR maxage is not an integer or out of range"))?;
            let seconds = u64::try_from(seconds).ok().filter(|&seconds| seconds > 0);
            let seconds = seconds.ok_or(Error::new("ERR maxage should be greater than 0"))?;
            // `MAXAGE` selects the sessions that are at least this old.
            latest_opened_ms = engine.now.ms().saturating_sub(seconds.saturating_mul(1000));
        } else if args.is(at, "type") {
            client_type = Some(ClientType::parse(args, at + 1)?);
        } else if args.is(at, "addr") {
            remote = Some(value);
        } else if args.is(at, "laddr") {
            local = Some(value);
        } else if args.is(at, "user") {
            // Every connection belongs to the default user.
            if value != b"default" {
                return Err(Error::quoting("ERR No such user '", value, "'"));
            }
        } else if args.is(at, "skipme") && (args.is(at + 1, "yes") || args.is(at + 1, "no")) {
            skip_me = args.is(at + 1, "yes");
        } else {
            return Err(Error::SYNTAX);
        }
    }
    Ok(sessions_where(engine, |session| {
        serial.is_none_or(|serial| serial == session.id.serial)
            && client_type.is_none_or(|client_type| client_type.matches(session))
            && remote.is_none_or(|remote| remote == session.peer.remote.as_bytes())
            && local.is_none_or(|local| local == session.peer.local.as_bytes())
            && session.opened_ms <= latest_opened_ms
            && !(skip_me && session.id == engine.current.session)
    }))
}
