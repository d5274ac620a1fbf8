//! The globals that scripts see, and cannot change.
//!
//! Lua has no read-only tables, so there are two environments. The *guarded* one is made of empty
//! proxies that read from the real tables and refuse assignment; the library functions that ignore
//! metatables know about them. The *direct* one holds the real tables, which is quicker, and serves
//! scripts that provably change nothing: it lacks the globals through which they could.

use super::library;
use super::vm::{Index, Lua, REGISTRY, Return, Returned, Step, Value, native, upvalue};

/// The globals that can change a table, load code or reach the guarded environment.
pub(super) const GUARDED_ONLY: &[&str] =
    &["_G", "getmetatable", "loadstring", "rawset", "setmetatable", "table"];

/// Lua's own globals that are safe as they are, or that `library` goes on to replace in part.
const INHERITED: &[&str] = &[
    "_VERSION",
    "assert",
    "coroutine",
    "error",
    "gcinfo",
    "getmetatable",
    "ipairs",
    "math",
    "next",
    "pairs",
    "rawequal",
    "rawget",
    "rawset",
    "select",
    "setmetatable",
    "string",
    "table",
    "tonumber",
    "tostring",
    "type",
    "xpcall",
];

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// Pushes the direct environment, the table behind the guarded one, and the guarded one.
pub(super) fn push_environments(lua: Lua) {
    let (direct, behind) = (lua.top() + 1, lua.top() + 2);
    lua.push_table(0, 64);
    lua.push_globals();
    for name in INHERITED {
        lua.field(-1, name);
        lua.set_field(direct, name);
    }
    lua.pop(1);
    library::install(lua);

    lua.push_table(0, 64);
    lua.push_nil();
    while lua.next(direct) {
        if lua.value(-1) == Value::Table {
            freeze(lua);
        }
        lua.push_copy(-2);
        lua.insert(-2);
        lua.set(behind);
    }
    lua.define(&[
        ("getmetatable", native(getmetatable)),
        ("next", native(look_inside)),
        ("rawget", native(look_inside)),
    ]);
    lua.field(direct, "next");
    lua.field(behind, "next");
    lua.push_native(native(pairs), 2);
    lua.set_field(behind, "pairs");
    for name in GUARDED_ONLY {
        lua.push_nil();
        lua.set_field(direct, name);
    }

    lua.push_bytes(b"");
    lua.field(behind, "string");
    lua.wrap_in("__index");
    disguise_metatable(lua);
    lua.pop(1);

    for table in [direct, behind] {
        push_strict_metatable(lua);
        lua.set_metatable(table);
    }
    lua.push_copy(behind);
    freeze(lua);
    push_strict_metatable(lua);
    disguise_metatable(lua);
    lua.push_copy(-1);
    lua.set_field(behind, "_G");
    lua.push_copy(-1);
    lua.set_globals();
}

fn push_strict_metatable(lua: Lua) {
    lua.push_native(native(unknown_global), 0);
    lua.wrap_in("__index");
}

/// Pops a table, which `getmetatable` will show, frozen, for the value below it.
fn disguise_metatable(lua: Lua) {
    freeze(lua);
    lua.push_metatable(-2);
    lua.insert(-2);
    lua.set_field(-2, "__metatable");
    lua.pop(1);
}

/// Replaces the table on top with a read-only proxy. The registry maps each proxy to its table.
pub(super) fn freeze(lua: Lua) {
    lua.push_table(0, 0);
    lua.push_copy(-1);
    lua.push_copy(-3);
    lua.set(REGISTRY);
    lua.insert(-2);
    lua.wrap_in("__index");
    lua.push_native(native(|lua| Err(lua.fail(READ_ONLY))), 0);
    lua.set_field(-2, "__newindex");
    lua.push_boolean(false);
    lua.set_field(-2, "__metatable");
    lua.set_metatable(-2);
}

/// If the value at `index` is a proxy, puts the table behind it in its place.
fn unwrap_proxy(lua: Lua, index: Index) -> bool {
    if !lua.push_metatable(index) {
        return false;
    }
    lua.push_copy(index);
    lua.get(REGISTRY);
    let is_proxy = lua.value(-1) == Value::Table;
    if is_proxy {
        lua.replace(index)
    } else {
        lua.pop(1)
    }
    lua.pop(1);
    is_proxy
}

/// For functions that change their first argument without regard to its metatable.
pub(super) fn writable_argument(lua: Lua) -> Step {
    lua.table_argument(1)?;
    if unwrap_proxy(lua, 1) { Err(lua.raise(READ_ONLY.as_bytes())) } else { Ok(()) }
}

/// A library has no metatable to show.
fn getmetatable(lua: Lua) -> Returned {
    if lua.value(1) == Value::Table
        && lua.push_metatable(1)
        && lua.field(-1, "__metatable") == Value::Boolean(false)
    {
        unwrap_proxy(lua, 1);
    }
    Ok(Return::Original)
}

fn look_inside(lua: Lua) -> Returned {
    lua.table_argument(1)?;
    unwrap_proxy(lua, 1);
    Ok(Return::Original)
}

/// Has Lua's `next` and the one that looks inside proxies as upvalues.
fn pairs(lua: Lua) -> Returned {
    lua.table_argument(1)?;
    lua.set_top(1);
    lua.push_copy(1);
    lua.push_copy(upvalue(if unwrap_proxy(lua, 1) { 2 } else { 1 }));
    lua.insert(-2);
    lua.push_nil();
    Ok(Return::Values(3))
}

fn unknown_global(lua: Lua) -> Returned {
    Err(match lua.to_bytes(2) {
        Some(name) => {
            lua.fail([b"Script attempted to access nonexistent global variable '", name, b"'"].concat())
        }
        None => lua.fail("Second argument to luaProtectedTableError must be a string or number"),
    })
}
