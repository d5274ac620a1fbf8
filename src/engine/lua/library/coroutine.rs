//! Coroutines. Each counts its own instructions, so many short ones would never meet the hook: the
//! limits are checked at every resume.

use crate::engine::lua::vm::{Lua, Raised, Return, Returned, Value, native, upvalue};

pub(super) fn install(lua: Lua) {
    lua.define(&[("resume", native(resume))]);
    lua.field(-1, "resume");
    lua.push_native(native(wrap), 1);
    lua.set_field(-2, "wrap");
}

fn resume(lua: Lua) -> Returned {
    lua.make_room_in(1, lua.top() - 1);
    lua.spend(usize::MAX)?;
    Ok(Return::Original)
}

/// Has `resume` as its upvalue.
fn wrap(lua: Lua) -> Returned {
    lua.require(lua.value(1) == Value::Function && !lua.is_native(1), 1, "Lua function expected")?;
    lua.push_copy(upvalue(1));
    lua.push_coroutine(1);
    lua.push_native(native(resume_wrapped), 2);
    Ok(Return::Values(1))
}

/// Has `resume` and the coroutine as its upvalues.
fn resume_wrapped(lua: Lua) -> Returned {
    for number in [2, 1] {
        lua.push_copy(upvalue(number));
        lua.insert(1);
    }
    lua.call(lua.top() - 1, None)?;
    if lua.is_true(1) {
        return Ok(Return::Values(lua.top() - 1));
    }
    Err(lua.to_bytes(2).map_or(Raised, |message| lua.fail(message)))
}
