//! Which trials the explorer plans. A trial's step is the request at which its fault is due. The explorer
//! picks the step from the program's first run, and has to recognise it when the program runs again.

use leasehold::{ExploreError, TrialOutcome};

use super::{App, assert_all_passed, explore, explore_on, ids, lasting_rival};
use crate::sandbox::{Peer, frozen};

const TRIALS_OF_DOOR: [&str; 6] = [
    "busy-door",
    "briefly-busy-door",
    "unanswered-door-set",
    "failing-door-incr",
    "overtaken-door-delex",
    "unanswered-door-delex",
];

/// A random id that looks like neither a decimal nor a hexadecimal number.
fn letters() -> String {
    std::iter::repeat_with(|| fastrand::char('g'..='z')).take(12).collect()
}

#[test]
fn a_thousand_locks_of_one_family_get_the_same_trials_as_one() {
    let id_generators: [fn() -> String; 2] = [|| fastrand::u32(..).to_string(), letters];
    for id in id_generators {
        for count in [1, 1000] {
            let exploration =
                explore(|app| (0..count).try_for_each(|_| app.holding(&format!("door:{}", id()), App::work)));
            assert_eq!(ids(&exploration), TRIALS_OF_DOOR);
            assert_all_passed(&exploration);
        }
    }
}

#[test]
fn a_step_is_recognised_despite_unrelated_traffic() {
    let mut run = 0;
    let exploration = explore(|app| {
        run += 1;
        (0..run).try_for_each(|_| app.call("INCR visits").map(drop))?;
        app.holding("door", |app| {
            // The last imitates a script that Redisson sends when it connects.
            for handshake in
                ["HELLO 3", "CLIENT SETNAME web", "SELECT 0", "PING", "EVAL 'return 1' 2 test1 test2"]
            {
                app.call(handshake)?;
            }
            app.work()
        })
    });
    assert_eq!(ids(&exploration), TRIALS_OF_DOOR);
    assert_all_passed(&exploration);
}

#[test]
fn a_request_on_a_cache_entry_is_found_again() {
    assert_all_passed(&explore(|app| {
        app.call("SET menu soup NX EX 60")?;
        app.holding("door", |app| app.call("GET menu").map(drop))
    }));
}

#[test]
fn a_final_del_is_recognised_as_clean_up_even_if_the_lock_has_a_random_name() {
    assert_all_passed(&explore(|app| {
        let name = format!("door:{}", letters());
        let outcome = app.holding(&name, App::work);
        app.call(&format!("DEL {name}")).and(outcome)
    }));
}

#[test]
fn no_rival_takes_a_key_that_holds_data() {
    let mut is_first = true;
    let exploration = explore(|app| {
        if !std::mem::take(&mut is_first) {
            app.call("RPUSH door knock")?;
        }
        app.holding("door", App::work)
    });
    // Result 0 is the first run, and result 1 is the trial `busy-door`.
    assert_eq!(exploration.results[1].outcome, TrialOutcome::NotReached);
}

#[test]
fn a_trial_whose_step_never_comes_does_not_count_as_passed() {
    let mut is_first = true;
    let exploration = explore(|app| {
        let works = std::mem::take(&mut is_first);
        app.holding("door", |app| if works { app.work() } else { Ok(()) })
    });
    let missed: Vec<_> =
        exploration.results.iter().filter(|it| it.outcome == TrialOutcome::NotReached).collect();
    assert_eq!(missed.iter().map(|it| &it.trial.id).collect::<Vec<_>>(), ["failing-door-incr"]);
    assert!(
        exploration.summary().contains("Not reached, since the program went another way: failing-door-incr")
    );
}

#[test]
fn the_budget_says_what_it_left_out() {
    let exploration =
        explore_on(&frozen(), lasting_rival().max_trials(4), |app| app.holding("door", App::work));
    assert_eq!(ids(&exploration), TRIALS_OF_DOOR[..4]);
    let summary = "Left out, since the budget of trials was spent: overtaken-door-delex, unanswered-door-delex\n\
        0 findings in 4 trials.";
    assert_eq!(exploration.summary(), summary);
}

#[test]
fn an_ignored_lock_gets_no_trial() {
    let sandbox = frozen();
    sandbox.always_ignore("safe", None).unwrap();
    let program =
        |app: &mut App| app.holding("safe", |_| Ok(())).and_then(|()| app.holding("door", App::work));
    assert_eq!(ids(&explore_on(&sandbox, lasting_rival(), program)), TRIALS_OF_DOOR);
}

#[test]
fn a_replay_makes_one_trial() {
    let options = lasting_rival().replay("failing-door-incr");
    assert_eq!(
        ids(&explore_on(&frozen(), options, |app| app.holding("door", App::work))),
        ["failing-door-incr"]
    );
}

#[test]
fn a_program_that_cannot_be_explored_gets_a_reason() {
    let sandbox = frozen();
    let error = |options, command: &str| {
        let program = || App(Peer::in_process(&sandbox)).call(command).map(drop);
        sandbox.explore_blocking(options, program).unwrap_err()
    };
    assert_eq!(error(lasting_rival(), "INCR"), ExploreError::FirstRunFailed);
    assert_eq!(error(lasting_rival(), "INCR visits"), ExploreError::NoLock { candidate: None });
    assert!(
        error(lasting_rival(), "SET door 1 NX EX 9")
            .to_string()
            .ends_with(r#"if "door" is a lock, name it with --lock GLOB"#)
    );
    let unknown = error(lasting_rival().replay("busy-gate"), "LOCK.ACQUIRE door ann LEASE 9").to_string();
    assert!(unknown.starts_with(r#"no trial is named "busy-gate"; the trials are busy-door, "#), "{unknown}");
}
