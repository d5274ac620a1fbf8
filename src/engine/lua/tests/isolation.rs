//! Tests that no script can change what a later script sees.
//!
//! The scripts call a [`FakeHost`](super::FakeHost), whose commands, such as `ok` and `null`, are named after
//! their replies. Expected replies are written in RESP, with spaces in place of line ends.

use super::Fixture;

#[test]
fn nothing_that_scripts_share_can_be_changed() {
    let mut lua = Fixture::default();
    for attempt in [
        "x = 1",
        "redis = 1",
        "redis.call = 1",
        "_G['redis'] = 1",
        "local function deep() return function(t) t.call = 1 end end deep()(redis)",
        "loadstring('local t = ... t.call = 1')(redis)",
        "coroutine.wrap(function() loadstring('redis = 1')() end)()",
        "rawset(redis, 'call', 1)",
        "rawget(_G, 'redis').call = 1",
        "select(2, pairs(redis)).call = 1",
        "for _, value in pairs(_G) do if value == redis then value.call = 1 end end",
        "setmetatable(string, {})",
        "table.insert(math, 1)",
        "getmetatable('').__index.len = 1",
        "getmetatable(_G).__index = {}",
    ] {
        assert!(lua.eval(attempt).contains("Attempt to modify a readonly table"), "{attempt}");
    }
    assert_eq!(lua.eval("return redis.call('ok')"), "+OK");
}

#[test]
fn functions_that_could_break_isolation_are_absent() {
    let mut lua = Fixture::default();
    for name in
        "debug dofile getfenv io load loadfile module newproxy package print require setfenv".split(' ')
    {
        for script in [format!("return {name}"), format!("return loadstring('return {name}')()")] {
            assert!(lua.eval(&script).contains("nonexistent global variable"), "{script}");
        }
    }
    assert_eq!(lua.eval("return {type(string.dump), type(os.execute)}"), "*2 $3 nil $3 nil");
}

#[test]
fn bytecode_is_parsed_as_source_and_so_rejected() {
    let mut lua = Fixture::default();
    // Lua 5.1's bytecode starts with an escape character and `LuaQ`.
    assert!(lua.eval("\x1bLuaQ").contains("unexpected symbol"));
    assert!(lua.eval(r"return select(2, loadstring('\27LuaQ'))").contains("unexpected symbol"));
}

#[test]
fn keys_and_argv_keep_nothing_from_an_earlier_script() {
    let mut lua = Fixture::default();
    let mutators =
        ["KEYS.x = 1", "table.insert(ARGV, 'x')", "setmetatable(ARGV, {__index = type})", "error()"];
    // This script returns the sizes of `KEYS` and `ARGV`. If a mutator's change has survived, the script
    // fails or returns something else.
    let reader =
        "local n = 0 for i in pairs(KEYS) do n = n + 1 assert(i == n) end return {n, #ARGV, ARGV[#ARGV + 1]}";
    // The two tables are reused only for up to 32 elements, so the lengths lie on both sides of that limit.
    for (len, mutator) in [3, 0, 32, 33, 1, 100, 2, 31].into_iter().zip(mutators.iter().cycle()) {
        let values = vec![&b"v"[..]; len];
        lua.eval_with(mutator, &values, &[b"a", b"b"]);
        assert_eq!(lua.eval_with(reader, &values, &values), format!("*2 :{len} :{len}"));
    }
}

#[test]
fn settings_that_a_script_changes_are_reset_afterwards() {
    let mut lua = Fixture::default();
    let changes =
        "redis.setresp(3) collectgarbage('stop') cjson.encode_number_precision(2) return cjson.encode(1/8)";
    assert_eq!(lua.eval(changes), "$4 0.12");
    assert_eq!(lua.eval("return {cjson.encode(1/8), type(redis.call('null'))}"), "*2 $5 0.125 $7 boolean");
    // The garbage collector must be running again, or these 12 MiB of strings would stay in memory.
    lua.eval("for i = 1, 200 do local garbage = ('x'):rep(2^16) .. i end");
    assert!(lua.scripts.bytes() < 1 << 20);
}

#[test]
fn each_failure_reports_its_own_line() {
    let mut lua = Fixture::default();
    assert!(lua.eval("\n\nerror('a')").ends_with("@user_script:3."));
    assert!(lua.eval("error('a')").ends_with("@user_script:1."));
}

#[test]
fn each_status_reply_is_a_new_table() {
    let mut lua = Fixture::default();
    assert_eq!(lua.eval("return redis.call('ok') ~= redis.call('ok')"), ":1");
    lua.eval("redis.call('ok').ok = 'changed'");
    assert_eq!(lua.eval("return redis.call('ok')"), "+OK");
}
