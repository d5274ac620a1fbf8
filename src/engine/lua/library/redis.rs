//! The `redis` library: `redis.call` and the other functions and constants that Redis gives scripts.

use crate::engine::REDIS_VERSION;
use crate::engine::lua::cache::digest;
use crate::engine::lua::helpers::truncate;
use crate::engine::lua::sink::{Sink, push_command_error, push_error};
use crate::engine::lua::vm::{Index, Inputs, Lua, NativeResult, Raised, Return, Value, native};
use crate::resp::{Args, Error, Outcome, Protocol, number};

/// A script's limits are checked after a certain amount of work. Each command counts as this many units of
/// work, in addition to those for its arguments and its reply.
const COMMAND_WORK: usize = 256;

/// Fills in the `redis` table, which is on top of the stack. `native` makes a Rust function callable from
/// Lua. `breakpoint`, `debug` and `replicate_commands` do nothing, and exist so that scripts may call them.
pub(super) fn install(lua: Lua) {
    lua.set_functions(&[
        ("call", native(|lua| call(lua, OnError::Raise))),
        ("pcall", native(|lua| call(lua, OnError::Return))),
        ("acl_check_cmd", native(acl_check_cmd)),
        ("breakpoint", native(|lua| lua.return_boolean(false))),
        ("debug", native(|_| Ok(Return::Values(0)))),
        ("error_reply", native(error_reply)),
        ("log", native(log)),
        ("replicate_commands", native(|lua| lua.return_boolean(true))),
        ("set_repl", native(set_repl)),
        ("setresp", native(setresp)),
        ("sha1hex", native(sha1hex)),
        ("status_reply", native(status_reply)),
    ]);
    // The version as a number has one byte for each part, so that 1.2.3 would be 0x010203.
    let version = REDIS_VERSION.split('.').fold(0, |sum, part| sum << 8 | part.parse::<u32>().unwrap_or(0));
    lua.set_text_field("REDIS_VERSION", REDIS_VERSION);
    for (name, value) in [
        ("REDIS_VERSION_NUM", version),
        ("LOG_DEBUG", 0),
        ("LOG_VERBOSE", 1),
        ("LOG_NOTICE", 2),
        ("LOG_WARNING", 3),
        ("REPL_NONE", 0),
        ("REPL_AOF", 1),
        ("REPL_REPLICA", 2),
        ("REPL_SLAVE", 2),
        ("REPL_ALL", 3),
    ] {
        lua.push_number(value.into());
        lua.set_field(-2, name);
    }
}

/// Pushes the table `{err = text}` as the error that the native function will raise.
#[cold]
fn fail_with_error_table(lua: Lua, text: &str) -> Raised {
    push_error(lua, text.as_bytes());
    Raised::OnStack
}

/// Converts the Lua function's arguments to a Redis command, and passes the command to `run`. Strings are
/// borrowed from Lua's stack or from the script's `inputs`, and numbers are formatted.
#[inline]
fn with_command<T>(lua: Lua, inputs: Inputs, run: impl FnOnce(Args) -> T) -> Outcome<T> {
    const MAX_INLINE_ARGS: usize = 8;
    let (mut inline, mut allocated);
    let args = match lua.top() as usize {
        0 => return Err(Error::new("ERR Please specify at least one argument for this redis lib call")),
        count @ ..=MAX_INLINE_ARGS => {
            inline = [&[][..]; MAX_INLINE_ARGS];
            &mut inline[..count]
        }
        count => {
            allocated = vec![&[][..]; count];
            &mut allocated[..]
        }
    };
    // `fill_with_strings` stops at a value that is not a string, and returns that value's position in `args`.
    let mut filled = lua.fill_with_strings(args, 0, inputs);
    while filled < args.len() {
        let index = filled as Index + 1;
        let Value::Number(number) = lua.value(index) else {
            return Err(Error::new("ERR Lua redis lib command arguments must be strings or integers"));
        };
        args[filled] = format_number_argument(lua, index, number);
        filled = lua.fill_with_strings(args, filled + 1, inputs);
    }
    let bytes = args.iter().fold(0, |sum: usize, arg| sum.saturating_add(arg.len()));
    // The arguments count as memory, because a script could pass one large string thousands of times, and the
    // command might copy it each time.
    lua.count_bytes(bytes)?;
    Ok(run(Args(args)))
}

/// Formats the number at `index` with all its digits, unlike Lua's own conversion. For the commonest numbers
/// the result is a constant string. Any other number is replaced on the stack by its string.
#[inline]
fn format_number_argument(lua: Lua<'_>, index: Index, number: f64) -> &[u8] {
    let integer = number as i64;
    lua.push_bytes(&match (integer as f64 == number).then_some(integer) {
        Some(-1) => return b"-1",
        Some(digit @ 0..=9) => return &b"0123456789"[digit as usize..][..1],
        _ if number.is_nan() && number.is_sign_negative() => return b"-nan",
        _ => number::format_double(number),
    });
    lua.replace(index);
    lua.to_bytes(index).unwrap_or_default()
}

/// What happens to the error of a command that fails.
#[derive(Clone, Copy)]
enum OnError {
    Raise,
    Return,
}

