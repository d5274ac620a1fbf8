//! How findings and hints are ignored, kept, limited and worded.
//!
//! In a scenario, `lock job T1` takes a lock as Redisson's thread `T1` would, and `give job A` releases a
//! string lock whose token is `A`. The parent module describes the whole notation.

use leasehold::{ClientOptions, Fault, Lease, Wait};

use super::*;

#[track_caller]
fn assert_texts(sandbox: &Sandbox, texts: &[&str]) {
    assert_eq!(sandbox.findings().iter().map(|finding| &finding.text).collect::<Vec<_>>(), texts);
}

#[test]
fn ignoring_covers_a_glob_and_a_kind_until_the_next_reset() {
    let mut scenario = Scenario::run("lock job:1 T1; SETNX job:2 A; DEL job:2; lock other T1");
    for (step, left) in [
        ("SANDBOX.IGNORE job:* KIND Still-Held", "no-ttl still-held"),
        ("SANDBOX.IGNORE job:*", "still-held"),
        ("SANDBOX.RESET; lock job:1 T1", "still-held"),
    ] {
        scenario.then(step);
        assert_eq!(kinds(&scenario.sandbox.findings()), left);
    }
    scenario.sandbox.always_ignore("job:*", None).unwrap();
    scenario.then("SANDBOX.RESET; lock job:1 T1");
    assert_eq!(scenario.sandbox.findings(), []);
}

#[test]
fn bad_input_is_shown_the_right_form() {
    let sandbox = frozen();
    for (command, problem) in [
        ("FINDINGS SOME", "SANDBOX.FINDINGS [ALL]"),
        ("IGNORE", "SANDBOX.IGNORE glob [KIND kind]"),
        ("IGNORE job[", "is unfinished"),
        ("IGNORE job KIND leak", "the kinds are expired-while-held, "),
        ("ANNOTATE job OWNER ann", "SANDBOX.ANNOTATE key"),
        ("ANNOTATE job HOLDER ann THREAD main", "SANDBOX.ANNOTATE key"),
        ("ANNOTATE job OWNER ann THREAD main AT", "SANDBOX.ANNOTATE key"),
        ("CLOCK ADVANCE 5 SLOWLY", "ADVANCE ms [RENEWING]"),
    ] {
        let reply = Peer::in_process(&sandbox).call(&format!("SANDBOX.{command}"));
        assert!(reply.starts_with("-ERR") && reply.contains(problem), "{command}: {reply}");
    }
}

