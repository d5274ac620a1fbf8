//! Mistakes of one kind that have different causes, and so need different texts and remedies.
//!
//! The scenarios are in the notation that `mod.rs` describes. `l` and `m` are keys, `A` and `B` are owners,
//! `give` releases a lock if that owner holds it, and `name:` sends a step as the client of that name.

use super::*;

const NO_FINDINGS: &str = "";

#[test]
fn a_finding_names_the_request_that_caused_it_and_a_remedy_for_that() {
    let sweep = r#"EVAL 'redis.call("del", redis.call("keys", "l*")[1])' 0"#;
    for (steps, cause, remedy) in [
        ("SET l A NX EX 60; extend l A 60; wait 1000; give l A", "lease was set to 60ms", "unit"),
        ("SET l A NX PX 800; EXPIRE l 0; give l A", "lease was set to 0ms", "unit"),
        ("SET l A NX PX 800; extend l A 900; wait 1000; give l A", "lease was set to 900ms", "Fence"),
        ("SET l A NX EX 9; ci: FLUSHDB; SET l B NX EX 9; give l A", "a flush from ci", "nothing flushes"),
        (&format!("SET l A NX EX 9; {sweep}; give l A"), "deleted", "in bulk"),
        ("web: SET l A NX EX 9; batch: DEL l m", "batch deleted", "in bulk"),
        ("SET l A NX EX 9; MULTI; SETNX l B; EXPIRE l 9; EXEC; give l A", "was refused", "NX and PX"),
    ] {
        let findings = Scenario::run(steps).sandbox.findings();
        let fits = |finding: &Finding| finding.text.contains(cause) && finding.remedy.contains(remedy);
        assert!(findings.len() == 1 && fits(&findings[0]), "{steps}\n{findings:#?}");
    }
}

#[test]
fn a_lease_of_zero_may_be_a_release() {
    assert_found(
        NO_FINDINGS,
        &["SET l A NX PX 800; EXPIRE l 0; extend l A 800; SET l B NX PX 800; give l B"],
    );
}

#[test]
fn a_hint_has_a_remedy_that_fits_it() {
    for (steps, remedy) in [
        ("SET l A NX EX 300; SET l A NX EX 300", "your own token"),
        ("SET l A NX EX 9; SET l B NX EX 9; give l B; give l A", "did no harm"),
    ] {
        assert_found(NO_FINDINGS, &[steps]);
        let hints = Scenario::run(steps).sandbox.hints();
        assert!(hints.iter().any(|hint| hint.remedy.contains(remedy)), "{steps}\n{hints:#?}");
    }
}
