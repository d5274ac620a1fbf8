//! Turns for Redisson's waiters. A turn lasts 50 ms of real time, which a loaded machine can sleep
//! through, so a test that must act within one has several attempts.

use super::{Talk, answer, frozen};

const SUBSCRIBE: &str = "SUBSCRIBE redisson_lock__channel:{door}";

/// Frees the lock, and tries to take it as Redisson would.
fn java_wins_vacancy(talk: &Talk) -> bool {
    talk.expect("DEL door", "1");
    talk.ask("EVAL return(redis.call('exists','door')==0)and(redis.call('hset','door','java',1)) 0") == "1"
}

#[test]
fn vacancies_alternate_while_redisson_listens() {
    let alternated = (0..20).any(|_| {
        let server = frozen();
        let [talk, java] = [(); 2].map(|()| Talk::to(&server));
        java.ask(SUBSCRIBE);
        for owner in 0..9 {
            talk.ask(&format!("LOCK.ACQUIRE door {owner} LEASE 1000 WAIT FOREVER NOTIFY"));
        }
        let winners = [(); 6].map(|()| java_wins_vacancy(&talk));
        assert!(!winners.windows(2).any(|pair| pair == [true, true]), "two turns in a row: {winners:?}");
        assert_eq!(java.pushes().len(), 1 + 3, "each turn is published, though DEL publishes nothing");
        winners == [true, false, true, false, true, false]
    });
    assert!(alternated);
}

#[test]
fn a_native_holder_that_comes_straight_back_is_held_back_too() {
    let held_back = (0..20).any(|_| {
        let server = frozen();
        let [ann, java] = [(); 2].map(|()| Talk::to(&server));
        java.ask(SUBSCRIBE);
        ann.expect("LOCK.ACQUIRE door first LEASE 1000", "OK").expect("LOCK.RELEASE door first", "1");
        let again = ann.begin("LOCK.ACQUIRE door second LEASE 1000");
        java.ask("HSET door java 1");
        answer(again) == "null"
    });
    assert!(held_back);
}

#[test]
fn an_unused_turn_ends_under_a_frozen_clock_and_is_not_reported_as_busy() {
    let server = frozen();
    let [ann, java] = [(); 2].map(|()| Talk::to(&server));
    java.ask(SUBSCRIBE);
    for owner in 0..3 {
        ann.expect(&format!("LOCK.ACQUIRE door {owner} LEASE 1000"), "OK")
            .expect(&format!("LOCK.RELEASE door {owner}"), "1");
    }
}

#[test]
fn an_acquire_that_is_resent_during_a_turn_is_still_granted() {
    let server = frozen();
    let [old, new, java] = [(); 3].map(|()| Talk::to(&server));
    java.ask(SUBSCRIBE);
    old.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK").expect("LOCK.RELEASE door ann", "1");
    let _superseded = old.begin("LOCK.ACQUIRE door bob LEASE 1000");
    new.expect("LOCK.ACQUIRE door bob LEASE 1000", "OK");
}

#[test]
fn a_turn_that_nobody_wanted_still_counts() {
    let server = frozen();
    let [ann, java] = [(); 2].map(|()| Talk::to(&server));
    java.ask(SUBSCRIBE);
    ann.expect("LOCK.ACQUIRE door ann LEASE 1000", "OK").expect("LOCK.RELEASE door ann", "1");
    // A pause lasts real time, and this one outlasts the turn.
    ann.expect("CLIENT PAUSE 60", "OK");
    ann.expect("LOCK.ACQUIRE door bob LEASE 1000", "OK").expect("LOCK.RELEASE door bob", "1");
    ann.expect("MULTI", "OK").expect("LOCK.ACQUIRE door cat LEASE 1000", "QUEUED").expect("EXEC", "[OK]");
}