#[test]
fn only_findings_that_nobody_has_read_outlive_a_reset() {
    // The key `promoted` is only a candidate when the findings are read. Its release then proves it a lock.
    let Scenario { sandbox, .. } = Scenario::run(
        "lock read T1; SANDBOX.FINDINGS; lock unread T1; SET hinted 1 NX EX 9; SANDBOX.RESET; \
         SETNX promoted A; SANDBOX.FINDINGS ALL; give promoted A; SANDBOX.RESET; SET last 1 NX EX 9",
    );
    assert_eq!(sandbox.findings(), []);
    let keys: Vec<_> = sandbox.findings_of_run().into_iter().filter_map(|finding| finding.key).collect();
    assert_eq!(keys, ["unread", "promoted"]);
    assert!(
        sandbox.timeline().contains(r#""key":"unread""#) && !sandbox.timeline().contains(r#""key":"read""#)
    );
    let report: serde_json::Value = serde_json::from_str(&Sandbox::report_of([&sandbox])).unwrap();
    let (second, hint) = (&report["findings"][1], &report["hints"][0]);
    assert_eq!(
        (&second["kind"], &second["reset"], &second["node"]),
        (&"no-ttl".into(), &1.into(), &1.into())
    );
    assert_eq!((&hint["severity"], &hint["events"][0]["key"]), (&"hint".into(), &"last".into()));
}

#[test]
fn a_key_that_matches_a_lock_pattern_is_a_lock_even_after_a_plain_set() {
    let sandbox = Server::builder().manual_clock().lock_pattern("job:*").start_sandbox().unwrap();
    ["job:1", "other"].iter().for_each(|key| drop(sandbox.call(["SET", key, "1"])));
    assert_eq!(kinds(&sandbox.findings()), "no-ttl");
}

#[test]
fn one_hint_stands_for_a_family_of_names() {
    let steps: Vec<_> = (0..3000).map(|id| format!("SET seen:{id} 1 NX EX 1")).collect();
    let hints = Scenario::run(&format!("{}; wait 1000", steps.join("; "))).sandbox.hints();
    assert!(hints.len() == 1 && hints[0].text.ends_with("There were 2999 more like it."), "{hints:?}");
}

#[test]
fn a_waiter_sleeps_past_a_release_only_if_it_was_not_told() {
    for (fault, finding_count) in
        [(Fault::drop_script_publish(), 1), (Fault::drop_script_publish().key("other"), 0)]
    {
        let sandbox = frozen();
        let _fault = sandbox.inject(fault);
        let [mut commands, mut subscriptions] = [(); 2].map(|()| Peer::in_process(&sandbox));
        let (holder, waiter) = (redisson(1, 1), redisson(2, 1));
        commands.expect(&java::lock(&holder), "nil");
        commands.expect(&java::lock(&waiter), "30000");
        subscriptions.call(java::SUBSCRIBE);
        commands.expect(&java::unlock(&holder), "0");
        sandbox.advance(SECOND);
        assert_eq!(sandbox.findings(), []);

        sandbox.advance(29 * SECOND);
        assert_eq!(sandbox.findings().len(), finding_count);
        commands.expect(&java::lock(&waiter), "nil");
        subscriptions.call(java::UNSUBSCRIBE);
        commands.expect(&java::unlock(&waiter), "0");
        let text = format!(
            r#"At 0.000s, "job" was released, but no message reached "{waiter}" (thread 1, connection 1), who slept on for 30s."#
        );
        assert_texts(&sandbox, &[&*text][..finding_count]);
    }
}

#[test]
fn an_unsupported_command_is_reported_once_and_without_its_arguments() {
    let sandbox = frozen();
    let mut peer = Peer::named(&sandbox, "web");
    for command in [
        "geoadd places 0 0 secret",
        "GEOADD places 1 1 b",
        "CLIENT MAINT_NOTIFICATIONS on",
        "COMMAND DOCS",
        "GET",
        "client fly high",
    ] {
        assert!(peer.call(command).starts_with("-ERR"));
    }
    peer.call(r#"EVAL 'redis.pcall("geopos", "k")' 0"#);
    let texts = ["GEOADD", "CLIENT FLY", "GEOPOS"]
        .map(|name| format!(r#"At 0.000s, web sent "{name}", a command that leasehold does not serve."#));
    assert_texts(&sandbox, &texts.each_ref().map(String::as_str));
}

#[test]
fn findings_are_bounded_and_say_what_was_dropped() {
    let sandbox = frozen();
    let mut peer = Peer::in_process(&sandbox);
    (0..1005).for_each(|number| peer.expect(&command(&format!("lock job:{number} T1")), "nil"));
    let findings = sandbox.findings();
    assert_eq!((findings.len(), &*findings[1000].text), (1001, "5 more findings of this kind were dropped."));
}

#[test]
fn contending_clients_that_do_nothing_wrong_have_no_finding() {
    let sandbox = Sandbox::start().unwrap();
    std::thread::scope(|scope| {
        for options in [ClientOptions::new(), ClientOptions::new().scripts_only()].iter().cycle().take(4) {
            let client = sandbox.client_with(options.clone());
            scope.spawn(move || {
                let locks = [
                    client.lock("a"),
                    client.token_lock("b"),
                    client.read_lock("c"),
                    client.write_lock("c").into(),
                ];
                for lock in locks.iter().cycle().take(40) {
                    let lock = lock.clone().lease(Lease::fixed(LONG));
                    lock.acquire_blocking(Wait::up_to(LONG)).unwrap().release_blocking().unwrap();
                }
            });
        }
    });
    assert_eq!(sandbox.findings(), []);
    assert_eq!(sandbox.history().kinds().iter().filter(|kind| kind.name() == "released").count(), 160);
}
