//! The global functions that replace or wrap Lua's standard ones.
//!
//! A function that returns [`Return::CallOriginal`] leaves the rest of the work to the standard function.

use super::{wide_integers, wrap_with_limit_check};
use crate::engine::lua::globals;
use crate::engine::lua::vm::{Lua, NativeResult, Return, Value, native};
use crate::resp::number;

pub(super) fn install(lua: Lua) {
    // This wrapper fails if it is given a read-only table, and otherwise calls the standard function.
    let original_if_writable =
        native(|lua| globals::check_writable_argument(lua).map(|()| Return::CallOriginal));
    lua.set_functions(&[
        ("collectgarbage", native(collectgarbage)),
        ("loadstring", native(loadstring)),
        ("pcall", native(pcall)),
        ("rawset", original_if_writable),
        ("setmetatable", original_if_writable),
        ("tonumber", native(tonumber)),
        ("tostring", native(tostring)),
        ("unpack", native(unpack)),
        ("xpcall", native(xpcall)),
    ]);
}

/// All scripts share the garbage collector, so the options that would change its settings do nothing.
fn collectgarbage(lua: Lua) -> NativeResult {
    match lua.optional_argument(1, Lua::bytes_argument)?.unwrap_or(b"collect") {
        option @ (b"collect" | b"step") => {
            lua.run_collector_cycle();
            lua.check_limits()?;
            if option == b"step" { lua.return_boolean(true) } else { lua.return_number(0.0) }
        }
        b"count" => lua.return_number(lua.shared.heap.used() as f64 / 1024.0),
        b"stop" | b"restart" => lua.return_number(0.0),
        // These options return the previous setting, which is always Lua's default of 200.
        b"setpause" | b"setstepmul" => lua.return_number(200.0),
        option => Err(lua.invalid_option(1, option)),
    }
}

fn loadstring(lua: Lua) -> NativeResult {
    let source = lua.bytes_argument(1)?;
    let name = lua.optional_argument(2, Lua::bytes_argument)?.unwrap_or(source);
    // Compiling copies the name, so its length counts towards the script's limits.
    lua.count_bytes(name.len())?;
    if lua.compile(source, name).is_ok() {
        return Ok(Return::Values(1));
    }
    // Return nil and the error message, which `compile` left on the stack.
    lua.push_nil();
    lua.insert(-2);
    Ok(Return::Values(2))
}

/// `pcall`. If the error is a table with an `err` field, the script gets only that field's text, as scripts
/// from before Redis 7 expect.
fn pcall(lua: Lua) -> NativeResult {
    lua.check_argument(lua.top() > 0, 1, "value expected")?;
    let argument_count = lua.top() - 1;
    // Index 1 holds the first result, which says whether the call succeeded. An error is left at index 2.
    lua.push_boolean(true);
    lua.insert(1);
    if lua.call_for_all_results(argument_count).is_err() {
        // Counting work fails if the script has exceeded a limit, so that `pcall` cannot catch that error.
        lua.count_work(1)?;
        lua.push_boolean(false);
        lua.replace(1);
        if lua.value(2) == Value::Table
            && matches!(lua.push_field(2, "err"), Value::String | Value::Number(_))
        {
            lua.replace(2);
        }
    }
    Ok(Return::Values(lua.top()))
}

/// `xpcall`, with the error handler wrapped so that it does not run once the script has exceeded a limit.
/// The limits are checked by a hook that Lua calls every few instructions. When the hook raises an error, Lua
/// runs the handler with the hook off, so nothing could stop a handler that loops for ever.
fn xpcall(lua: Lua) -> NativeResult {
    if lua.value(2) == Value::Function {
        wrap_with_limit_check(lua, 2);
    }
    Ok(Return::CallOriginal)
}

/// `tonumber`, with a quick path for plain integers. Most arguments are integers, and Lua's own function
/// calls `strtod` twice. Where C's `long` has only 32 bits, `wide_integers` parses numbers in other bases.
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
    Ok(Return::CallOriginal)
}

/// `tostring`, with a quick path for integers that avoids `sprintf`. Lua prints numbers from 10¹⁴ on with an
/// exponent, so such numbers are left to the standard function.
fn tostring(lua: Lua) -> NativeResult {
    match lua.value(1) {
        Value::Number(value) if (1.0..1e14).contains(&value.abs()) && value == value as i64 as f64 => {
            lua.return_bytes(&number::format_integer(value as i64))
        }
        _ => Ok(Return::CallOriginal),
    }
}

/// `unpack`. Lua's own version can overflow when it computes the size of the range.
fn unpack(lua: Lua) -> NativeResult {
    lua.table_argument(1)?;
    let first = lua.optional_argument(2, Lua::i32_argument)?.unwrap_or(1);
    let last = lua.optional_argument(3, Lua::i32_argument)?.unwrap_or_else(|| lua.length(1));
    let count = (i64::from(last) - i64::from(first) + 1).clamp(0, i32::MAX.into()) as i32;
    if !lua.try_reserve(count) {
        return Err(lua.fail("too many results to unpack"));
    }
    (first..=last).for_each(|position| lua.push_element(1, position));
    Ok(Return::Values(count))
}
