//! Tests of which connection is recorded as having taken a lock.

use super::Fixture;

impl Fixture {
    /// The client name that `LOCK.INFO` shows for the lock's holder.
    fn taker(&mut self) -> String {
        let info = self.run("LOCK.INFO door");
        // The field's name is followed by a line with the value's length, and then by the value.
        info.lines().skip_while(|&line| line != "client_name").nth(2).unwrap_or_default().into()
    }
}

#[test]
fn a_waiter_that_is_handed_the_lock_is_its_taker() {
    let mut fixture = Fixture::held();
    fixture.run("CLIENT SETNAME releaser");
    let waiter = fixture.connect("CLIENT SETNAME waiter");
    fixture.send(waiter, &["LOCK.ACQUIRE", "door", "ann", "LEASE", "30000", "WAIT", "FOREVER"]);
    fixture.unlock();
    assert_eq!(fixture.taker(), "waiter");
}

#[test]
fn a_transaction_that_unblocks_another_client_and_then_takes_a_lock_is_its_taker() {
    let mut fixture = Fixture::new();
    fixture.run("CLIENT SETNAME locker");
    let blocked = fixture.connect("CLIENT SETNAME blocked");
    let blocked_id = fixture.send(blocked, &["CLIENT", "ID"]).replace(':', "");
    fixture.send(blocked, &["BLPOP", "jobs", "0"]);
    for command in ["MULTI", &format!("CLIENT UNBLOCK {blocked_id}"), "LOCK.ACQUIRE door ann LEASE 30000"] {
        fixture.run(command);
    }
    assert_eq!(fixture.run("EXEC"), "*2\r\n:1\r\n+OK");
    assert_eq!(fixture.taker(), "locker");
}
