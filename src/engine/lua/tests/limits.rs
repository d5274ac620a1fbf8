//! Tests of the limits on scripts: no script hangs, overflows the stack or takes all memory, and no script
//! within the limits is stopped.
//!
//! The scripts call the fixture's fake commands. `many count size` replies with `count` strings of up to
//! `size` bytes, and then adds `finished` to the list of calls. `ok` replies `OK`, and `nested` replies with
//! nested collections. `late` is a command that must never be reached. The tests use `redis.debug` as a
//! native function that does nothing. `eval` returns the reply in RESP, with spaces in place of line ends.

use std::time::Duration;

use super::Fixture;
use crate::engine::lua::limits;
use crate::resp::{Args, Outcome, Reply, Writer};

const OUT_OF_TIME: &str = "-ERR Script exceeded the limit of 5 s of CPU time";
const OUT_OF_MEMORY: &str = "-ERR Script exceeded the limit of 256 MiB of memory";

/// Lua code that defines `t`, a table that has only 30 elements but whose length, `#t`, is 2²⁹.
const SPARSE_TABLE: &str = "local t = '' for i = 0, 29 do t = t .. '[2^' .. i .. '] = 1,' end t = loadstring('return {' .. t .. '}')()";

/// A fixture whose scripts start with all but 10 ms of their CPU time already used.
fn fixture_with_10_ms_limit() -> Fixture {
    let mut lua = Fixture::default();
    // The first script creates the interpreter.
    lua.eval("");
    let interpreter = lua.scripts.interpreter.as_ref().unwrap();
    interpreter.shared().meter.time_already_used.set(limits::MAX_CPU_TIME - Duration::from_millis(10));
    lua
}

/// Checks that each script ends with `error`, even inside `pcall`, that it runs no command after that, and
/// that the VM stays usable.
fn assert_all_end_with(lua: &mut Fixture, error: &str, scripts: &[&str]) {
    for script in scripts {
        for script in [script.to_string(), format!("pcall(function() {script} end) redis.pcall('late')")] {
            let reply = lua.eval(&script);
            assert!(reply.starts_with(error), "{script} gave {reply:.200}");
            assert!(!lua.host.calls.iter().any(|command| command == "late"), "{script}");
        }
    }
    assert_eq!(lua.eval("return redis.call('ok')"), "+OK");
}

#[test]
fn a_script_cannot_catch_or_evade_the_time_limit() {
    let scripts = [
        "while true do end",
        "while true do redis.call('ok') end",
        "while true do pcall(function() while true do end end) end",
        "local function spin() while true do end end while true do xpcall(spin, spin) end",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "local function f(n) for i = 1, n > 0 and 2 or 0 do coroutine.wrap(f)(n - 1) end end f(60)",
        "local function f() pcall(f) pcall(f) end f()",
        "local function f() xpcall(error, f) xpcall(error, f) end f()",
    ];
    assert_all_end_with(&mut fixture_with_10_ms_limit(), OUT_OF_TIME, &scripts);
}

#[test]
fn the_time_limit_applies_inside_library_functions() {
    let scripts = [
        "string.find(('a'):rep(60), ('a*'):rep(60) .. 'b')",
        "string.match(('a'):rep(2^20), '.-b')",
        "string.gsub(('('):rep(2^20), '%b()', '')",
        "string.gmatch(('a'):rep(2^20), '(.*)%1b')()",
        "local t = {} for i = 1, 1e5 do t[i] = i end ('a'):rep(2^20):gsub('.', setmetatable(t, {__index = table.maxn}))",
        "table.insert({}, -2^31, 1)",
        &format!("{SPARSE_TABLE} table.remove(t, 1)"),
        &format!("{SPARSE_TABLE} table.foreachi(t, redis.debug)"),
        &format!("{SPARSE_TABLE} table.sort(t, redis.debug)"),
        "local s, t = ('a'):rep(2^20), {} for i = 1, 10000 do t[i] = s end table.sort(t)",
        "local t = {} for i = 1, 100 do t = {t, t} end cjson.encode(t)",
        "local t = {} for i = 1, 100 do t[i] = t end cmsgpack.pack(t)",
        "loadstring('return a' .. (' or a'):rep(60000))",
    ];
    assert_all_end_with(&mut fixture_with_10_ms_limit(), OUT_OF_TIME, &scripts);
}

#[test]
fn a_script_that_compiles_too_slowly_is_refused() {
    let reply = fixture_with_10_ms_limit().eval(&format!("return a{}", " or a".repeat(60_000)));
    assert!(reply.starts_with("-ERR Error compiling script") && reply.ends_with("of CPU time"), "{reply}");
}

#[test]
fn time_spent_sleeping_is_not_counted_as_cpu_time() {
    struct SleepingHost;
    impl super::Host for SleepingHost {
        fn call(&mut self, _: Args, reply: &mut dyn Reply) -> Outcome {
            std::thread::sleep(Duration::from_millis(20));
            reply.ok()
        }
        fn has_command(&self, _: Args) -> bool {
            true
        }
    }
    let Fixture { mut scripts, .. } = fixture_with_10_ms_limit();
    let script =
        scripts.find_or_compile(b"for i = 1, 5 do redis.call('ok') for j = 1, 500 do end end").unwrap();
    assert_eq!(scripts.run(script, (&[], &[]), &mut SleepingHost, &mut Writer::default()), Ok(()));
}

