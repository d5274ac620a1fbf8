//! Tests of which scripts the cache keeps and which it evicts. A *loaded* script is one that was cached
//! by `SCRIPT LOAD` rather than by `EVAL`.

use super::Fixture;
use crate::engine::lua::cache::digest;
use crate::engine::lua::limits;

/// A different small script for each number.
fn small_script(number: usize) -> String {
    format!("return {number}")
}

/// A different script for each number, whose length is less than 100 bytes short of the limit.
fn large_script(number: usize) -> String {
    format!("return {number} --{}", "x".repeat(limits::MAX_SOURCE_BYTES - 100))
}

impl Fixture {
    fn is_cached(&self, body: &str) -> bool {
        self.scripts.find(&digest(body.as_bytes())).is_some()
    }
}

#[test]
fn eval_keeps_the_500_scripts_most_recently_used() {
    let mut lua = Fixture::default();
    // Script 0 is used again, so script 1 is the least recently used when script 500 needs room.
    for number in (0..500).chain([0, 500]) {
        assert_eq!(lua.eval(&small_script(number)), format!(":{number}"));
    }
    assert_eq!(lua.scripts.len(), 500);
    assert!(
        lua.is_cached(&small_script(0))
            && !lua.is_cached(&small_script(1))
            && lua.is_cached(&small_script(2))
    );
    assert_eq!(lua.eval(&small_script(1)), ":1");
}

#[test]
fn eval_never_evicts_a_loaded_script_even_if_eval_cached_it_first() {
    let mut lua = Fixture::default();
    lua.eval("return 'both'");
    for body in ["return 'loaded'", "return 'both'"] {
        assert_eq!(lua.scripts.load(body.as_bytes()), Ok(digest(body.as_bytes())));
    }
    (0..600).for_each(|number| drop(lua.eval(&small_script(number))));
    assert!(lua.is_cached("return 'loaded'") && lua.is_cached("return 'both'"));
    let loaded_scripts = 2;
    assert_eq!(lua.scripts.len(), limits::MAX_EVAL_SCRIPTS + loaded_scripts);
}

#[test]
fn evicted_scripts_give_their_memory_back() {
    let mut lua = Fixture::default();
    let [bytes_before, bytes_after] = [0..2_000, 2_000..20_000].map(|numbers| {
        numbers.for_each(|number| drop(lua.eval(&small_script(number))));
        lua.scripts.bytes()
    });
    assert!(bytes_after < bytes_before + (1 << 20), "{bytes_before} bytes grew to {bytes_after}");
}

#[test]
fn script_load_and_eval_each_evict_only_their_own_least_recently_used_scripts() {
    let mut lua = Fixture::default();
    // Each of the two commands has its own memory limit in the cache. Twenty of these scripts exceed it.
    let with_large_bytecode = |number| format!("return {number}, {{{}}}", "1,".repeat(200_000));
    let [in_use, idle, evaluated] = ["return 'in use'", "return 'idle'", "return 'evaluated'"];
    for body in [in_use, idle] {
        lua.scripts.load(body.as_bytes()).unwrap();
    }
    lua.eval(evaluated);
    for number in 0..20 {
        lua.scripts.load(with_large_bytecode(number).as_bytes()).unwrap();
        assert!(lua.is_cached(&with_large_bytecode(number)) && lua.is_cached(in_use));
        lua.eval(in_use);
    }
    assert!(!lua.is_cached(idle) && !lua.is_cached(&with_large_bytecode(0)) && lua.is_cached(evaluated));
    assert!(lua.scripts.bytes() < limits::MAX_CACHE_BYTES, "{}", lua.scripts.bytes());
    assert_eq!(lua.scripts.load(idle.as_bytes()), Ok(digest(idle.as_bytes())));
    (100..120).for_each(|number| drop(lua.eval(&with_large_bytecode(number))));
    assert!(
        !lua.is_cached(evaluated)
            && lua.is_cached(&with_large_bytecode(119))
            && lua.is_cached(&with_large_bytecode(19))
            && lua.is_cached(idle)
    );
}

#[test]
fn a_script_past_the_size_limit_is_refused() {
    let mut lua = Fixture::default();
    assert_eq!(lua.eval(&large_script(1)), ":1");
    assert_eq!(
        lua.eval(&(large_script(1) + &" ".repeat(100))),
        "-ERR script is longer than the limit of 1 MiB"
    );
    assert!(lua.eval("return select(2, loadstring((' '):rep(2^20 + 1)))").ends_with("limit of 1 MiB"));
}
