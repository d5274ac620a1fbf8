//! Which events in a trial are findings, and which are not because the trial's own fault made them
//! unavoidable. A *story* is the sentence in which the explorer says what went wrong.

use leasehold::{Exploration, TrialOutcome};

use super::{
    App, Outcome, assert_all_passed, explore, explore_on, lasting_rival, short_lived_rival, stories,
};
use crate::sandbox::{Peer, frozen, java, redisson};

#[test]
fn get_then_del_is_told_as_a_story() {
    let exploration = explore(|app| {
        let token = app.take("door")?;
        if app.call("GET door")? == token {
            app.call("DEL door")?;
        }
        Ok(())
    });
    let story =
        "the lease on \"door\" ended after your GET; a rival took it; your DEL removed the rival's lock";
    assert_eq!(stories(&exploration), [story]);
    assert_eq!(exploration.findings()[0].trials[0].id, "overtaken-door-del");
}

#[test]
fn trials_that_show_one_mistake_are_grouped() {
    let exploration = explore(|app| {
        let _ignored = app.take("door");
        app.call("DEL door").map(drop)
    });
    let [group] = &exploration.findings()[..] else { panic!("{exploration}") };
    let ids: Vec<_> = group.trials.iter().map(|trial| &trial.id).collect();
    assert_eq!(ids, ["busy-door", "briefly-busy-door", "overtaken-door-del"]);
}

