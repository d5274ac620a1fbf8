//! `CONFIG`, for the Redis parameters that apply to this server or that clients and exporters ask for. Only a
//! few can be changed.

use super::flag::{ADMIN, NO_SCRIPT};
use super::{Command, Keys, help, row};
use crate::engine::notify::NotificationFlags;
use crate::engine::store::DATABASES;
use crate::engine::{Engine, glob};
use crate::resp::{Args, Error, MAX_BUFFERED_BYTES, MAX_BULK_BYTES, Outcome, Reply, memory_size};

pub(super) const SUBCOMMANDS: &[Command] = &[
    row("config|get", -3, ADMIN | NO_SCRIPT, Keys::None, get),
    row("config|help", 2, 0, Keys::None, help),
    row("config|resetstat", 2, ADMIN | NO_SCRIPT, Keys::None, resetstat),
    row("config|set", -4, ADMIN | NO_SCRIPT, Keys::None, set),
];

/// Applies a new value, or returns the reason why the value is invalid.
type Setter = fn(&mut Engine, &str) -> Result<(), &'static str>;

struct Parameter {
    name: &'static str,
    get: fn(&Engine) -> String,
    /// A parameter without a setter can be set only to its present value.
    set: Option<Setter>,
}

/// One parameter of a `CONFIG SET` request, with its old value in case the change must be undone.
struct Change {
    parameter: &'static Parameter,
    new: String,
    old: String,
}

const fn read_only(name: &'static str, get: fn(&Engine) -> String) -> Parameter {
    Parameter { name, get, set: None }
}

const PARAMETERS: &[Parameter] = &[
    read_only("appendfsync", |engine| {
        if engine.config.background_sync { "everysec" } else { "always" }.into()
    }),
    read_only("appendonly", |engine| if engine.is_durable() { "yes" } else { "no" }.into()),
    read_only("client-query-buffer-limit", |_| MAX_BUFFERED_BYTES.to_string()),
    read_only("databases", |_| DATABASES.to_string()),
    Parameter {
        name: "maxclients",
        get: |engine| engine.config.max_clients.to_string(),
        set: Some(set_max_clients),
    },
    Parameter {
        name: "maxmemory",
        get: |engine| engine.config.max_memory_bytes.to_string(),
        set: Some(set_max_memory),
    },
    read_only("maxmemory-policy", |_| "noeviction".into()),
    Parameter {
        name: "notify-keyspace-events",
        get: |engine| engine.notifications.letters(),
        set: Some(set_keyspace_events),
    },
    read_only("port", |engine| engine.config.port.to_string()),
    read_only("proto-max-bulk-len", |_| MAX_BULK_BYTES.to_string()),
    read_only("replica-read-only", |_| "yes".into()),
    read_only("save", |_| String::new()),
    read_only("slowlog-log-slower-than", |_| "-1".into()),
    read_only("timeout", |_| "0".into()),
];

fn set_max_clients(engine: &mut Engine, value: &str) -> Result<(), &'static str> {
    let count: i64 = value.parse().map_err(|_| "argument couldn't be parsed into an integer")?;
    if !(1..=u32::MAX.into()).contains(&count) {
        return Err("argument must be between 1 and 4294967295 inclusive");
    }
    engine.config.max_clients = count as usize;
    Ok(())
}

fn set_max_memory(engine: &mut Engine, value: &str) -> Result<(), &'static str> {
    engine.config.max_memory_bytes = memory_size::parse(value).ok_or("argument must be a memory value")?;
    Ok(())
}

fn set_keyspace_events(engine: &mut Engine, value: &str) -> Result<(), &'static str> {
    let classes = NotificationFlags::parse(value.as_bytes())
        .ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")?;
    engine.set_notifications(classes);
    Ok(())
}

/// `CONFIG GET pattern...`
fn get(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let wanted = |name: &str| {
        args.rest(2).any(|pattern| glob::matches(&pattern.to_ascii_lowercase(), name.as_bytes()))
    };
    let found: Vec<_> = PARAMETERS.iter().filter(|parameter| wanted(parameter.name)).collect();
    reply.map(found.len())?;
    found.iter().try_for_each(|parameter| {
        // As in Redis, a name that was given without wildcards is returned in the client's letter case.
        let name = parameter.name.as_bytes();
        reply.bulk(args.rest(2).find(|asked| asked.eq_ignore_ascii_case(name)).unwrap_or(name))?;
        reply.text(&(parameter.get)(engine))
    })
}

/// `CONFIG SET name value...`. If any value is refused, the earlier changes are undone.
fn set(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let failed = |name, why: &str| {
        Error::quoting("ERR CONFIG SET failed (possibly related to argument '", name, &format!("') - {why}"))
    };
    let mut changes: Vec<Change> = Vec::new();
    for (name, value) in args.pairs(2) {
        let parameter =
            PARAMETERS.iter().find(|parameter| parameter.name.as_bytes().eq_ignore_ascii_case(name));
        let unknown =
            || Error::quoting("ERR Unknown option or number of arguments for CONFIG SET - '", name, "'");
        let parameter = parameter.ok_or_else(unknown)?;
        if changes.iter().any(|earlier| earlier.parameter.name == parameter.name) {
            return Err(failed(name, "duplicate parameter"));
        }
        changes.push(Change {
            parameter,
            new: String::from_utf8_lossy(value).into(),
            old: (parameter.get)(engine),
        });
    }
    for Change { parameter, new: value, old } in &changes {
        let applied = match parameter.set {
            Some(set) => set(engine, value),
            None if value.eq_ignore_ascii_case(old) => Ok(()),
            None => Err("can't set immutable config"),
        };
        if let Err(why) = applied {
            for Change { parameter, old, .. } in &changes {
                parameter.set.map(|set| set(engine, old));
            }
            return Err(failed(parameter.name.as_bytes(), why));
        }
    }
    reply.ok()
}

/// `CONFIG RESETSTAT`
fn resetstat(engine: &mut Engine, _: Args, reply: &mut dyn Reply) -> Outcome {
    (engine.counters, engine.store.counters, engine.locks.counters) = Default::default();
    reply.ok()
}