/// `redis.call` and `redis.pcall`.
#[inline]
fn call(lua: Lua, on_error: OnError) -> NativeResult {
    // The *host*, which is the engine, runs the command. The sink turns the reply into a value on Lua's
    // stack, and sets `failed` if that reply is an error.
    let mut sink = Sink::new(lua);
    let outcome = lua.with_inputs(|inputs| {
        with_command(lua, inputs, |args| lua.with_host(|host| host.call(args, &mut sink)))
    });
    lua.count_work(COMMAND_WORK)?;
    match outcome {
        // The outer result says whether the arguments were valid, and the inner result is the command's.
        Ok(Ok(())) if !sink.failed => return Ok(Return::Values(1)),
        Ok(Ok(())) => {}
        Ok(Err(error)) => push_command_error(lua, error.text()),
        Err(error) => push_error(lua, error.text()),
    }
    match on_error {
        OnError::Raise => Err(Raised::OnStack),
        OnError::Return => Ok(Return::Values(1)),
    }
}

/// `redis.acl_check_cmd`. The server has one user, who may run every command.
fn acl_check_cmd(lua: Lua) -> NativeResult {
    // Only `redis.call` is ever given references to the inputs.
    match with_command(lua, Inputs::default(), |args| lua.with_host(|host| host.has_command(args))) {
        Ok(true) => lua.return_boolean(true),
        Ok(false) => Err(fail_with_error_table(lua, "ERR Invalid command passed to redis.acl_check_cmd()")),
        Err(error) => {
            push_error(lua, error.text());
            Err(Raised::OnStack)
        }
    }
}

/// The error of a function that needs exactly one argument, a string.
const NOT_ONE_STRING: &[u8] = b"ERR wrong number or type of arguments";

fn error_reply(lua: Lua) -> NativeResult {
    match (lua.top(), lua.value(1)) {
        (1, Value::String) => {
            let text = lua.bytes_argument(1)?;
            lua.count_bytes(text.len())?;
            push_error(lua, text.strip_prefix(b"-").unwrap_or(text));
        }
        _ => push_error(lua, NOT_ONE_STRING),
    }
    Ok(Return::Values(1))
}

fn status_reply(lua: Lua) -> NativeResult {
    match (lua.top(), lua.value(1)) {
        (1, Value::String) => lua.wrap_in_table("ok"),
        _ => push_error(lua, NOT_ONE_STRING),
    }
    Ok(Return::Values(1))
}

fn sha1hex(lua: Lua) -> NativeResult {
    if lua.top() != 1 {
        return Err(fail_with_error_table(lua, "ERR wrong number of arguments"));
    }
    let bytes = lua.to_bytes(1).unwrap_or_default();
    lua.count_work(bytes.len())?;
    lua.return_bytes(&digest(bytes))
}

/// Reads a function's only argument as an integer, or fails with `usage`.
fn sole_integer_argument(lua: Lua, usage: &str) -> Result<i64, Raised> {
    if lua.top() == 1 {
        Ok(truncate(lua.to_number(1).unwrap_or_default()))
    } else {
        Err(fail_with_error_table(lua, usage))
    }
}

fn setresp(lua: Lua) -> NativeResult {
    lua.shared.protocol.set(
        match sole_integer_argument(lua, "ERR redis.setresp() requires one argument.")? {
            2 => Protocol::Resp2,
            3 => Protocol::Resp3,
            _ => return Err(fail_with_error_table(lua, "ERR RESP version must be 2 or 3.")),
        },
    );
    Ok(Return::Values(0))
}

/// `redis.set_repl`, which only checks its argument. There are no replicas, and the journal keeps every
/// write.
fn set_repl(lua: Lua) -> NativeResult {
    match sole_integer_argument(lua, "ERR redis.set_repl() requires one argument.")? {
        // These are the values from `REPL_NONE` to `REPL_ALL`.
        0..=3 => Ok(Return::Values(0)),
        _ => Err(fail_with_error_table(
            lua,
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        )),
    }
}

fn log(lua: Lua) -> NativeResult {
    /// Redis cuts a log message to this length.
    const MAX_BYTES: usize = 1024;
    if lua.top() < 2 {
        return Err(fail_with_error_table(lua, "ERR redis.log() requires two arguments or more."));
    }
    let level = lua
        .to_number(1)
        .ok_or_else(|| fail_with_error_table(lua, "ERR First argument must be a number (log level)."))?;
    let words = (2..=lua.top()).filter_map(|index| lua.to_bytes(index));
    let line: Vec<u8> =
        words.flat_map(|word| b" ".iter().chain(word)).skip(1).take(MAX_BYTES).copied().collect();
    let line = String::from_utf8_lossy(&line);
    match truncate(level) {
        // These are the levels from `LOG_DEBUG` to `LOG_WARNING`.
        0 => tracing::trace!(script = ?line),
        1 => tracing::debug!(script = ?line),
        2 => tracing::info!(script = ?line),
        3 => tracing::warn!(script = ?line),
        _ => return Err(fail_with_error_table(lua, "ERR Invalid log level.")),
    }
    Ok(Return::Values(0))
}