#[test]
fn a_fixed_lease_that_is_usually_released_must_be_released_after_an_error() {
    let exploration = explore(|app| {
        let token = app.take("door")?;
        app.work()?;
        app.release("door", &token)
    });
    assert_eq!(
        stories(&exploration),
        [r#"your INCR on "visits" failed while you held "door"; you never released "door""#]
    );
}

#[test]
fn a_leaked_lock_counts_though_its_lease_runs_out_before_the_run_ends() {
    let sandbox = frozen();
    let exploration = explore_on(&sandbox, lasting_rival(), |app| {
        let token = app.take("door")?;
        let outcome = app.work().and_then(|()| app.release("door", &token));
        sandbox.expire("door");
        outcome
    });
    assert_eq!(exploration.findings()[0].first.finding.kind.name(), "still-held");
}

#[test]
fn a_leak_is_seen_before_the_test_clears_up() {
    for cleanup in ["FLUSHALL", "SANDBOX.RESET", "DEL visits door"] {
        let exploration = explore(|app| {
            let outcome =
                app.take("door").and_then(|token| app.work().and_then(|()| app.release("door", &token)));
            app.call(cleanup)?;
            outcome
        });
        assert_eq!(exploration.findings()[0].trials[0].id, "failing-door-incr", "{cleanup}");
        assert_eq!(exploration.findings().len(), 1, "{exploration}");
    }
}

#[test]
fn clearing_up_is_not_taken_for_removing_the_rivals_lock() {
    for cleanup in
        ["FLUSHDB", "DEL door", "UNLINK visits door", "EVAL 'return redis.call(\"del\", KEYS[1])' 1 door"]
    {
        assert_all_passed(&explore(|app| {
            app.call(cleanup)?;
            let outcome = app.holding("door", App::work);
            app.call(cleanup)?;
            outcome
        }));
    }
}

#[test]
fn nested_locks_pass_though_a_lost_reply_leaves_no_connection_to_release_them_on() {
    assert_all_passed(&explore(|app| app.holding("account:1", |app| app.holding("account:2", App::work))));
}

/// Explores a program that takes `door` (0) and then `safe` (1), and releases them in this order. The program
/// stops at the first lock that it finds it has lost.
fn releasing_in_order(order: [usize; 2]) -> Exploration {
    const LOCKS: [&str; 2] = ["door", "safe"];
    explore(|app| {
        let first = app.take(LOCKS[0])?;
        let second = app.take(LOCKS[1]).or_else(|error| app.release(LOCKS[0], &first).and(Err(error)))?;
        order.into_iter().try_for_each(|at| {
            let reply = app.call(&format!("DELEX {} IFEQ {}", LOCKS[at], [&first, &second][at]))?;
            if reply == "1" { Ok(()) } else { Err("the lock was lost".into()) }
        })
    })
}

#[test]
fn an_outer_lock_must_be_released_though_the_inner_was_lost() {
    let story = r#"the lease on "safe" ended after your SET; a rival took it; you never released "door""#;
    assert_eq!(stories(&releasing_in_order([1, 0])), [story]);
    assert_all_passed(&releasing_in_order([0, 1]));
}

#[test]
fn a_lock_that_is_left_to_run_out_on_purpose_is_no_finding() {
    assert_all_passed(&explore(|app| {
        app.call("LOCK.ACQUIRE cooldown ann LEASE 60000")?;
        app.work()?;
        app.holding("door", App::work)
    }));
}

#[test]
fn a_marker_that_only_the_error_path_sets_is_no_leak() {
    assert_all_passed(&explore(|app| {
        app.holding("job:lock", |app| app.work().or_else(|_| app.call("SET job:failed 1 NX EX 60").map(drop)))
    }));
}

#[test]
fn a_lease_that_is_cut_short_after_an_error_is_no_leak() {
    assert_all_passed(&explore(|app| {
        let token = app.take("door")?;
        match app.work() {
            Ok(()) => app.release("door", &token),
            Err(_) => app.call(&format!("SET door {token} IFEQ {token} PX 1000")).map(drop),
        }
    }));
}

#[test]
fn a_finding_of_the_first_run_is_reported_once() {
    let exploration = explore(|app| {
        if app.call("SETNX door:lock ann")? == "1" {
            app.call("EXPIRE door:lock 60")?;
            app.release("door:lock", "ann")?;
        }
        Ok(())
    });
    let [group] = &exploration.findings()[..] else { panic!("{exploration}") };
    assert_eq!((group.first.finding.kind.name(), group.trials.len()), ("no-ttl", 1));
    assert_eq!(exploration.results[0].outcome, TrialOutcome::Failed);
}

/// The stories of a program that takes a re-entrant lock, and reconnects when a reply is lost. It always
/// resends a release, and resends an acquire if `resends_acquire` is set.
fn reentrant_lock_stories(resends_acquire: bool) -> Vec<String> {
    let sandbox = frozen();
    let exploration = explore_on(&sandbox, lasting_rival(), |app| {
        let mut call = |command: String, resends| -> Outcome<String> {
            app.call(&command).or_else(|error| {
                *app = App(Peer::in_process(&sandbox));
                if resends { app.call(&command) } else { Err(error) }
            })
        };
        // A UUID of version 8 marks the owner as our own client's. With version 4 it would pass for an old
        // Redisson, whose resends are not reported because its users cannot prevent them.
        let owner = redisson(1, 1).replace("4bbb", "8bbb");
        for _ in 0..2 {
            if call(java::lock(&owner), resends_acquire).is_ok_and(|reply| reply == "nil") {
                call(java::unlock(&owner), true)?;
            }
        }
        Ok(())
    });
    stories(&exploration).into_iter().map(String::from).collect()
}

#[test]
fn a_resent_acquire_that_counts_twice_is_a_finding_and_one_that_is_given_up_is_not() {
    let [story] = &reentrant_lock_stories(true)[..] else { panic!("there should be one finding") };
    assert!(story.ends_with(r#"you sent it again, it counted twice, and "job" stayed held"#), "{story}");
    assert_eq!(reentrant_lock_stories(false), [""; 0]);
}

#[test]
fn a_waiter_that_blocks_on_a_list_is_woken_as_its_library_would_wake_it() {
    const RELEASE: &str = r#"EVAL 'if redis.call("get", KEYS[1]) == ARGV[1] then redis.call("del", KEYS[1]) redis.call("lpush", KEYS[2], 1) end' 2"#;
    let exploration = explore_on(&frozen(), short_lived_rival(), |app| {
        let id = fastrand::u32(..);
        let token = loop {
            match app.take(&format!("lock:{id}")) {
                Err(error) if error.ends_with("busy") => app.call(&format!("BLPOP signal:{id} 0"))?,
                taken => break taken?,
            };
        };
        app.call(&format!("{RELEASE} lock:{id} signal:{id} {token}")).map(drop)
    });
    assert_all_passed(&exploration);
}

#[test]
fn a_program_that_waits_for_its_own_unanswered_acquire_gets_the_lock() {
    let sandbox = frozen();
    assert_all_passed(&explore_on(&sandbox, short_lived_rival(), |app| {
        while app.holding("door", |_| Ok(())).is_err() {
            *app = App(Peer::in_process(&sandbox));
        }
        Ok(())
    }));
}

#[test]
fn what_a_trials_fault_causes_is_not_among_the_findings_of_the_whole_run() {
    let sandbox = frozen();
    assert_all_passed(&explore_on(&sandbox, lasting_rival(), |app| app.holding("door", App::work)));
    assert_eq!(sandbox.findings_of_run(), []);
}
