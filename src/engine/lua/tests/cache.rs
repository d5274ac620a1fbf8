//! What the script cache keeps.

use super::Fixture;
use crate::engine::lua::cache::digest;
use crate::engine::lua::limits;

fn numbered(number: usize) -> String {
    format!("return {number}")
}

/// A different script of nearly the largest size for each number.
fn large(number: usize) -> String {
    format!("return {number} --{}", "x".repeat(limits::SOURCE_BYTES - 100))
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
fn a_loaded_script_is_never_evicted_even_if_eval_saw_it_first() {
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
fn a_cache_full_of_loaded_scripts_refuses_more_and_still_serves_eval() {
    let mut lua = Fixture::default();
    let dense = |number| format!("return {number}, {{{}}}", "1,".repeat(200_000));
    let refusal = (0..100).find_map(|number| lua.scripts.load(dense(number).as_bytes()).err());
    assert_eq!(refusal.unwrap().text(), b"ERR loaded scripts fill their 64 MiB; use SCRIPT FLUSH or EVAL");
    assert!(lua.scripts.load(dense(0).as_bytes()).is_ok());
    assert_eq!(lua.eval("return 1"), ":1");
    (0..20).for_each(|number| drop(lua.eval(&dense(100 + number))));
    assert!(!lua.has("return 1") && lua.has(&dense(119)) && lua.has(&dense(0)));
}

#[test]
fn a_script_past_the_size_limit_is_refused() {
    let mut lua = Fixture::default();
    assert_eq!(lua.eval(&large(1)), ":1");
    assert_eq!(lua.eval(&(large(1) + &" ".repeat(100))), "-ERR script is longer than the limit of 1 MiB");
    assert!(lua.eval("return select(2, loadstring((' '):rep(2^20 + 1)))").ends_with("limit of 1 MiB"));
}
