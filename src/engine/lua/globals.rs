//! Builds the globals that scripts see, and protects them from being changed by a script.
//!
//! Lua has no read-only tables. The substitute is a *proxy*: an empty table whose metatable reads from the
//! real table and refuses assignment. Proxies are slow, so there are two environments (tables of globals):
//!
//! - In the *guarded* environment, every library is a proxy, and so is the environment itself. The real table
//!   behind the environment is its *backing* table. Functions that ignore metatables, such as `rawset` and
//!   `next`, are replaced by versions that know about proxies.
//! - The *direct* environment holds the real library tables. It is for scripts whose bytecode changes no
//!   table, and it lacks functions such as `rawset`, through which a script could change a table anyway.
//!
//! A *native* function is a Lua function written in Rust. If it replaces one of Lua's standard functions, it
//! can return [`Return::CallOriginal`] to run that function on the values that it leaves on the stack.

use super::library;
use super::vm::{Index, Lua, LuaResult, NativeResult, Return, Value, native};

/// The globals that the direct environment lacks, because they can change a table, load code or reach the
/// guarded environment.
pub(super) const GUARDED_ONLY: &[&str] =
    &["_G", "getmetatable", "loadstring", "rawset", "setmetatable", "table"];

/// Lua's standard globals that scripts may use. [`library::install`] then replaces some of them.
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

/// The initial capacity of a table of globals.
const GLOBALS_CAPACITY: usize = 64;

const NO_UPVALUES: u8 = 0;

const READ_ONLY_ERROR: &str = "Attempt to modify a readonly table";

/// Pushes three tables: the direct environment, the guarded environment's backing table, and the guarded
/// environment. The last also becomes the globals of newly compiled functions.
pub(super) fn push_environments(lua: Lua) {
    let (direct, backing) = (lua.top() + 1, lua.top() + 2);
    push_all_globals(lua);
    push_backing_table(lua, direct);
    for name in GUARDED_ONLY {
        lua.push_nil();
        lua.set_field(direct, name);
    }
    hide_string_metatable(lua, backing);
    for table in [direct, backing] {
        push_unknown_global_metatable(lua);
        lua.set_metatable(table);
    }

    // The guarded environment is a proxy of the backing table.
    lua.push_copy(backing);
    make_read_only(lua);
    push_unknown_global_metatable(lua);
    set_visible_metatable(lua);
    lua.push_copy(-1);
    lua.set_field(backing, "_G");
    lua.push_copy(-1);
    lua.set_globals();
}

/// Pushes a table with every global that a script may use.
fn push_all_globals(lua: Lua) {
    lua.push_table(0, GLOBALS_CAPACITY);
    let globals = lua.top();
    lua.push_globals();
    for name in INHERITED {
        lua.push_field(-1, name);
        lua.set_field(globals, name);
    }
    lua.pop(1);
    library::install(lua);
}

/// Pushes a copy of the table at `globals` in which each library is a proxy, and in which the functions that
/// ignore metatables read through proxies.
fn push_backing_table(lua: Lua, globals: Index) {
    lua.push_table(0, GLOBALS_CAPACITY);
    let backing = lua.top();
    lua.push_nil();
    while lua.next(globals) {
        if lua.value(-1) == Value::Table {
            make_read_only(lua);
        }
        // backing[name] = value. The name is copied, because `lua.next` needs it to continue.
        lua.push_copy(-2);
        lua.insert(-2);
        lua.raw_set(backing);
    }
    lua.set_functions(&[
        ("getmetatable", native(getmetatable)),
        ("next", native(read_through_proxy)),
        ("rawget", native(read_through_proxy)),
    ]);
    lua.push_field(globals, "next");
    lua.push_field(backing, "next");
    let upvalue_count = 2;
    lua.push_native(native(pairs), upvalue_count);
    lua.set_field(backing, "pairs");
}

/// Makes `getmetatable("").__index` lead to the proxy of the `string` library, and not to the real table.
fn hide_string_metatable(lua: Lua, backing: Index) {
    lua.push_bytes(b"");
    lua.push_field(backing, "string");
    lua.wrap_in_table("__index");
    set_visible_metatable(lua);
    lua.pop(1);
}

