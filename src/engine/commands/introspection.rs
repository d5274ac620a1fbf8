//! `COMMAND` and its subcommands, which describe the server's commands to clients.

use super::{Command, Keys, flag, help, row};
use crate::engine::{Engine, glob};
use crate::resp::{Args, Error, Outcome, Reply};

/// Each row gives a command's name, arity, flags, key positions and handler. See [`Command`].
pub(super) const COMMANDS: &[Command] =
    &[Command { subcommands: SUBCOMMANDS, ..row("command", -1, 0, Keys::None, info) }];

const SUBCOMMANDS: &[Command] = &[
    row("command|count", 2, 0, Keys::None, |engine, _, reply| reply.count(engine.commands.iter().count())),
    row("command|getkeys", -3, 0, Keys::None, getkeys),
    row("command|help", 2, 0, Keys::None, help),
    row("command|info", -2, 0, Keys::None, info),
    row("command|list", -2, 0, Keys::None, list),
];

/// The flags that `COMMAND INFO` shows, with Redis's names for them.
const FLAG_NAMES: &[(u32, &str)] = &[
    (flag::WRITE, "write"),
    (flag::READ, "readonly"),
    (flag::DENY_OOM, "denyoom"),
    (flag::ADMIN, "admin"),
    (flag::PUBSUB, "pubsub"),
    (flag::NO_SCRIPT, "noscript"),
    (flag::BLOCKING, "blocking"),
    (flag::FAST, "fast"),
    (flag::NO_AUTH, "no_auth"),
    (flag::NO_MULTI, "no_multi"),
];

/// Every command and subcommand, with the ACL category of its group of related commands, such as `hash`.
/// The category is empty if the group has none.
fn every_command(engine: &Engine) -> impl Iterator<Item = (&'static str, &'static Command)> {
    engine.commands.iter().flat_map(|(group_category, command)| {
        [command].into_iter().chain(command.subcommands).map(move |command| (group_category, command))
    })
}

/// A command's ACL categories: its group's category, and the categories that its flags imply.
fn categories(group_category: &'static str, command: &Command) -> Vec<&'static str> {
    let categories = [
        (group_category, !group_category.is_empty()),
        ("read", command.has(flag::READ) && !command.has(flag::SCRIPT)),
        ("write", command.has(flag::WRITE)),
        ("admin", command.has(flag::ADMIN)),
        (if command.has(flag::FAST) { "fast" } else { "slow" }, true),
        ("blocking", command.has(flag::BLOCKING)),
        ("dangerous", command.has(flag::ADMIN)),
    ];
    categories.into_iter().filter_map(|(name, applies)| applies.then_some(name)).collect()
}

/// `COMMAND`, `COMMAND INFO [name...]`
fn info(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    if args.len() <= 2 {
        reply.array(engine.commands.iter().count())?;
        return engine
            .commands
            .iter()
            .try_for_each(|(group_category, command)| describe(group_category, command, reply));
    }
    reply.array(args.len() - 2)?;
    (2..args.len()).try_for_each(|at| {
        match every_command(engine).find(|(_, command)| args.is(at, command.name)) {
            Some((group_category, command)) => describe(group_category, command, reply),
            None => reply.null(),
        }
    })
}

/// Writes the ten-element description of a command that `COMMAND INFO` returns.
fn describe(group_category: &'static str, command: &Command, reply: &mut dyn Reply) -> Outcome {
    reply.array(10)?;
    reply.text(command.name)?;
    reply.integer(command.arity.into())?;
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| command.has(*flag)).map(|(_, name)| *name);
    let flags: Vec<_> = flags.chain(command.keys.are_movable().then_some("movablekeys")).collect();
    reply.set(flags.len())?;
    flags.into_iter().try_for_each(|name| reply.status(name.as_bytes()))?;
    command.keys.fixed_positions().into_iter().try_for_each(|position| reply.integer(position))?;
    let categories = categories(group_category, command);
    reply.set(categories.len())?;
    categories.into_iter().try_for_each(|name| reply.status(format!("@{name}").as_bytes()))?;
    // The command's tips and key specifications are always empty.
    reply.set(0)?;
    reply.set(0)?;
    reply.array(command.subcommands.len())?;
    command.subcommands.iter().try_for_each(|subcommand| describe(group_category, subcommand, reply))
}

/// `COMMAND LIST [FILTERBY MODULE name | ACLCAT category | PATTERN pattern]`
fn list(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let filtered = args.len() == 5
        && args.is(2, "filterby")
        && ["module", "aclcat", "pattern"].iter().any(|by| args.is(3, by));
    if args.len() > 2 && !filtered {
        return Err(Error::SYNTAX);
    }
    // This server has no modules, so the filter `MODULE` matches no command.
    let wanted = |&(group_category, command): &(&'static str, &Command)| {
        !filtered
            || (args.is(3, "aclcat")
                && categories(group_category, command).iter().any(|name| args.is(4, name)))
            || (args.is(3, "pattern")
                && glob::matches(&args[4].to_ascii_lowercase(), command.name.as_bytes()))
    };
    reply.bulks(
        every_command(engine).filter(wanted).map(|(_, command)| command.name).collect::<Vec<_>>().into_iter(),
    )
}

/// `COMMAND GETKEYS command [argument...]`
fn getkeys(engine: &mut Engine, args: Args, reply: &mut dyn Reply) -> Outcome {
    let request = Args(&args[2..]);
    let command = engine.commands.get(request).ok_or(Error::new("ERR Invalid command specified"))?;
    // The key positions of a pub/sub command, such as `SPUBLISH`, hold channels and not keys.
    if matches!(command.keys, Keys::None) || command.has(flag::PUBSUB) {
        return Err(Error::new("ERR The command has no key arguments"));
    } else if !command.accepts(request.len()) {
        return Err(Error::new("ERR Invalid number of arguments specified for command"));
    }
    let keys: Vec<_> = command.keys(request).collect();
    // Only a script may be called with no keys.
    if keys.is_empty() && !command.has(flag::SCRIPT) {
        return Err(Error::new("ERR Invalid arguments specified for command"));
    }
    reply.bulks(keys.into_iter())
}
