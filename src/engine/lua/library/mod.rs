//! The libraries that scripts can use: Lua's standard libraries, and those that Redis adds.
//!
//! A standard function is replaced or wrapped if it could overflow, change state that scripts share, or run
//! for a long time. Running time matters because the time limit is checked by a hook that counts Lua
//! instructions, and that hook never fires inside a function written in C.

mod base;
mod bit;
mod coroutine;
mod json;
mod math;
mod msgpack;
mod packing;
mod pattern;
mod redis;
mod string;
mod table;
mod wide_integers;

use super::vm::{Index, Lua, Return, Value, native, thread_cpu_time};

/// A function that adds one library's contents to the table on top of the stack.
type Install = fn(Lua);

/// Adds the libraries to the table of globals on top of the stack, which already has Lua's standard globals.
pub(super) fn install(lua: Lua) {
    base::install(lua);
    let libraries: &[(&str, Install)] = &[
        ("bit", bit::install),
        ("cjson", json::install),
        ("cmsgpack", msgpack::install),
        ("coroutine", coroutine::install),
        ("math", math::install),
        ("os", |lua| {
            lua.set_functions(&[("clock", native(|lua| lua.return_number(thread_cpu_time().as_secs_f64())))])
        }),
        ("redis", redis::install),
        ("string", string::install),
        ("struct", packing::install),
        ("table", table::install),
    ];
    for (name, install) in libraries {
        if lua.push_field(-1, name) == Value::Nil {
            lua.pop(1);
            let (element_capacity, field_capacity) = (0, 0);
            lua.push_table(element_capacity, field_capacity);
        }
        install(lua);
        lua.set_field(-2, name);
    }
}

/// Replaces the function at `index` with a wrapper that checks the script's limits before each call. This is
/// needed where the instruction hook, which normally checks the limits, may not fire: in an `xpcall` error
/// handler, and in a callback that is written in C or Rust. `index` must count from the bottom of the stack.
fn wrap_with_limit_check(lua: Lua, index: Index) {
    let wrapper = native(|lua| {
        lua.check_limits()?;
        // The wrapper's only upvalue is the original function, which is called with the same arguments.
        Ok(Return::CallUpvalue)
    });
    lua.push_copy(index);
    let upvalue_count = 1;
    lua.push_native(wrapper, upvalue_count);
    lua.replace(index);
}
