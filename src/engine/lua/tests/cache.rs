//! Tests of which scripts the cache keeps and which it evicts.

use super::Fixture;
use crate::engine::lua::cache::digest;
use crate::engine::lua::limits;

/// A different small script for each number.
fn numbered(number: usize) -> String {
    format!("return {number}")
}

/// A different script of nearly the largest size for each number.
fn large(number: usize) -> String {
    format!("return {number} --{}", "x".repeat(limits::MAX_SOURCE_BYTES - 100))
}

impl Fixture {
    fn has(&self, body: &str) -> bool {
        self.scripts.find(&digest(body.as_bytes())).is_some()
    }
}

#[test]
fn eval_keeps_the_500_scripts_most_recently_used() {
    let mut lua = Fixture::default();
    for number in (0..500).chain([0, 500]) {
        assert_eq!(lua.eval(&numbered(number)), format!(":{number}"));
    }
    assert_eq!(lua.scripts.len(), 500);
    assert!(lua.has(&numbered(0)) && !lua.has(&numbered(1)) && lua.has(&numbered(2)));
    assert_eq!(lua.eval(&numbered(1)), ":1");
}

#[test]
fn eval_never_evicts_a_loaded_script_even_if_eval_cached_it_first() {
    let mut lua = Fixture::default();
    lua.eval("return 'both'");
    for body in ["return 'loaded'", "return 'both'"] {
        assert_eq!(lua.scripts.load(body.as_bytes()), Ok(digest(body.as_bytes())));
    }
    (0..600).for_each(|number| drop(lua.eval(&numbered(number))));
    assert!(lua.has("return 'loaded'") && lua.has("return 'both'"));
    assert_eq!(lua.scripts.len(), 502);
}

#[test]
fn evicted_scripts_give_their_memory_back() {
    let mut lua = Fixture::default();
    let [early, late] = [0..2_000, 2_000..20_000].map(|numbers| {
        numbers.for_each(|number| drop(lua.eval(&numbered(number))));
        lua.scripts.bytes()
    });
    assert!(late < early + (1 << 20), "{early} bytes grew to {late}");
}

#[test]
fn a_full_cache_evicts_the_least_recently_used_script_that_was_cached_by_the_same_command() {
    let mut lua = Fixture::default();
    let with_large_bytecode = |number| format!("return {number}, {{{}}}", "1,".repeat(200_000));
    let [in_use, idle, evaluated] = ["return 'in use'", "return 'idle'", "return 'evaluated'"];
    for body in [in_use, idle] {
        lua.scripts.load(body.as_bytes()).unwrap();
    }
    lua.eval(evaluated);
    for number in 0..20 {
        lua.scripts.load(with_large_bytecode(number).as_bytes()).unwrap();
        assert!(lua.has(&with_large_bytecode(number)) && lua.has(in_use));
        lua.eval(in_use);
    }
    assert!(!lua.has(idle) && !lua.has(&with_large_bytecode(0)) && lua.has(evaluated));
    assert!(lua.scripts.bytes() < limits::MAX_CACHE_BYTES, "{}", lua.scripts.bytes());
    assert_eq!(lua.scripts.load(idle.as_bytes()), Ok(digest(idle.as_bytes())));
    (100..120).for_each(|number| drop(lua.eval(&with_large_bytecode(number))));
    assert!(
        !lua.has(evaluated)
            && lua.has(&with_large_bytecode(119))
            && lua.has(&with_large_bytecode(19))
            && lua.has(idle)
    );
}

#[test]
fn a_script_past_the_size_limit_is_refused() {
    let mut lua = Fixture::default();
    assert_eq!(lua.eval(&large(1)), ":1");
    assert_eq!(lua.eval(&(large(1) + &" ".repeat(100))), "-ERR script is longer than the limit of 1 MiB");
    assert!(lua.eval("return select(2, loadstring((' '):rep(2^20 + 1)))").ends_with("limit of 1 MiB"));
}
