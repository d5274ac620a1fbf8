//! Replacements and wrappers for `table` functions.
//!
//! These functions must refuse to change the shared, read-only tables. They must also count their work
//! towards the script's time limit, because they loop up to a table's length, and a sparse table of a few
//! elements can have a huge length.

use super::wrap_with_limit_check;
use crate::engine::lua::vm::{Index, Lua, LuaResult, NativeResult, Return, Value, native};
use crate::engine::lua::{globals, limits};

/// The stack index of the table, which is the first argument of every `table` function.
const TABLE: Index = 1;
/// The stack index of the function that is passed to `foreach`, `foreachi` or `sort`.
const CALLBACK: Index = 2;
/// The stack index of the optional position that is passed to `insert` or `remove`.
const POSITION: Index = 2;

pub(super) fn install(lua: Lua) {
    lua.set_functions(&[
        ("foreach", native(for_each)),
        ("foreachi", native(for_each)),
        ("insert", native(insert)),
        ("remove", native(remove)),
        ("sort", native(sort)),
    ]);
}

/// `table.foreach` and `table.foreachi`. A callback written in Lua already checks the limits as it runs, but
/// a *native* callback, written in C or Rust, needs a wrapper.
fn for_each(lua: Lua) -> NativeResult {
    if lua.is_native(CALLBACK) {
        wrap_with_limit_check(lua, CALLBACK);
    }
    Ok(Return::CallOriginal)
}

/// `table.sort`. It runs Lua's own algorithm, so that equal elements end in the same order as on Redis.
fn sort(lua: Lua) -> NativeResult {
    globals::check_writable_argument(lua)?;
    if lua.value(CALLBACK).is_nil() {
        // Dropping everything after the table makes `less` the second argument.
        lua.set_top(TABLE);
        let upvalue_count = 0;
        lua.push_native(native(less), upvalue_count);
    } else if lua.is_native(CALLBACK) {
        wrap_with_limit_check(lua, CALLBACK);
    }
    Ok(Return::CallOriginal)
}

/// The default comparison function of `sort`. It counts its work, and then returns `first < second`.
fn less(lua: Lua) -> NativeResult {
    lua.count_work(match lua.value(1) {
        Value::Number(_) => 1,
        Value::String => lua.with_string(1, <[u8]>::len) / limits::BYTES_PER_WORK_UNIT + 1,
        // Other values are compared by a metamethod of unknown cost, so `usize::MAX` forces a check of the
        // limits.
        _ => usize::MAX,
    })?;
    Ok(Return::LessThan)
}

/// Copies one element of the table to another index.
fn move_element(lua: Lua, from: i32, to: i32) -> LuaResult {
    lua.push_element(TABLE, from);
    lua.set_element(TABLE, to);
    Ok(lua.count_work(1)?)
}

/// `table.insert(table, [position,] value)`. The value is on top of the stack, where `set_element` pops it.
fn insert(lua: Lua) -> NativeResult {
    globals::check_writable_argument(lua)?;
    let end = lua.length(TABLE).saturating_add(1);
    let argument_count = lua.top();
    let position = match argument_count {
        2 => end,
        3 => lua.i32_argument(POSITION)?,
        _ => return Err(lua.fail("wrong number of arguments to 'insert'")),
    };
    (position..end).rev().try_for_each(|from| move_element(lua, from, from + 1))?;
    lua.set_element(TABLE, position);
    Ok(Return::Values(0))
}

/// `table.remove(table, [position])`, which returns the removed element.
fn remove(lua: Lua) -> NativeResult {
    globals::check_writable_argument(lua)?;
    let last = lua.length(TABLE);
    let position = lua.optional_argument(POSITION, Lua::i32_argument)?.unwrap_or(last);
    if !(1..=last).contains(&position) {
        return Ok(Return::Values(0));
    }
    lua.push_element(TABLE, position);
    (position..last).try_for_each(|to| move_element(lua, to + 1, to))?;
    lua.push_nil();
    lua.set_element(TABLE, last);
    Ok(Return::Values(1))
}