#[test]
fn a_script_cannot_catch_or_evade_the_memory_limit() {
    let scripts = [
        "string.rep('x', 2^31 - 1)",
        "local s = ('x'):rep(2^22) loadstring('local s = ... return s' .. ('..s'):rep(100))(s)",
        "local s, t = ('x'):rep(2^22), {} for i = 1, 1000 do t[i] = s .. i end",
        "local s = ('x'):rep(2^24) local function f() ('ab'):gsub('.', function(c) return c == 'a' and s or f() end) end f()",
        "local s, t = ('x'):rep(2^20), {} for i = 1, 1000 do t[i] = s end redis.call('late', unpack(t))",
        "local function f(...) return 1 + f(...) end coroutine.wrap(function() f(unpack({}, 1, 7000)) end)()",
        "redis.call('many', 2^40, 1)",
    ];
    assert_all_end_with(&mut Fixture::default(), OUT_OF_MEMORY, &scripts);
}

#[test]
fn a_command_finishes_even_if_its_reply_exceeds_the_memory_limit() {
    let mut lua = Fixture::default();
    assert!(lua.eval("redis.call('many', 300, 2^20)").starts_with(OUT_OF_MEMORY));
    assert_eq!(lua.host.calls, ["many", "finished"]);
    assert!(lua.scripts.bytes() < 1 << 20, "the memory is given back at once");
}

#[test]
fn garbage_does_not_count_towards_the_memory_limit() {
    let script = "local s = ('x'):rep(2^22) for i = 1, 100 do local garbage = s .. i end return 1";
    assert_eq!(Fixture::default().eval(script), ":1");
}

#[test]
fn memory_is_freed_after_a_large_script_and_the_next_scripts_garbage_is_still_collected() {
    let mut lua = Fixture::default();
    lua.eval("local s, t = ('x'):rep(2^24), {} s = s .. s for i = 1, 2e5 do t[i] = 'a' .. i end");
    assert!(lua.scripts.bytes() < 1 << 20, "{}", lua.scripts.bytes());

    // A large script is loaded first. The next script then makes 400 MiB of garbage, which would exceed the
    // memory limit if it were not collected.
    let mut lua = Fixture::default();
    lua.scripts.load(format!("return {{{}}}", "function() end,".repeat(60_000)).as_bytes()).unwrap();
    assert_eq!(lua.eval("local s = ('x'):rep(2^22) for i = 1, 100 do local garbage = s .. i end"), "$-1");
}

#[test]
fn an_endless_result_is_cut_short() {
    let mut lua = fixture_with_10_ms_limit();
    let deep = lua.eval("local t = {} t[1] = t return t");
    assert_eq!(deep, format!("{}-ERR reached lua stack limit", "*1 ".repeat(limits::MAX_RESULT_DEPTH)));
    assert_eq!(lua.eval("local t = {} t[1], t[2] = t, t return t"), OUT_OF_TIME);
    let wide = "local s, t = ('x'):rep(2^22), {} for i = 1, 1000 do t[i] = s end return t";
    assert_eq!(Fixture::default().eval(wide), OUT_OF_MEMORY);
}

#[test]
fn the_deepest_scripts_fit_in_half_of_a_default_thread_stack() {
    let deepest = || {
        let mut lua = Fixture::default();
        // These calls need the most native stack. In MessagePack, byte 145 begins an array of one element.
        let work = "string.find(('a'):rep(5000), ('a?'):rep(5000)) redis.call('nested')
            cjson.encode(cjson.decode(('['):rep(1000) .. (']'):rep(1000)))
            cmsgpack.pack(cmsgpack.unpack(('\\145'):rep(5000) .. '\\1'))";
        for recursion in [
            "string.gsub('a', 'a', f)",
            "string.gsub('a', 'a', setmetatable({}, {__index = f}))",
            "table.sort({1, 2}, f)",
            "assert(pcall(f))",
            "xpcall(f, error) error('stack overflow')",
            "coroutine.wrap(f)()",
            "tostring(setmetatable({}, {__tostring = f}))",
        ] {
            // Lua allows 200 nested C calls, and each level of recursion takes one or two of them. `work` is
            // slow, so it runs only at level 1 and near the deepest possible levels, about 98 and 196.
            let script = format!(
                "local n = 0 local function f() n = n + 1 if n % 98 < 2 then {work} end {recursion} end f()"
            );
            assert!(lua.eval(&script).contains("stack overflow"), "{recursion}");
        }
        assert!(lua.eval(&format!("return {}", "{".repeat(1000))).contains("too many syntax levels"));
        // 190 nested functions are just within the parser's limit of 200 levels.
        assert_eq!(lua.eval(&format!("{} {}", "local function f() ".repeat(190), "end ".repeat(190))), "$-1");
        assert!(lua.eval("local t = {} t.map = {[t] = 1} return t").contains("stack limit"));
        assert!(lua.eval("cmsgpack.unpack(('\\145'):rep(10000))").contains("stack overflow"));
        assert!(
            lua.eval("cjson.decode_max_depth(1e9) cjson.decode(('['):rep(10000))")
                .contains("too many nested")
        );
        assert!(
            lua.eval("cjson.encode_max_depth(1e9) local t = {} t.t = t cjson.encode(t)").contains("nesting")
        );
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(deepest).unwrap().join().unwrap();
}

#[test]
fn a_pattern_over_the_size_limit_is_refused_unless_it_is_plain_text() {
    let mut lua = Fixture::default();
    assert!(
        lua.eval("string.match('a', ('a'):rep(2^14 + 1))")
            .contains("pattern is longer than the limit of 16 KiB")
    );
    assert_eq!(lua.eval("local s = ('a'):rep(2^15) return (s:find(s))"), ":1");
}

#[test]
fn the_lowest_32_bit_integer_works_as_a_table_index() {
    assert_eq!(
        Fixture::default().eval("local t = {1} t[-2^31] = 2 return {t[-2^31], unpack(t, -2^31, -2^31)}"),
        "*2 :2 :2"
    );
}