/// Pushes a metatable that makes reading an unknown global an error.
fn push_unknown_global_metatable(lua: Lua) {
    lua.push_native(native(unknown_global), NO_UPVALUES);
    lua.wrap_in_table("__index");
}

/// Pops a table, and makes `getmetatable(value)` return a read-only proxy of that table, where `value` is the
/// value below the table on the stack. The value's real metatable stays in effect.
fn set_visible_metatable(lua: Lua) {
    make_read_only(lua);
    lua.push_metatable(-2);
    lua.insert(-2);
    lua.set_field(-2, "__metatable");
    lua.pop(1);
}

/// Replaces the table on top with a read-only proxy. The registry maps each proxy to its table.
pub(super) fn make_read_only(lua: Lua) {
    lua.push_table(0, 0);
    // registry[proxy] = table
    lua.push_registry();
    lua.push_copy(-2);
    lua.push_copy(-4);
    lua.raw_set(-3);
    lua.pop(1);
    // setmetatable(proxy, {__index = table, __newindex = fail, __metatable = false})
    lua.insert(-2);
    lua.wrap_in_table("__index");
    lua.push_native(native(|lua| Err(lua.fail(READ_ONLY_ERROR))), NO_UPVALUES);
    lua.set_field(-2, "__newindex");
    lua.push_boolean(false);
    lua.set_field(-2, "__metatable");
    lua.set_metatable(-2);
}

/// If the value at `index` is a proxy, replaces it with the real table and returns true.
fn unwrap_proxy(lua: Lua, index: Index) -> bool {
    if !lua.push_metatable(index) {
        return false;
    }
    lua.push_registry();
    lua.push_copy(index);
    lua.raw_get(-2);
    let is_proxy = lua.value(-1) == Value::Table;
    if is_proxy {
        lua.replace(index)
    } else {
        lua.pop(1)
    }
    lua.pop(2);
    is_proxy
}

/// Fails unless the first argument is a table and not a proxy. Functions that write without consulting the
/// metatable need this check.
pub(super) fn check_writable_argument(lua: Lua) -> LuaResult {
    lua.table_argument(1)?;
    if unwrap_proxy(lua, 1) { Err(lua.fail_without_location(READ_ONLY_ERROR.as_bytes())) } else { Ok(()) }
}

/// `getmetatable`. It hides the metatable of a library's proxy, since on Redis a library has no metatable.
fn getmetatable(lua: Lua) -> NativeResult {
    // A library's proxy is recognised by the `__metatable = false` that `make_read_only` gave it.
    if lua.value(1) == Value::Table
        && lua.push_metatable(1)
        && lua.push_field(-1, "__metatable") == Value::Boolean(false)
    {
        unwrap_proxy(lua, 1);
    }
    Ok(Return::CallOriginal)
}

/// `next` and `rawget`. Given a proxy, they run on the real table.
fn read_through_proxy(lua: Lua) -> NativeResult {
    lua.table_argument(1)?;
    unwrap_proxy(lua, 1);
    Ok(Return::CallOriginal)
}

/// `pairs`. Its upvalues are Lua's own `next` and the `next` that reads through proxies.
fn pairs(lua: Lua) -> NativeResult {
    lua.table_argument(1)?;
    lua.set_top(1);
    lua.push_copy(1);
    let (standard_next_index, proxy_aware_next_index) = (1, 2);
    // The three results are the `next` function that suits the table, the table as it was given, and nil.
    lua.push_upvalue(if unwrap_proxy(lua, 1) { proxy_aware_next_index } else { standard_next_index });
    lua.insert(-2);
    lua.push_nil();
    Ok(Return::Values(3))
}

/// The `__index` function of both environments, which fails with Redis's message. Its second argument is the
/// name of the global.
fn unknown_global(lua: Lua) -> NativeResult {
    Err(match lua.to_bytes(2) {
        Some(name) => {
            lua.fail([b"Script attempted to access nonexistent global variable '", name, b"'"].concat())
        }
        None => lua.fail("Second argument to luaProtectedTableError must be a string or number"),
    })
}
