//! The `coroutine` functions that need a check of the script's limits.
//!
//! The limits are normally checked after a fixed number of instructions. Each coroutine counts its
//! instructions separately, so a script that runs many short coroutines would never be checked. The limits
//! are therefore also checked at every resume.

use crate::engine::lua::vm::{Lua, NativeResult, Raised, Return, Value, native};

/// Replaces `resume` and `wrap` in the `coroutine` table, which is on top of the stack. `native` makes a Rust
/// function callable from Lua.
pub(super) fn install(lua: Lua) {
    lua.set_functions(&[("resume", native(resume))]);
    lua.push_field(-1, "resume");
    let upvalue_count = 1;
    lua.push_native(native(wrap), upvalue_count);
    lua.set_field(-2, "wrap");
}

/// `coroutine.resume`, which checks the limits and then runs Lua's own function.
fn resume(lua: Lua) -> NativeResult {
    let (coroutine_index, argument_count) = (1, lua.top() - 1);
    // Make room for the arguments on the coroutine's stack.
    lua.reserve_in_coroutine(coroutine_index, argument_count);
    lua.check_limits()?;
    Ok(Return::CallOriginal)
}

/// `coroutine.wrap`. Its upvalue is the [`resume`] above, which checks the limits.
fn wrap(lua: Lua) -> NativeResult {
    let (function_index, resume_upvalue) = (1, 1);
    let is_lua_function = lua.value(function_index) == Value::Function && !lua.is_native(function_index);
    lua.check_argument(is_lua_function, function_index, "Lua function expected")?;
    lua.push_upvalue(resume_upvalue);
    lua.push_coroutine(function_index);
    let upvalue_count = 2;
    lua.push_native(native(resume_wrapped), upvalue_count);
    Ok(Return::Values(1))
}

/// The function that `wrap` returns. Its upvalues are `resume` and the coroutine.
fn resume_wrapped(lua: Lua) -> NativeResult {
    // Put both upvalues below the arguments, to form the call `resume(coroutine, ...)`.
    let (resume_upvalue, coroutine_upvalue) = (1, 2);
    for upvalue in [coroutine_upvalue, resume_upvalue] {
        lua.push_upvalue(upvalue);
        lua.insert(1);
    }
    lua.call_for_all_results(lua.top() - 1)?;
    // `resume` returns a success flag, and then the coroutine's results or its error.
    let (success_index, error_index) = (1, 2);
    if lua.is_true(success_index) {
        return Ok(Return::Values(lua.top() - 1));
    }
    // `fail` puts the script's name and line before an error message. Any other value is raised unchanged.
    Err(lua.to_bytes(error_index).map_or(Raised::OnStack, |message| lua.fail(message)))
}
