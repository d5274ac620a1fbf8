//! The global functions that differ from Lua's own.

use super::{meter_callback, wide_integers};
use crate::engine::lua::globals;
use crate::engine::lua::vm::{Lua, NativeResult, Return, Value, native};
use crate::resp::number;

pub(super) fn install(lua: Lua) {
    let change = native(|lua| globals::writable_argument(lua).map(|()| Return::Original));
    lua.define(&[
        ("collectgarbage", native(collectgarbage)),
        ("loadstring", native(loadstring)),
        ("pcall", native(pcall)),
        ("rawset", change),
        ("setmetatable", change),
        ("tonumber", native(tonumber)),
        ("tostring", native(tostring)),
        ("unpack", native(unpack)),
        ("xpcall", native(xpcall)),
    ]);
}

/// The collector's settings are shared, so the options that would change them do nothing.
fn collectgarbage(lua: Lua) -> NativeResult {
    match lua.optional(1, Lua::bytes_argument)?.unwrap_or(b"collect") {
        option @ (b"collect" | b"step") => {
            lua.collect_within_script();
            lua.check_limits()?;
            if option == b"step" { lua.return_boolean(true) } else { lua.return_number(0.0) }
        }
        b"count" => lua.return_number(lua.shared.heap.used() as f64 / 1024.0),
        b"stop" | b"restart" => lua.return_number(0.0),
        b"setpause" | b"setstepmul" => lua.return_number(200.0),
        option => Err(lua.invalid_option(1, option)),
    }
}

fn loadstring(lua: Lua) -> NativeResult {
    let source = lua.bytes_argument(1)?;
    let name = lua.optional(2, Lua::bytes_argument)?.unwrap_or(source);
    lua.count_bytes(name.len())?;
    if lua.compile(source, name).is_ok() {
        return Ok(Return::Values(1));
    }
    lua.push_nil();
    lua.insert(-2);
    Ok(Return::Values(2))
}

/// Gives a command's error as its text, as scripts from before Redis 7 expect.
fn pcall(lua: Lua) -> NativeResult {
    lua.require(lua.top() > 0, 1, "value expected")?;
    lua.push_boolean(true);
    lua.insert(1);
    if lua.call_for_all_results(lua.top() - 2).is_err() {
        lua.count_work(1)?;
        lua.push_boolean(false);
        lua.replace(1);
        if lua.value(2) == Value::Table && matches!(lua.field(2, "err"), Value::String | Value::Number(_)) {
            lua.replace(2);
        }
    }
    Ok(Return::Values(lua.top()))
}

/// Keeps the handler from running once the script is stopped, since it would run with the hook off.
fn xpcall(lua: Lua) -> NativeResult {
    if lua.value(2) == Value::Function {
        meter_callback(lua, 2);
    }
    Ok(Return::Original)
}

/// Parses plain integers here. Most arguments are such, and Lua's own function calls `strtod` twice.
fn tonumber(lua: Lua) -> NativeResult {
    if lua.top() == 1
        && lua.value(1) == Value::String
        && let Some(integer) = lua.with_string(1, number::parse_integer)
    {
        return lua.return_number(integer as f64);
    } else if wide_integers::ARE_NEEDED
        && let Some(number) = wide_integers::number_in_base(lua)
    {
        return lua.return_number(number);
    }
    Ok(Return::Original)
}

/// Prints integers here, which is much quicker than the `sprintf` in Lua's own function.
fn tostring(lua: Lua) -> NativeResult {
    match lua.value(1) {
        Value::Number(value) if (1.0..1e14).contains(&value.abs()) && value == value as i64 as f64 => {
            lua.return_bytes(&number::format_integer(value as i64))
        }
        _ => Ok(Return::Original),
    }
}

/// Replaces Lua's own, in which the size of the range can overflow.
fn unpack(lua: Lua) -> NativeResult {
    lua.table_argument(1)?;
    let first = lua.optional(2, Lua::int_argument)?.unwrap_or(1);
    let last = lua.optional(3, Lua::int_argument)?.unwrap_or_else(|| lua.length(1));
    let count = (i64::from(last) - i64::from(first) + 1).clamp(0, i32::MAX.into()) as i32;
    if !lua.make_room(count) {
        return Err(lua.fail("too many results to unpack"));
    }
    (first..=last).for_each(|position| lua.get_at(1, position));
    Ok(Return::Values(count))
}
