//! The libraries that scripts can use.
//!
//! Lua's own functions stay where they are safe. Those that could run for ever where the hook cannot
//! stop them, overflow, or change what scripts share are replaced or guarded. The rest is what Redis adds.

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

/// Fills in the table on top of the stack.
type Install = fn(Lua);

/// Completes the table of globals on top of the stack.
pub(super) fn install(lua: Lua) {
    base::install(lua);
    let libraries: &[(&str, Install)] = &[
        ("bit", bit::install),
        ("cjson", json::install),
        ("cmsgpack", msgpack::install),
        ("coroutine", coroutine::install),
        ("math", math::install),
        ("os", |lua| {
            lua.define(&[("clock", native(|lua| lua.return_number(thread_cpu_time().as_secs_f64())))])
        }),
        ("redis", redis::install),
        ("string", string::install),
        ("struct", packing::install),
        ("table", table::install),
    ];
    for (name, install) in libraries {
        if lua.field(-1, name) == Value::Nil {
            lua.pop(1);
            lua.push_table(0, 0);
        }
        install(lua);
        lua.set_field(-2, name);
    }
}

/// Makes the function at `index` check the limits before each call, for callers that the hook cannot stop.
fn meter_callback(lua: Lua, index: Index) {
    let metered = native(|lua| {
        lua.check_limits()?;
        Ok(Return::Call)
    });
    lua.push_copy(index);
    lua.push_native(metered, 1);
    lua.replace(index);
}
